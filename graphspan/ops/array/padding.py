"""Padding or cropping a tensor's edges."""

import functools
import math
import operator
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from graphspan.graph import hooks
from graphspan.graph.defaults import name_scope
from graphspan.graph.op import Array, ArrayModule, Op, op_base, register_op
from graphspan.graph.tensor import Operation, Tensor
from graphspan.graph.types import dtypes
from graphspan.graph.types.spec import Shape, Spec, format_shape, merge_shapes
from graphspan.ops.array import shapes
from graphspan.ops.array.casting import cast, widen
from graphspan.ops.array.excerpts import (
    SCALAR,
    Need,
    OnShapes,
    Wanted,
    excerpt,
    is_split,
    place_of,
    whole_shape,
)
from graphspan.ops.array.joining import concat
from graphspan.ops.array.neighbourhoods import Neighbourhood, run_with_margins
from graphspan.ops.array.slice_parts import ALL, INPUT
from graphspan.ops.array.slicing import StridedSliceGrad
from graphspan.ops.base.accumulation import narrowed, widened
from graphspan.ops.base.arguments import (
    Gradients,
    Ints,
    Pads,
    all_known,
    holds_tensor,
    ints_argument,
    leading,
)
from graphspan.ops.base.core import add_node, constant, convert_to_tensor, emit
from graphspan.ops.base.rules import (
    INDEX,
    STRING,
    check_kind,
    check_rank,
    common_dtype,
    unknown_dims,
)
from graphspan.sharding import rules
from graphspan.sharding.boxes import BoxCopy, Range, clipped, even_range, whole_box
from graphspan.sharding.rules import Part, Rule, Shard, Specs, numbered

_MODES = ("CONSTANT", "REFLECT", "SYMMETRIC", "EDGE", "WRAP")


@op_base
class Padding(Op):
    """`paddings` is None if it is the last input.

    Unless `strict`, a negative amount crops first, and a mirror may be wider than the input.
    """

    paddings: Pads | None
    mode: str
    strict: bool

    def _amounts(self, given: Array) -> Pads:
        if self.paddings is not None:
            return self.paddings
        _check_pairs(given.shape)
        return tuple(map(tuple, given.tolist()))

    def _padded(self, shape: Shape, amounts: Any) -> tuple[Any, ...]:
        dims = unknown_dims(len(amounts)) if shape is None else shape
        if dims is None or len(dims) != len(amounts):
            raise ValueError(
                f"paddings has {len(amounts)} pairs, but shape {format_shape(shape)} "
                "needs one for each axis"
            )
        return tuple(self._length(dim, *pair) for dim, pair in zip(dims, amounts, strict=True))

    def _length(self, length: int | None, before: int | None, after: int | None) -> int | None:
        if before is None or after is None:
            return None
        if self.strict and min(before, after) < 0:
            raise ValueError(f"paddings cannot be negative; got [{before}, {after}]")
        if length is None:
            return None
        kept, widest = length + min(before, 0) + min(after, 0), max(before, after, 0)
        limit = {"REFLECT": length - 1, "SYMMETRIC": length}.get(self.mode) if self.strict else None
        if (
            before + length + after < 0
            or (widest and limit is not None and widest > limit)
            or (widest and kept < 1 and self.mode != "CONSTANT")
        ):
            raise ValueError(
                f"cannot pad an axis of length {length} by [{before}, {after}] in mode {self.mode}"
            )
        return before + length + after

    def _sources(self, length: int, before: int, after: int, places: Array = None) -> Any:
        """For these places along a padded axis, or all, the index of the element there."""
        first = max(-before, 0)
        kept = max(length - first + min(after, 0), 1)
        places = np.arange(before + length + after) if places is None else places
        offsets = places - max(before, 0)
        if self.mode == "EDGE":
            return first + np.clip(offsets, 0, kept - 1)
        if self.mode == "WRAP":
            return first + offsets % kept
        repeats_edge = self.mode == "SYMMETRIC"
        period = max(2 * (kept - 1 + repeats_edge), 1)
        offsets %= period
        return first + np.minimum(offsets, period - repeats_edge - offsets)

    def _edges(self, shape: Tensor, given: Sequence[Tensor], axis: int, padded: bool) -> Any:
        op = Edges(self.paddings, self.mode, self.strict, axis, padded)
        return add_node(op, [shape, *given], "edges").outputs

    def _padded_axes(self, x: Spec, amounts: Pads | None) -> list[int]:
        """All that may be."""
        return [axis for axis in range(x.rank or 0) if amounts is None or any(amounts[axis])]

    def _given(self, node: Operation) -> list[Tensor]:
        return [node.inputs[-1]] if self.paddings is None else []

    def _known_amounts(self, given: Spec) -> Pads | None:
        return self._amounts(given.value) if self.paddings is not None or given.has_value else None

    def _rule_at_run_time(self, x: Spec, amounts: Pads, sign: int) -> Rule:
        """For padded axes of unknown length. The `sign` is -1 if the op takes the padding away."""
        axes = []
        for axis, (before, after) in enumerate(amounts):
            if width := abs(before) + abs(after):
                margin = width if self.mode == "CONSTANT" else 2 * width + 1
                axes.append(Neighbourhood(axis, axis, margin, {0: 1}, 1, sign * (before + after)))
        local = functools.partial(run_with_margins, self, axes=axes)
        lengths = dict.fromkeys(own.label for own in axes)
        return Rule([numbered(x)], [numbered(x)], local=local, lengths=lengths)

    def _runs(self, length: int, before: int, after: int) -> Iterator[tuple[int, slice]]:
        """A padded axis as slices of the input's, each with where it begins."""
        sources, start = self._sources(length, before, after), 0
        while start < len(sources):
            steps = np.diff(sources[start:], append=sources[-1])
            step = int(steps[0]) if abs(steps[0]) == 1 else 1
            count, first = int(np.argmax(steps != step)) + 1, int(sources[start])
            stop = first + step * count
            yield start, slice(first, stop if stop >= 0 else None, step)
            start += count


