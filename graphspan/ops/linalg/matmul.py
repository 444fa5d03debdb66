"""Matrix products."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from graphspan.graph.defaults import name_scope
from graphspan.graph.op import (
    Array,
    ArrayModule,
    Cost,
    Op,
    Operand,
    Rewrite,
    estimated_size,
    register_op,
)
from graphspan.graph.tensor import Operation, Tensor
from graphspan.graph.types import dtypes
from graphspan.graph.types.spec import Shape, Spec, compatible, format_shape
from graphspan.graph.user_code import warn
from graphspan.native.library import Job
from graphspan.ops.array import shapes
from graphspan.ops.array.broadcast import unbroadcast
from graphspan.ops.base.accumulation import dot_products
from graphspan.ops.base.arguments import Gradients, Ints, all_known, ints_argument
from graphspan.ops.base.composite import Composite
from graphspan.ops.base.core import convert_alike, emit
from graphspan.ops.base.rules import (
    COMPLEX,
    NUMBER,
    broadcast_shape,
    check_min_rank,
    common_dtype,
    normalize_axes,
)
from graphspan.ops.linalg.blas import BLAS_DTYPES, kernels_for, product, widening_product
from graphspan.ops.math.elementwise.complex_numbers import conjugate_if
from graphspan.sharding.rules import Rule, Specs

# BLAS does about this many multiply-adds in the time that a ufunc spends on one element.
_MULTIPLY_ADDS_PER_ELEMENT = 16


@register_op("MatMul")
class MatMul(Op):
    """A transposed input reaches BLAS as a view, never as a copy."""

    transpose_a: bool
    transpose_b: bool

    certain_shape = True
    traces_kernel = True
    accumulates = True

    @property
    def kernel_product(self) -> tuple[bool, bool]:
        return self.transpose_a, self.transpose_b

    def infer(self, a: Spec, b: Spec) -> Spec:
        return Spec(common_dtype(NUMBER + COMPLEX, a, b), self._product_shape(a.shape, b.shape))

    def _product_shape(self, a: Shape, b: Shape) -> Any:
        check_min_rank(a, 2, "a")
        check_min_rank(b, 2, "b")
        if a is None or b is None:
            return None
        rows, inner_a = (a[-1], a[-2]) if self.transpose_a else a[-2:]
        inner_b, columns = (b[-1], b[-2]) if self.transpose_b else b[-2:]
        if not compatible((inner_a,), (inner_b,)):
            raise ValueError(
                f"cannot multiply {format_shape(a)}{' transposed' * self.transpose_a} by "
                f"{format_shape(b)}{' transposed' * self.transpose_b}: "
                f"the inner dimensions {inner_a} and {inner_b} differ"
            )
        return (*(broadcast_shape(a[:-2], b[:-2]) or ()), rows, columns)

    def result_shape(self, a: Array, b: Array) -> Ints:
        return tuple(self._product_shape(a.shape, b.shape))

    def work(self, a: Array, b: Array) -> int:
        if a.ndim == 2 == b.ndim:
            columns = b.shape[0 if self.transpose_b else 1]
            size, multiply_adds = a.shape[1 if self.transpose_a else 0] * columns, a.size * columns
        else:
            size = math.prod(self.result_shape(a, b))
            multiply_adds = size * a.shape[-2 if self.transpose_a else -1]
        return int(a.size + b.size + size + multiply_adds // _MULTIPLY_ADDS_PER_ELEMENT)

    def kernel(self, xp: ArrayModule, a: Array, b: Array, *, out: Array = None) -> Array:
        if a.ndim != 2 or b.ndim != 2 or a.dtype.char not in BLAS_DTYPES:
            self.result_shape(a, b)
            a = a.swapaxes(-1, -2) if self.transpose_a else a
            return product(xp, a, b.swapaxes(-1, -2) if self.transpose_b else b, out)
        try:
            return dot_products(
                xp, a.T if self.transpose_a else a, b.T if self.transpose_b else b, out=out
            )
        except ValueError:
            self.result_shape(a, b)  # Says the same more plainly.
            raise

    def gradient(self, node: Operation, dy: Tensor) -> Gradients:
        (a, b), flip_a, flip_b = node.inputs, self.transpose_a, self.transpose_b
        da = matmul(b, dy, flip_b, True) if flip_a else matmul(dy, b, False, not flip_b)
        if b.spec.rank == 2 and not flip_a and _has_batches(a) and _has_batches(dy):
            # One product over all rows, and not one copy of the weight's gradient for each batch.
            rows, dy = (shapes.reshape(x, [-1, x.shape[-1]]) for x in (a, dy))
            return [da, matmul(dy, rows, True) if flip_b else matmul(rows, dy, True)]
        db = matmul(dy, a, True, flip_a) if flip_b else matmul(a, dy, not flip_a, False)
        return [unbroadcast(da, a, batch_shape(b)), unbroadcast(db, b, batch_shape(a))]

    def cost(self, inputs: Sequence[Spec], outputs: Sequence[Spec]) -> Cost:
        a, b = (spec.shape or (None, None) for spec in inputs)
        inner = a[-2 if self.transpose_a else -1] or b[-1 if self.transpose_b else -2]
        terms = estimated_size(inputs[0]._replace(shape=(inner,)))
        return super().cost(inputs, outputs)._replace(flops=2 * terms * estimated_size(outputs[0]))

    def simplify(self, a: Operand, b: Operand) -> Rewrite:
        flip_a, flip_b = _swaps_last_axes(a), _swaps_last_axes(b)
        if not flip_a and not flip_b:
            return None
        op = type(self)(self.transpose_a != flip_a, self.transpose_b != flip_b)
        return op, [a.input if flip_a else a, b.input if flip_b else b]

    def on_narrow_input(self, stored: Spec) -> Op | None:
        return WideningMatMul(self.transpose_a, self.transpose_b)

    def sharding_rule(self, inputs: Specs, outputs: Specs) -> Rule | str | None:
        a, b = "j i" if self.transpose_a else "i j", "k j" if self.transpose_b else "j k"
        return f"... {a}, ... {b} -> ... i k; sum"


def _swaps_last_axes(x: Operand) -> bool:
    axes = x.op.axes(x.input.spec.rank) if isinstance(x.op, shapes.Transpose) else None
    return axes is not None and axes == [*range(len(axes) - 2), len(axes) - 1, len(axes) - 2]


def _has_batches(x: Tensor) -> bool:
    shape = x.spec.shape
    return shape is not None and len(shape) > 2 and bool(shape[-1])


def batch_shape(x: Tensor) -> Shape:
    """The shape that `x` makes the other operand broadcast against."""
    shape = x.spec.shape
    if shape is None:
        return None
    return (*shape[:-2], 1, 1) if len(shape) > 2 else ()


@register_op("BatchMatMulV2")
class BatchMatMul(MatMul):
    """The same op, under TensorFlow's name for inputs that may have batch dimensions."""


