"""The base of the ops that NumPy's LAPACK computes, for each matrix of a batch."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from graphspan.graph.op import Array, ArrayModule, Cost, Op, estimated_size
from graphspan.graph.types.spec import Shape, Spec, compatible, format_shape
from graphspan.ops.base.accumulation import widened
from graphspan.ops.base.rules import FLOAT, check_min_rank, common_dtype
from graphspan.sharding.rules import Rule, Specs, broadcasting

# A shape whose rank is known to be at least 2.
Matrices = tuple[Any, ...]


class MatrixOp(Op):
    """Subclasses give `shapes` and `compute`, which return a list with one item for each output."""

    cpu_only = True

    def shapes(self, *matrices: Any, **unused: Any) -> list[Shape]:
        """The shapes of the results. Raises ValueError if those of the inputs are wrong."""
        raise NotImplementedError

    def compute(self, *matrices: Any, **unused: Any) -> Sequence[Array]:
        """The results for inputs of the right shapes."""
        raise NotImplementedError

    def infer(self, *inputs: Spec) -> Spec | list[Spec]:
        dtype = common_dtype(FLOAT, *inputs)
        shapes = self._checked([(None, None) if x.shape is None else x.shape for x in inputs])
        ranked = all(x.shape is not None for x in inputs)
        specs = [Spec(dtype, shape if ranked else None) for shape in shapes]
        return specs if len(specs) > 1 else specs[0]

    def _checked(self, shapes: list[Matrices]) -> list[Shape]:
        for shape, what in zip(shapes, ("the matrix", "rhs"), strict=False):
            check_min_rank(shape, 2, what)
        return self.shapes(*shapes)

    def kernel(self, xp: ArrayModule, *inputs: Array) -> Any:
        self._checked([x.shape for x in inputs])
        results = self.compute(*map(widened, inputs))
        results = [np.asarray(y).astype(inputs[0].dtype, copy=False) for y in results]
        return results if len(results) > 1 else results[0]

    def work(self, *inputs: Array) -> int:
        return int(sum(x.size for x in inputs) * min(inputs[0].shape[-2:], default=1))

    def cost(self, inputs: Sequence[Spec], outputs: Sequence[Spec]) -> Cost:
        sides = (inputs[0].shape or (None,))[-2:]
        side = min(estimated_size(inputs[0]._replace(shape=(dim,))) for dim in sides)
        flops = 2 * side * sum(map(estimated_size, inputs))
        return super().cost(inputs, outputs)._replace(flops=flops)

    def sharding_rule(self, inputs: Specs, outputs: Specs) -> Rule | str | None:
        batch = max((broadcasting(x, 2) for x in inputs), key=len)
        return Rule(
            [[*broadcasting(x, 2), None, None] for x in inputs[:2]],
            [[*batch, *[None] * ((y.rank or 0) - len(batch))] for y in outputs],
        )


def square_side(shape: Matrices) -> Any:
    """The side of square matrices, if known. Raises ValueError if they are not square."""
    if not compatible(shape[-1:], shape[-2:-1]):
        raise ValueError(f"the matrix must be square, but has shape {format_shape(shape)}")
    return shape[-2] if shape[-1] is None else shape[-1]


def which_matrix(failed: Array) -> str:
    """Name the first matrix of a batch for which `failed` is true."""
    if not np.ndim(failed):
        return "the matrix"
    return (
        f"matrix {list(map(int, np.unravel_index(np.argmax(failed), failed.shape)))} of the batch"
    )


def check_finite(a: Array) -> None:
    """Raise ValueError for NaN or infinity, on which LAPACK's iterations do not converge."""
    if (failed := ~np.isfinite(a).all((-2, -1))).any():
        raise ValueError(f"{which_matrix(failed)} holds NaN or infinity")