def _check_pairs(shape: Shape) -> None:
    if shape is not None and (len(shape) != 2 or shape[1] not in (2, None)):
        raise ValueError(f"paddings must have shape [rank, 2], not {format_shape(shape)}")


def _overlap(shape: Ints, amounts: Pads) -> tuple[tuple[slice, ...], tuple[slice, ...]]:
    """The part of the input that is kept, and its place in the result."""
    kept, placed = [], []
    for length, (before, after) in zip(shape, amounts, strict=True):
        count = max(length + min(before, 0) + min(after, 0), 0)
        kept.append(slice(max(-before, 0), max(-before, 0) + count))
        placed.append(slice(max(before, 0), max(before, 0) + count))
    return tuple(kept), tuple(placed)


@register_op("Pad")
class Pad(Padding):
    host_inputs = (2,)

    def infer(self, x: Spec, value: Spec, paddings: Spec | None = None) -> Spec:
        dtype = common_dtype(x.dtype.kind, x, value)
        check_rank(value.shape, 0, "constant_values")
        if paddings is None:
            return Spec(dtype, self._padded(x.shape, self.paddings))
        check_kind(INDEX, paddings.dtype, "paddings")
        _check_pairs(paddings.shape)
        if paddings.value is not None:
            return Spec(dtype, self._padded(x.shape, paddings.value.tolist()))
        rank = paddings.shape[0] if paddings.shape else None
        return Spec(dtype, merge_shapes(unknown_dims(x.rank), unknown_dims(rank)))

    def result_shape(self, x: Array, value: Array, paddings: Array = None) -> Ints:
        return self._padded(x.shape, self._amounts(paddings))

    def work(self, x: Array, value: Array, paddings: Array = None) -> int:
        return math.prod(self.result_shape(x, value, paddings))

    def kernel(
        self, xp: ArrayModule, x: Array, value: Array, paddings: Array = None, *, out: Array = None
    ) -> Array:
        check_rank(value.shape, 0, "constant_values")
        amounts = self._amounts(paddings)
        out = xp.empty(self._padded(x.shape, amounts), x.dtype) if out is None else out
        kept, placed = _overlap(x.shape, amounts)
        out[(*placed, ...)] = x[(*kept, ...)]
        for axis, (inside, pair) in enumerate(zip(placed, amounts, strict=True)):
            lead, rest = (slice(None),) * axis, placed[axis + 1 :]
            for edge in (slice(0, inside.start), slice(inside.stop, out.shape[axis])):
                if edge.start >= edge.stop:
                    continue
                if self.mode == "CONSTANT":
                    out[(*lead, edge)] = value
                else:
                    places = np.arange(edge.start, edge.stop)
                    sources = self._sources(x.shape[axis], *pair, places) + pair[0]
                    out[(*lead, edge, *rest)] = out[(*lead, xp.asarray(sources), *rest)]
        return out

    def gradient(self, node: Operation, dy: Tensor) -> Gradients:
        op = PadGrad(self.paddings, self.mode, self.strict)
        dx = emit(op, dy, *self._given(node))
        dx.set_shape(node.inputs[0].shape)
        return leading(node, dx)

    def copied_boxes(self, shape: Ints, *others: Ints) -> Sequence[BoxCopy]:
        if self.paddings is None or self.mode != "CONSTANT":
            return ()
        kept, placed = (
            tuple((span.start, span.stop) for span in own) for own in _overlap(shape, self.paddings)
        )
        whole = whole_box(self._padded(shape, self.paddings))
        copies: list[BoxCopy] = [(0, kept, placed)]
        for axis, ((start, stop), (_, length)) in enumerate(zip(placed, whole, strict=True)):
            edges = (0, min(start, length)), (min(stop, length), length)
            copies += [(1, (), (*placed[:axis], edge, *whole[axis + 1 :])) for edge in edges]
        return copies if all(start < stop for start, stop in placed) else ()

    def sharding_rule(self, inputs: Specs, outputs: Specs) -> Rule | None:
        amounts = self._known_amounts(inputs[-1])
        if amounts is None and self.mode == "CONSTANT":
            return self._rule_for_any_amounts(inputs[0])
        dims, labels = inputs[0].shape or (), numbered(outputs[0])
        padded = self._padded_axes(inputs[0], amounts)
        known = all_known(tuple(dims[axis] for axis in padded))
        if amounts is None or (known is None and self.mode == "WRAP"):
            with_edges = functools.partial(self._with_edges, padded)
            return rules.along(padded, inputs[:1], outputs, with_edges)
        if known is None:
            return self._rule_at_run_time(inputs[0], amounts, 1)
        lengths = dict(zip(padded, known, strict=True))

        def joined(x: Tensor, *rest: Tensor) -> Tensor:
            for axis, length in lengths.items():
                runs = [*self._runs(length, *amounts[axis])] or [(0, slice(0))]
                x = concat([x[(*[slice(None)] * axis, run)] for _, run in runs], axis)
            return x

        if self.mode != "CONSTANT":
            return rules.along(padded, inputs[:1], outputs, joined)

        def local(shard: Shard) -> Part:
            own, [x, value, *_] = list(amounts), shard.inputs
            for axis in padded:
                if span := shard.range(axis):
                    count = span[1] - span[0]
                    before = min(max(amounts[axis][0] - span[0], 0), count)
                    own[axis] = before, count - before - ((x.spec.shape or ())[axis] or 0)
            return (
                shard.emit(Pad(tuple(own), self.mode, False), x, value) if any(map(any, own)) else x
            )

        given = [
            rules.shifted(a, amounts[a][0], lengths[a]) if a in lengths else a
            for a in range(len(dims))
        ]
        return Rule([given], [labels], local=local)

    def _with_edges(self, axes: Sequence[int], x: Tensor, value: Tensor, *given: Tensor) -> Tensor:
        """The same result, from ops that can be split at any length."""
        shape = shapes.shape(x, out_type=dtypes.int64)
        for axis in axes:
            sources, _, first, last, start, _ = self._edges(shape, given, axis, padded=False)
            edges = hooks.operators["gather"](x, sources, axis=axis)
            inside = x if self.strict else _between(x, axis, first, last)
            head, tail = _between(edges, axis, None, start), _between(edges, axis, start, None)
            x = concat([head, inside, tail], axis)
        return x

    def _rule_for_any_amounts(self, x: Spec) -> Rule:
        axes = range(x.rank or 0)

        def local(shard: Shard) -> Part:
            (_, value, amounts), needs = shard.inputs, []
            for axis in (axis for axis in axes if is_split(shard, axis)):
                index, count = place_of(shard, axis)
                fields = None, self.mode, self.strict, axis, count
                wanted = PaddedRanges(*fields)
                needs.append(Need(axis, wanted, lambda peer, shape: [shape, peer.inputs[2]]))
                shape = whole_shape(shard, 0, axis, axis)
                amounts = shard.emit(OwnPadding(*fields, index), shape, amounts)
            return shard.emit(self, excerpt(shard, 0, needs), value, amounts)

        return Rule([numbered(x)], [numbered(x)], local=local, lengths=dict.fromkeys(axes))