@register_op("gs.WideningMatMul")
class WideningMatMul(MatMul):
    """float32 times float16 or bfloat16. The optimiser makes it from a product with a cast."""

    cpu_only = True
    traces_kernel = False
    # Gradients are taken before the optimiser runs, and `MatMul`'s would mix the two dtypes.
    gradient = Op.gradient  # type: ignore[assignment]

    def infer(self, a: Spec, b: Spec) -> Spec:
        if a.dtype is not dtypes.float32 or b.dtype not in (dtypes.float16, dtypes.bfloat16):
            raise TypeError(f"needs float32 and 16-bit floats; got {a.dtype} and {b.dtype}")
        return Spec(a.dtype, self._product_shape(a.shape, b.shape))

    def result_shape(self, a: Array, b: Array) -> Ints:
        if b.ndim == 2 <= a.ndim and not self.transpose_a:
            inner, columns = b.shape[::-1] if self.transpose_b else b.shape
            if inner == a.shape[-1]:
                return (*a.shape[:-1], columns)
        return super().result_shape(a, b)

    def kernel(self, xp: ArrayModule, a: Array, b: Array, *, out: Array = None) -> Array:
        shape = self.result_shape(a, b)
        if b.ndim == 2 and not self.transpose_a and (native := kernels_for(a)):
            out = np.empty(shape, a.dtype) if out is None else out
            return native.floats(a, b, self.transpose_b, out)
        return widening_product(
            a.mT if self.transpose_a else a, b.mT if self.transpose_b else b, out
        )

    def native_job(self, a: Any, b: Any) -> Job | None:
        if (
            self.transpose_a
            or not self.transpose_b
            or b.rank != 2
            or not (native := kernels_for(a))
        ):
            return None
        shape = math.prod(a.shape[:-1]), a.shape[-1], b.shape[0]
        return native.floats_job(shape, b.dtype.numpy)


