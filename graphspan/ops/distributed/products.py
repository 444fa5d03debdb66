"""An optimizer's update from a gradient that is a matrix product, and is never held whole."""

import functools
from collections.abc import Sequence
from typing import Any

from graphspan.graph.op import OPS, Array, ArrayModule, Cost, Op, register_op
from graphspan.graph.types.spec import Spec
from graphspan.ops.linalg.matmul import MatMul
from graphspan.ops.state.updates import Apply, Sweep, update_together
from graphspan.ops.state.variable_ops import Update, check_shape

# BLAS needs this many rows to reach its speed.
_BLOCK_ROWS = 256
_MIN_BLOCK_SIZE = 1 << 18


@register_op("gs.ApplyProduct")
class ApplyProduct(Update):
    """The `Apply` op of this type and these attributes, with the gradient as two factors."""

    update_type: str
    update_attrs: tuple[tuple[str, Any], ...]
    transpose_a: bool
    transpose_b: bool

    cpu_only = True

    @staticmethod
    def of(update: Op, gradient: Op) -> "ApplyProduct | None":
        """None unless these are a dense update and a matrix product."""
        if type(update).kernel is not Apply.kernel or type(gradient) is not MatMul:
            return None
        attrs = tuple(update.attrs().items())
        return ApplyProduct(update.type, attrs, gradient.transpose_a, gradient.transpose_b)

    @property
    def update(self) -> Apply:
        """The op that it stands for. Raises TypeError."""
        kind = OPS.get(self.update_type, Op)
        if not issubclass(kind, Apply):
            raise TypeError(f"{self.update_type!r} is not an optimizer's update")
        return kind(**dict(self.update_attrs))

    @property
    def variable_inputs(self) -> int:  # type: ignore[override]
        return self.update.variable_inputs

    @property
    def _product(self) -> MatMul:
        return MatMul(self.transpose_a, self.transpose_b)

    def infer(self, *inputs: Spec) -> list[Spec]:
        return self.update.infer(*inputs[:-2], self._product.infer(*inputs[-2:]))

    def kernel(self, xp: ArrayModule, *inputs: Any, sweep: Sweep | None = None) -> tuple[()]:
        """A worker may give a faster `sweep`."""
        update, product, (a, b) = self.update, self._product, inputs[-2:]
        variables, scalars = inputs[: update.variable_inputs], inputs[update.variable_inputs : -2]
        update.check_scalars(scalars)
        apply = functools.partial(sweep or update.sweep, xp, update.factors(xp, *scalars))
        height, width = shape = product.result_shape(a, b)
        step = max(_BLOCK_ROWS, _MIN_BLOCK_SIZE // max(width, 1))

        def compute(*buffers: Array) -> None:
            for old in buffers[::2]:
                check_shape(old.shape, shape, "gradient")
            block = xp.empty((min(step, height), width), a.dtype)
            for start in range(0, height, step):
                rows = slice(start, start + step)
                own = a[:, rows] if self.transpose_a else a[rows]
                gradient = product.kernel(xp, own, b, out=block[: height - start])
                apply(gradient, *[buffer[rows] for buffer in buffers])

        update_together(variables, compute)
        return ()

    def cost(self, inputs: Sequence[Spec], outputs: Sequence[Spec]) -> Cost:
        product, update = self._product.cost(inputs[-2:], inputs[:1]), self.update.cost(inputs, [])
        return update._replace(flops=update.flops + product.flops)