def _between(x: Tensor, axis: int, start: Tensor | None, stop: Tensor | None) -> Tensor:
    return x[(*[slice(None)] * axis, slice(start, stop))]


@register_op("_Edges")
class Edges(Padding):
    """Inputs: the shape of the input, or if `padded` that of the result, and any paddings.

    Outputs: the indices that the two edges repeat; the shape without padding along the axis; and
    the start and stop of what is kept, first in the input and then in the result.
    """

    axis: int
    padded: bool

    host_inputs = (0, 1)

    def infer(self, shape: Spec, *paddings: Spec) -> list[Spec]:
        return [Spec(dtypes.int64, (None,)), Spec(dtypes.int64, shape.shape), *[SCALAR] * 4]

    def kernel(self, xp: ArrayModule, shape: Array, paddings: Array = None) -> list[Array]:
        amounts, dims = self._amounts(paddings), shape.tolist()
        self._padded(unknown_dims(len(dims)), amounts)
        pair = amounts[self.axis]
        length = dims[self.axis] = dims[self.axis] - self.padded * sum(pair)
        [kept], [inside] = _overlap((length,), (pair,))
        places = np.r_[: inside.start, inside.stop : self._length(length, *pair)]
        ends = kept.start, kept.stop, inside.start, inside.stop
        sources = self._sources(length, *pair, places)
        return [np.array(value, np.int64) for value in (sources, dims, *ends)]


