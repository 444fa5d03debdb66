"""Names that TensorFlow 1 later replaced, and its switches for what graphspan always does."""

from typing import Any

from graphspan import _version, linalg
from graphspan.graph.tensor import Tensor
from graphspan.graph.types import dtypes
from graphspan.ops.array.casting import cast
from graphspan.ops.control.checks import check_numerics
from graphspan.ops.math.ranking import argmax, argmin
from graphspan.ops.variables import variable_lists

VERSION = _version.VERSION
double = dtypes.float64
half = dtypes.float16

cholesky = linalg.cholesky
cholesky_solve = linalg.cholesky_solve
matrix_band_part = linalg.band_part
matrix_determinant = linalg.det
matrix_diag = linalg.diag
matrix_diag_part = linalg.diag_part
matrix_inverse = linalg.inv
matrix_solve = linalg.solve
matrix_solve_ls = linalg.lstsq
matrix_triangular_solve = linalg.triangular_solve
qr = linalg.qr
self_adjoint_eig = linalg.eigh
self_adjoint_eigvals = linalg.eigvalsh
svd = linalg.svd

all_variables = variable_lists.global_variables
initialize_all_variables = variable_lists.global_variables_initializer
initialize_all_tables = variable_lists.tables_initializer
initialize_local_variables = variable_lists.local_variables_initializer
initialize_variables = variable_lists.variables_initializer


def disable_v2_behavior() -> None:
    """Ask for TensorFlow 1's behaviour. graphspan has no other, so there is nothing to switch."""


def disable_resource_variables() -> None:
    """Ask for variables that are read where they are used, as graphspan's always are."""


def disable_eager_execution() -> None:
    """Ask for graph mode. graphspan has no other, so there is nothing to switch."""


def executing_eagerly() -> bool:
    """False: an op function always adds a node to a graph."""
    return False


def verify_tensor_all_finite(t: Any, msg: str, name: str | None = None) -> Tensor:
    """`check_numerics`, under its older name."""
    return check_numerics(t, msg, name)


def to_float(x: Any, name: str | None = "ToFloat") -> Tensor:
    """`x` as float32."""
    return cast(x, dtypes.float32, name)


def to_double(x: Any, name: str | None = "ToDouble") -> Tensor:
    """`x` as float64."""
    return cast(x, dtypes.float64, name)


def to_int32(x: Any, name: str | None = "ToInt32") -> Tensor:
    """`x` as int32."""
    return cast(x, dtypes.int32, name)


def to_int64(x: Any, name: str | None = "ToInt64") -> Tensor:
    """`x` as int64."""
    return cast(x, dtypes.int64, name)


def arg_max(
    input: Any, dimension: Any, output_type: Any = dtypes.int64, name: str | None = None
) -> Tensor:
    """`argmax`, with its arguments in their older order."""
    return argmax(input, dimension, name, output_type=output_type)


def arg_min(
    input: Any, dimension: Any, output_type: Any = dtypes.int64, name: str | None = None
) -> Tensor:
    """`argmin`, with its arguments in their older order."""
    return argmin(input, dimension, name, output_type=output_type)