@register_op("gs.RowsMatMul")
class RowsMatMul(Composite):
    """`a` of any rank times the matrix `b`. A vector is one row, and gives a vector."""

    traces_kernel = True
    accumulates = True
    kernel_product = False, False

    def decompose(self, a: Tensor, b: Tensor) -> Tensor:
        return shapes.squeeze(matmul(shapes.expand_dims(a, 0), b), [0])

    def work(self, a: Array, b: Array) -> int:
        return _PLAIN.work(a[None] if a.ndim == 1 else a, b)

    def kernel(self, xp: ArrayModule, a: Array, b: Array) -> Array:
        return _PLAIN.kernel(xp, a[None], b)[0] if a.ndim == 1 else _PLAIN.kernel(xp, a, b)

    def sharding_rule(self, inputs: Specs, outputs: Specs) -> Rule | str | None:
        return "... j, j k -> ... k; sum"


_PLAIN = MatMul(False, False)


def matmul(
    a: Any,
    b: Any,
    transpose_a: bool = False,
    transpose_b: bool = False,
    adjoint_a: bool = False,
    adjoint_b: bool = False,
    a_is_sparse: bool = False,
    b_is_sparse: bool = False,
    name: str | None = None,
) -> Tensor:
    """The matrix product over the last two axes. Any axes before those are broadcast together.

    The adjoint is the conjugate transpose. The sparsity hints change no result, and warn.
    """
    if (transpose_a and adjoint_a) or (transpose_b and adjoint_b):
        raise ValueError("an input can be transposed or adjoint, not both")
    if a_is_sparse or b_is_sparse:
        warn("a_is_sparse and b_is_sparse have no effect: matmul is dense")
    with name_scope(name, "MatMul", [a, b]) as scope:
        a, b = convert_alike(a=a, b=b)
        op = MatMul if a.spec.rank == b.spec.rank == 2 else BatchMatMul
        flips = bool(transpose_a or adjoint_a), bool(transpose_b or adjoint_b)
        return emit(op(*flips), conjugate_if(adjoint_a, a), conjugate_if(adjoint_b, b), name=scope)


def tensordot(a: Any, b: Any, axes: Any, name: str | None = None) -> Tensor:
    """The sum of products over pairs of axes, as in `numpy.tensordot`. Both ranks must be known.

    `axes` is a count, for the last axes of `a` and the first of `b`, or a list of axes for each.
    """
    with name_scope(name, "Tensordot", [a, b]) as scope:
        a, b = convert_alike(a=a, b=b)
        if a.spec.shape is None or b.spec.shape is None:
            raise ValueError("tensordot needs to know both ranks; give them with set_shape()")
        summed_a, summed_b = _paired_axes(axes, a.spec.shape, b.spec.shape)
        left, free_a = _as_matrix(a, summed_a, summed_first=False)
        right, free_b = _as_matrix(b, summed_b, summed_first=True)
        return shapes.reshape(matmul(left, right), free_a + free_b, scope)


def _paired_axes(axes: Any, a: tuple[Any, ...], b: tuple[Any, ...]) -> tuple[Ints, Ints]:
    if isinstance(axes, int | np.integer):
        if not 0 <= axes <= min(len(a), len(b)):
            raise ValueError(f"cannot sum over {axes} axes of ranks {len(a)} and {len(b)}")
        axes = range(len(a) - axes, len(a)), range(axes)
    if not isinstance(axes, list | tuple | np.ndarray) or len(axes) != 2:
        raise ValueError(f"axes must be an integer or two lists of integers; got {axes!r}")
    first, second = (ints_argument(side, "axes")[0] for side in axes)
    if first is None or second is None:
        raise TypeError("the axes of tensordot must be integers, not tensors")
    first, second = normalize_axes(first, len(a)), normalize_axes(second, len(b))
    if not compatible(tuple(a[axis] for axis in first), tuple(b[axis] for axis in second)):
        raise ValueError(
            f"axes {list(first)} of {format_shape(a)} do not match "
            f"axes {list(second)} of {format_shape(b)}"
        )
    return first, second


def _as_matrix(x: Tensor, summed: Ints, summed_first: bool) -> tuple[Tensor, list[Any]]:
    """Return `x` with its summed and its free axes each merged into one, and the free lengths."""
    dims: list[Any] = list(x.spec.shape or ())
    if all_known(x.spec.shape) is None:
        dims = shapes.lengths_of(x, len(dims))
    free = tuple(axis for axis in range(len(dims)) if axis not in summed)
    groups = (summed, free) if summed_first else (free, summed)
    perm = groups[0] + groups[1]
    if list(perm) != sorted(perm):
        x = shapes.transpose(x, perm)
    matrix = shapes.reshape(x, [math.prod(dims[axis] for axis in group) for group in groups])
    return matrix, [dims[axis] for axis in free]