@op_base
class PaddedPart(OnShapes, Padding):
    """Inputs: the shape of what a constant pads, and the paddings."""

    def _part(self, index: int, shape: Array, paddings: Array) -> tuple[Range, Range]:
        """A device's range of the result, and where the input lies in the result."""
        before, after = self._amounts(paddings)[self.axis]
        length = int(shape[self.axis])
        own = even_range(self._length(length, before, after) or 0, index, self.count)
        return own, (before, before + length)


@register_op("_PaddedRanges")
class PaddedRanges(PaddedPart, Wanted):
    def ranges(self, index: int, *inputs: Array) -> Sequence[Range]:
        own, inside = self._part(index, *inputs)
        return [clipped(own, *inside)]


@register_op("_OwnPadding")
class OwnPadding(PaddedPart):
    """The paddings, with only what lies in the range of device `index` along the axis."""

    index: int

    def infer(self, shape: Spec, paddings: Spec) -> Spec:
        return Spec(paddings.dtype, paddings.shape)

    def kernel(self, xp: ArrayModule, shape: Array, paddings: Array) -> Array:
        (start, stop), (first, last) = self._part(self.index, shape, paddings)
        paddings = paddings.copy()
        paddings[self.axis] = np.clip([first - start, stop - last], 0, stop - start)
        return paddings


