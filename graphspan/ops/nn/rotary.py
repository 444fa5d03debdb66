"""Rotary position embeddings."""

from typing import Any

from graphspan.graph.defaults import name_scope
from graphspan.graph.op import Array, ArrayModule, register_op
from graphspan.graph.tensor import Tensor
from graphspan.graph.types.spec import Shape, Spec, compatible, format_shape
from graphspan.ops.array import shapes
from graphspan.ops.array.casting import cast, widen
from graphspan.ops.array.joining import concat, stack
from graphspan.ops.base.accumulation import narrowed, widened
from graphspan.ops.base.composite import Composite
from graphspan.ops.base.core import convert_to_tensor, emit
from graphspan.ops.base.rules import FLOAT, check_kind, check_min_rank
from graphspan.sharding import rules
from graphspan.sharding.rules import Rule, Specs


@register_op("gs.RotaryEmbedding")
class RotaryEmbedding(Composite):
    """See `rotary_embedding`."""

    interleaved: bool

    traces_kernel = True

    def infer(self, x: Spec, cos: Spec, sin: Spec) -> Spec:
        for spec, name in (x, "x"), (cos, "cos"), (sin, "sin"):
            check_kind(FLOAT, spec.dtype, name)
        _check_shapes(x.shape, cos.shape, sin.shape)
        return Spec(x.dtype, x.shape)

    def _pairs(self, half: Any) -> tuple[slice, slice]:
        if self.interleaved:
            return slice(0, 2 * half, 2), slice(1, 2 * half, 2)
        return slice(0, half), slice(half, 2 * half)

    def decompose(self, x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
        wide, known = widen(x), (cos.spec.shape or [None])[-1]
        half = shapes.shape(cos)[-1] if known is None else known
        cos, sin = cast(cos, wide.dtype), cast(sin, wide.dtype)
        a, b = (wide[..., own] for own in self._pairs(half))
        turned = [a * cos - b * sin, b * cos + a * sin]
        if self.interleaved:
            turned = [shapes.reshape(stack(turned, -1), shapes.shape(wide[..., : 2 * half]))]
        if known is None or (x.spec.shape or [None])[-1] != 2 * known:
            turned.append(wide[..., 2 * half :])
        return cast(concat(turned, -1), x.dtype)

    def kernel(self, xp: ArrayModule, x: Array, cos: Array, sin: Array) -> Array:
        _check_shapes(x.shape, cos.shape, sin.shape)
        wide, half = widened(x), cos.shape[-1]
        cos, sin = cos.astype(wide.dtype, copy=False), sin.astype(wide.dtype, copy=False)
        first, second = self._pairs(half)
        a, b, out = wide[..., first], wide[..., second], xp.empty(x.shape, wide.dtype)
        out[..., first], out[..., second] = a * cos - b * sin, b * cos + a * sin
        if 2 * half < x.shape[-1]:
            out[..., 2 * half :] = wide[..., 2 * half :]
        return narrowed(out, x.dtype)

    def sharding_rule(self, inputs: Specs, outputs: Specs) -> Rule:
        given, made = (
            [[*rules.broadcasting(spec, 1), None] for spec in specs] for specs in (inputs, outputs)
        )
        return Rule(given, made)


def _check_shapes(x: Shape, cos: Shape, sin: Shape) -> None:
    check_min_rank(x, 1, "x")
    check_min_rank(cos, 1, "cos")
    if not compatible(cos, sin):
        raise ValueError(f"cos has the shape {format_shape(cos)}, but sin {format_shape(sin)}")
    if x is None or cos is None:
        return
    pairs = zip(cos[-2::-1], x[-2::-1], strict=False)
    fits = all(wanted is None or given in (None, 1, wanted) for given, wanted in pairs)
    if not fits or len(cos) > len(x) or (x[-1] is not None and 2 * (cos[-1] or 0) > x[-1]):
        raise ValueError(
            f"cos of shape {format_shape(cos)} must broadcast to x of shape {format_shape(x)}, "
            "but for the last axis, which can be half as long at most"
        )


def rotary_embedding(
    x: Any, cos: Any, sin: Any, interleaved: bool = False, name: str | None = None
) -> Tensor:
    """Turn pairs of elements along the last axis of `x` by angles, given as cosines and sines.

    With `n` angles, element `i` is paired with `i + n`, or if `interleaved`, `2i` with `2i + 1`.
    Elements from `2n` on stay as they are. The other axes of `cos` and `sin` broadcast to `x`'s.
    """
    with name_scope(name, "RotaryEmbedding", [x, cos, sin]) as scope:
        x = convert_to_tensor(x, name="x")
        cos, sin = (convert_to_tensor(own, dtype_hint=x.dtype) for own in (cos, sin))
        return emit(RotaryEmbedding(bool(interleaved)), x, cos, sin, name=scope)