@register_op("_PadGrad")
class PadGrad(Padding):
    host_inputs = (1,)

    def infer(self, dy: Spec, paddings: Spec | None = None) -> Spec:
        return Spec(dy.dtype, unknown_dims(dy.rank))

    def kernel(self, xp: ArrayModule, dy: Array, paddings: Array = None) -> Array:
        dtype = dy.dtype
        for axis, (before, after) in enumerate(self._amounts(paddings)):
            if not (before or after):
                continue
            if self.mode != "CONSTANT":
                dy = widened(dy, before + after)
            length, lead = dy.shape[axis] - before - after, (slice(None),) * axis
            [kept], [inside] = _overlap((length,), ((before, after),))
            dx = xp.zeros((*dy.shape[:axis], length, *dy.shape[axis + 1 :]), dy.dtype)
            dx[(*lead, kept)] = dy[(*lead, inside)]
            if self.mode != "CONSTANT":
                sources = self._sources(length, before, after).tolist()
                for place in (*range(inside.start), *range(inside.stop, len(sources))):
                    dx[(*lead, sources[place])] += dy[(*lead, place)]
            dy = dx
        return narrowed(dy, dtype)

    def gradient(self, node: Operation, dz: Tensor) -> Gradients:
        op, zero = Pad(self.paddings, self.mode, self.strict), convert_to_tensor(0, dz.dtype)
        return leading(node, emit(op, dz, zero, *self._given(node)))

    def sharding_rule(self, inputs: Specs, outputs: Specs) -> Rule | None:
        def cropped_by(dy: Tensor, paddings: Tensor) -> Tensor:
            opposite = -cast(paddings, dtypes.int64)
            return emit(Pad(None, "CONSTANT", False), dy, constant(0, dy.dtype), opposite)

        amounts = self._known_amounts(inputs[-1])
        padded = self._padded_axes(inputs[0], amounts)
        if amounts is None and self.mode == "CONSTANT":
            return rules.along(padded, inputs[:1], outputs, cropped_by)
        if amounts is None or (self.mode == "WRAP" and inputs[0].size is None):
            without_edges = functools.partial(self._without_edges, padded)
            return rules.along(padded, inputs[:1], outputs, without_edges)

        def cropped(dy: Tensor, *rest: Tensor) -> Tensor:
            opposite = tuple((-before, -after) for before, after in amounts)
            return emit(Pad(opposite, "CONSTANT", False), dy, constant(0, dy.dtype))

        def folded(dy: Tensor, *rest: Tensor) -> Tensor:
            for axis in padded:
                shape = list(all_known(dy.spec.shape) or ())
                shape[axis] -= sum(amounts[axis])
                terms = []
                for start, run in self._runs(shape[axis], *amounts[axis]):
                    part = dy[
                        (*[slice(None)] * axis, slice(start, start + len(range(shape[axis])[run])))
                    ]
                    index = *[ALL] * axis, (run.start, run.stop, run.step)
                    terms.append(emit(StridedSliceGrad(index), part, constant(shape)))
                dy = functools.reduce(operator.add, terms)
            return dy

        if self.mode != "CONSTANT" and inputs[0].size is None:
            return self._rule_at_run_time(inputs[0], amounts, -1)
        otherwise = cropped if self.mode == "CONSTANT" else folded if inputs[0].size else None
        return rules.along(padded, inputs[:1], outputs, otherwise)

    def _without_edges(self, axes: Sequence[int], dy: Tensor, *given: Tensor) -> Tensor:
        """The gradient of `Pad._with_edges`."""
        dx, shape = widen(dy), shapes.shape(dy, out_type=dtypes.int64)
        for axis in axes:
            sources, shape, first, last, start, stop = self._edges(shape, given, axis, padded=True)
            spans = (None, start), (start, stop), (stop, None)
            head, inside, tail = (_between(dx, axis, *span) for span in spans)
            if not self.strict:
                index = *[ALL] * axis, (INPUT, INPUT, None)
                inside = emit(StridedSliceGrad(index), inside, shape, first, last)
            edges = concat([head, tail], axis)
            dx = inside + hooks.operators["gather_grad"](edges, shape, sources, axis)
        return cast(dx, dy.dtype)


def pad(
    tensor: Any,
    paddings: Any,
    mode: str = "CONSTANT",
    name: str | None = None,
    constant_values: Any = 0,
) -> Tensor:
    """`tensor` with `paddings[i] = [before, after]` more elements along each axis `i`.

    They are `constant_values`, or by `mode` a mirror image without the edge ("REFLECT") or with it
    ("SYMMETRIC"), the edge repeated ("EDGE"), or the other end of the axis ("WRAP").
    """
    return pad_or_crop(tensor, paddings, mode, constant_values, name, strict=True)


def pad_or_crop(
    tensor: Any, paddings: Any, mode: str, value: Any, name: str | None = None, strict: bool = False
) -> Tensor:
    """`pad`, where a negative amount crops and a mirror image repeats as often as it has to."""
    if str(mode).upper() not in _MODES:
        raise ValueError(f"mode must be one of {', '.join(_MODES)}; got {mode!r}")
    with name_scope(name, "Pad", [tensor, paddings, value]) as scope:
        x = convert_to_tensor(tensor, name="input")
        if type(value) is int and value == 0:
            value = b"" if x.dtype.kind == STRING else np.zeros((), x.dtype.numpy)
        inputs, amounts = [x, convert_to_tensor(value, x.dtype, "constant_values")], None
        if holds_tensor(paddings):
            inputs.append(convert_to_tensor(paddings, name="paddings"))
        else:
            _check_pairs(np.shape(paddings) if np.size(paddings) else None)
            flat = ints_argument(np.ravel(paddings), "paddings")[0] or ()
            amounts = tuple(zip(flat[::2], flat[1::2], strict=True))
        return emit(Pad(amounts, mode.upper(), strict), *inputs, name=scope)
