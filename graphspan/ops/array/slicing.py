"""`tensor[...]` and the other ways to take a regular part of a tensor, which is always a view."""

import builtins
import dataclasses
import functools
import math
import operator
from collections.abc import Iterator, Sequence
from typing import Any, TypeVar

import numpy as np

from graphspan.graph import hooks
from graphspan.graph.defaults import name_scope
from graphspan.graph.op import (
    Array,
    ArrayModule,
    Kernel,
    KernelContext,
    Op,
    inputs_from,
    register_op,
)
from graphspan.graph.tensor import Operation, Tensor
from graphspan.graph.types import dtypes
from graphspan.graph.types.spec import Shape, Spec, format_shape
from graphspan.graph.types.tensor_shape import Dimension
from graphspan.ops.array import shapes, slice_excerpts, slice_parts
from graphspan.ops.array.casting import cast
from graphspan.ops.array.creation import zeros_part
from graphspan.ops.array.excerpts import is_split
from graphspan.ops.array.slice_parts import ALL, ELLIPSIS, INPUT, Index
from graphspan.ops.array.spans import span_of
from graphspan.ops.base.arguments import (
    Gradients,
    Ints,
    all_known,
    convert_indices,
    holds_tensor,
    ints_argument,
    leading,
    read_ints,
    static_ints,
)
from graphspan.ops.base.core import convert_to_tensor, emit, is_tensor
from graphspan.ops.base.rules import INDEX, check_kind, check_rank, with_value
from graphspan.sharding import rules
from graphspan.sharding.boxes import BoxCopy, viewed_box
from graphspan.sharding.rules import Part, Rule, Shard, Specs

_T = TypeVar("_T")

# In a subscript, it adds a dimension of length 1.
newaxis = None


def _resolve(index: Index, values: Iterator[Any]) -> Index:
    """Return the index as NumPy takes it. It has an ellipsis, so that it always gives a view."""
    entries = index if ELLIPSIS in index else (*index, ELLIPSIS)
    return tuple([_resolve_entry(entry, values) for entry in entries])


def _resolve_entry(entry: Any, values: Iterator[Any]) -> Any:
    if isinstance(entry, tuple):
        return builtins.slice(*[_resolve_entry(bound, values) for bound in entry])
    return next(values) if entry == INPUT else ... if entry == ELLIPSIS else entry


def read_key(index: Index, scalars: tuple[Array, ...]) -> Index:
    """For kernels: the index as NumPy takes it, given the arrays of the node's scalar inputs."""
    for scalar in scalars:
        check_rank(scalar.shape, 0, "an index")
    return _resolve(index, map(int, scalars))


@register_op("StridedSlice")
class StridedSlice(Op):
    index: Index

    constant_time = True
    host_inputs = inputs_from(1)
    certain_shape = True

    def infer(self, x: Spec, *scalars: Spec) -> Spec:
        for scalar in scalars:
            check_kind(INDEX, scalar.dtype, "an index")
            check_rank(scalar.shape, 0, "an index")
        if x.shape is None:
            return Spec(x.dtype, None)
        known = (INPUT if scalar.value is None else scalar.value.item() for scalar in scalars)
        result = Spec(x.dtype, _sliced_shape(x.shape, _resolve(self.index, known)))
        return with_value(self, result, moved=[x], read=scalars)

    def kernel(self, xp: ArrayModule, x: Array, *scalars: Array) -> Array:
        return x[read_key(self.index, scalars)]

    def bind(self, context: KernelContext) -> Kernel:
        if any(INPUT in (entry if isinstance(entry, tuple) else [entry]) for entry in self.index):
            return super().bind(context)
        return operator.itemgetter(read_key(self.index, ()))

    def gradient(self, node: Operation, dy: Tensor) -> Gradients:
        x, *scalars = node.inputs
        return leading(node, emit(StridedSliceGrad(self.index), dy, shapes.shape(x), *scalars))

    def copied_boxes(self, shape: Ints, *scalars: Ints) -> Sequence[BoxCopy]:
        box = []
        for entry in () if scalars else slice_parts.entries(self.index, shape, ()):
            taken = entry.taken if entry.is_kept and entry.axis is not None else None
            if not taken or (len(taken) > 1 and taken.step != 1):
                return ()
            box.append((taken[0], taken[-1] + 1))
        return viewed_box(tuple(box)) if box else ()

    def sharding_rule(self, inputs: Specs, outputs: Specs) -> Rule | None:
        dims = inputs[0].shape or ()
        found = slice_parts.entries(self.index, dims, inputs[1:])
        late = slice_excerpts.axes_at_run_time(found)
        taking = {entry.axis: entry for entry in found if entry.axis is not None}
        ranges = {
            axis: entry.taken
            for axis, entry in taking.items()
            if entry.is_kept and entry.taken is not None and not entry.is_all
        }
        whole = [axis for axis, entry in taking.items() if not entry.is_kept]
        given = [slice_parts.source_axis(a, ranges[a]) if a in ranges else a for a in taking]

        def local(shard: Shard) -> Part:
            split = {axis for axis in ranges if shard.range(axis)}
            x, own = slice_excerpts.taken_by(shard, found, late)
            index = [(None, None, ranges[e.axis].step) if e.axis in split else e.given for e in own]
            if all(entry in (ALL, (None, None, 1)) for entry in index):
                return x
            return shard.emit(StridedSlice(tuple(index)), x, *_unknown(own, shard.inputs[1:]))

        return Rule(
            [given],
            [[entry.axis for entry in found if entry.is_kept]],
            linear=1,
            local=local,
            lengths=dict.fromkeys(late),
            whole=whole,
            otherwise=functools.partial(_axis_by_axis, found, whole),
        )


def first_rows(shard: Shard, x: Part, axis: int, count: Part) -> Part:
    """At most so many of them, along the axis."""
    return shard.emit(StridedSlice((*[ALL] * axis, (None, INPUT, None))), x, count)


def _unknown(found: Sequence[slice_parts.Entry], scalars: Sequence[_T]) -> list[_T]:
    return [scalars[position] for entry in found for position in entry.scalars]


def _axis_by_axis(
    found: Sequence[slice_parts.Entry], whole: Sequence[int], x: Tensor, *scalars: Tensor
) -> Tensor:
    """The slice, such that only what its integers take from the axes `whole` has to move."""
    rest = []
    for entry in found:
        axis = entry.axis or 0
        if entry.axis in whole and entry.taken is not None:
            own = entry.taken.start, entry.taken.stop, None
            x = emit(StridedSlice((*[ALL] * axis, own)), x)
        elif entry.axis in whole and (x.spec.shape or ())[axis] is None:
            x = _one_row(x, axis, *_unknown([entry], scalars) or [entry.given])
        elif entry.axis in whole:
            places = _places(x, axis)
            picks = emit(StridedSlice((entry.given,)), places, *_unknown([entry], scalars))
            x = hooks.operators["gather"](x, picks[None], axis=axis)
        rest.append(entry._replace(given=ALL, scalars=()) if entry.axis in whole else entry)
    x = emit(StridedSlice(tuple(entry.given for entry in rest)), x, *_unknown(rest, scalars))
    # The integers among the other entries have taken their axes away already.
    axes = [entry for entry in found if entry.is_kept or entry.axis in whole]
    dropped = [axis for axis, entry in enumerate(axes) if not entry.is_kept]
    return shapes.squeeze(x, dropped) if dropped else x


def _one_row(x: Tensor, axis: int, index: Any) -> Tensor:
    """The slice that has only this index, or nothing if that is out of range."""
    if is_tensor(index):
        index = cast(index, dtypes.int64)
        is_last = cast((index < 0) & (index > -2), dtypes.int64)
        stop = index + 1 + is_last * np.iinfo(np.int64).max
    else:
        stop = index + 1 or None
    return subscript(x, (*[builtins.slice(None)] * axis, builtins.slice(index, stop)))


def _places(x: Tensor, axis: int) -> Tensor:
    places: Tensor = hooks.operators["range"]((x.spec.shape or ())[axis])
    return places


def _sliced_shape(shape: tuple[int | None, ...], key: Index) -> Shape:
    indexed = sum(entry is not None for entry in key) - 1
    if indexed > len(shape):
        raise ValueError(f"{indexed} indices are too many for shape {format_shape(shape)}")
    dims = iter(shape)
    result: list[int | None] = []
    for entry in key:
        if entry is None:
            result.append(1)
        elif entry is ...:
            result += [next(dims) for _ in range(len(shape) - indexed)]
        elif isinstance(entry, builtins.slice):
            dim, dynamic = next(dims), INPUT in (entry.start, entry.stop, entry.step)
            result.append(None if dim is None or dynamic else len(range(dim)[entry]))
        elif (dim := next(dims)) is not None and entry != INPUT and not -dim <= entry < dim:
            raise ValueError(f"index {entry} is out of range for a dimension of length {dim}")
    return tuple(result)


class Embed(Op):
    """A gradient that spreads `dy` over the whole shape of the input, which is its second input."""

    def infer(self, dy: Spec, shape: Spec, *position: Spec) -> Spec:
        return Spec(dy.dtype, static_ints(None, shape, "shape"))

    def work(self, dy: Array, shape: Array, *position: Array) -> int:
        return int(dy.size) + math.prod(read_ints(None, shape, "shape"))

    def as_slice(self, node: Operation) -> tuple[Index, Sequence[Tensor]] | None:
        """If `dy` fills one slice of the result: that slice's index, and its scalar inputs."""
        return None


@register_op("StridedSliceGrad")
class StridedSliceGrad(Embed):
    index: Index

    host_inputs = inputs_from(1)
    traces_kernel = True

    def kernel(self, xp: ArrayModule, dy: Array, shape: Array, *scalars: Array) -> Array:
        dx = xp.zeros(read_ints(None, shape, "shape"), dy.dtype)
        dx[read_key(self.index, scalars)] = dy
        return dx

    def gradient(self, node: Operation, dy: Tensor) -> Gradients:
        return leading(node, emit(StridedSlice(self.index), dy, *node.inputs[2:]))

    def as_slice(self, node: Operation) -> tuple[Index, Sequence[Tensor]] | None:
        return self.index, node.inputs[2:]

    def sharding_rule(self, inputs: Specs, outputs: Specs) -> Rule | None:
        found = slice_parts.entries(self.index, outputs[0].shape or (), inputs[2:])
        late = slice_excerpts.axes_at_run_time(found)
        labels, of_slice = slice_parts.embedding_axes(found, [*late, *_late_rows(found)])

        def local(shard: Shard) -> Part:
            shape = shard.inputs[1]
            dy, own, scalars = slice_excerpts.embedded_by(shard, found, late)
            dy, own, scalars = _with_own_rows(shard, dy, own, scalars, outputs[0], shape)
            if (index := slice_parts.index_within(own, shard.range)) is None:
                return zeros_part(shard, dy.spec.dtype, shape)
            op = StridedSliceGrad(index)
            return shard.emit(op, dy, shard.shape_vector(shape), *_unknown(own, scalars))

        return Rule([of_slice], [labels], local=local, lengths=dict.fromkeys(late))


def _late_rows(found: Sequence[slice_parts.Entry]) -> list[int | None]:
    """The axes with an integer of which only the running step knows whose part it lies in."""
    return [entry.axis for entry in found if not entry.is_kept and entry.taken is None]


def _with_own_rows(
    shard: Shard,
    dy: Part,
    found: Sequence[slice_parts.Entry],
    given: Sequence[Part],
    whole: Spec,
    shape: Part | None = None,
) -> tuple[Part, list[slice_parts.Entry], list[Part]]:
    """What a device embeds, how, and with which scalars.

    Each of the `_late_rows` becomes a slice, which is empty on all devices but one.
    """
    own, scalars = list(found), list(given)
    for at, entry in enumerate(found):
        if entry.axis is None or not _late_rows([entry]) or not is_split(shard, entry.axis):
            continue
        span = span_of(shard, entry.axis, (whole.shape or ())[entry.axis], shape)
        [index] = _unknown([entry], given) or [shard.constant(entry.given, np.int64)]
        start, stop, count = shard.emit_all(slice_excerpts.RowBounds(), index, *span)
        axis, added = sum(e.is_kept for e in own[:at]), (len(scalars), len(scalars) + 1)
        dy = first_rows(shard, shard.emit(shapes.ExpandDims(axis), dy), axis, count)
        own[at] = entry._replace(given=(INPUT, INPUT, None), scalars=added)
        scalars += start, stop
    return dy, own, scalars


@register_op("gs.AddToSlice")
class AddToSlice(Op):
    """`total` plus a `StridedSliceGrad`, in the time of the slice. For the gradients of loops."""

    index: Index

    in_place = True
    host_inputs = inputs_from(2)

    def infer(self, total: Spec, dy: Spec, *scalars: Spec) -> Spec:
        return Spec(total.dtype, total.shape)

    def result_shape(self, total: Array, dy: Array, *scalars: Array) -> Ints:
        return tuple(total.shape)

    def kernel(
        self, xp: ArrayModule, total: Array, dy: Array, *scalars: Array, out: Array = None
    ) -> Array:
        if out is None:
            out = xp.array(total)
        elif out is not total:
            dy = dy.copy() if out is dy else dy
            out[...] = total
        part = out[read_key(self.index, scalars)]
        part += dy
        return out

    def sharding_rule(self, inputs: Specs, outputs: Specs) -> Rule | None:
        found = slice_parts.entries(self.index, outputs[0].shape or (), inputs[2:])
        late = slice_excerpts.axes_at_run_time(found)
        labels, of_slice = slice_parts.embedding_axes(found, [*late, *_late_rows(found)])

        def added(total: Tensor, dy: Tensor, *scalars: Tensor) -> Any:
            return total + emit(StridedSliceGrad(self.index), dy, shapes.shape(total), *scalars)

        def local(shard: Shard) -> Part:
            total, dy, *scalars = shard.inputs
            dy, own, scalars = _with_own_rows(shard, dy, found, scalars, outputs[0])
            if (index := slice_parts.index_within(own, shard.range)) is None:
                return total
            return shard.emit(AddToSlice(index), total, dy, *_unknown(own, scalars))

        return Rule([labels, of_slice], [labels], local=local, whole=late, otherwise=added)


def subscript(value: Any, key: Any, name: str | None = None) -> Tensor:
    """`value[key]`, where `key` has integers, scalar tensors, slices of those, None and `...`."""
    entries = key if isinstance(key, tuple | list) else [key]
    if sum(entry is ... for entry in entries) > 1:
        raise ValueError("an index can have only one ellipsis")
    scalars: list[Tensor] = []

    def encode(item: Any) -> Any:
        if item is None:
            return None
        if is_tensor(item):
            scalars.append(convert_to_tensor(item))
            return INPUT
        if isinstance(item, np.ndarray) and not item.ndim:
            item = item[()]
        if isinstance(item, int | np.integer | Dimension) and not isinstance(item, bool):
            return operator.index(item)
        raise TypeError(
            "an index is made of integers, scalar integer tensors, slices, None and `...`; "
            f"got {item!r}. To pick by a list of indices, use gather()"
        )

    def encode_entry(entry: Any) -> Any:
        if not isinstance(entry, builtins.slice):
            return ELLIPSIS if entry is ... else encode(entry)
        bounds = encode(entry.start), encode(entry.stop), encode(entry.step)
        if bounds[2] == 0:
            raise ValueError("the step of a slice cannot be zero")
        return bounds

    op = StridedSlice(tuple(map(encode_entry, entries)))
    with name_scope(name, "strided_slice", [value, scalars]) as scope:
        return emit(op, convert_to_tensor(value, name="input"), *scalars, name=scope)


def strided_slice(
    input_: Any,
    begin: Any,
    end: Any,
    strides: Any = None,
    begin_mask: int = 0,
    end_mask: int = 0,
    ellipsis_mask: int = 0,
    new_axis_mask: int = 0,
    shrink_axis_mask: int = 0,
    *,
    name: str | None = None,
) -> Tensor:
    """`input_[begin[0]:end[0]:strides[0], ...]`. The length of those vectors must be known.

    Bit `i` of a mask changes entry `i`: it leaves out the start or the stop, or makes the entry
    `...`, None, or the single index `begin[i]`.
    """
    with name_scope(name, "StridedSlice", [input_, begin, end, strides]) as scope:
        starts, stops = _items(begin, "begin"), _items(end, "end")
        steps = [1] * len(starts) if strides is None else _items(strides, "strides")
        if not len(starts) == len(stops) == len(steps):
            raise ValueError("begin, end and strides must have the same length")
        key: list[Any] = []
        for position, (start, stop, step) in enumerate(zip(starts, stops, steps, strict=True)):
            bit = 1 << position
            if (ellipsis_mask | new_axis_mask) & bit:
                key.append(... if ellipsis_mask & bit else None)
            elif shrink_axis_mask & bit:
                key.append(start)
            else:
                start, stop = None if begin_mask & bit else start, None if end_mask & bit else stop
                key.append(builtins.slice(start, stop, step))
        return subscript(input_, key, scope)


def _items(vector: Any, name: str) -> list[Any]:
    if holds_tensor(vector):
        return list(vector)
    return list(ints_argument(vector, name)[0] or ())


@register_op("Slice")
class Slice(Op):
    constant_time = True
    host_inputs = (1, 2)

    def infer(self, x: Spec, begin: Spec, size: Spec) -> Spec:
        given = static_ints(None, begin, "begin"), static_ints(None, size, "size"), x.shape
        rank = next((len(vector) for vector in given if vector is not None), None)
        if rank is None:
            return Spec(x.dtype, None)
        shape = _box_shape(*((None,) * rank if vector is None else vector for vector in given))
        return with_value(self, Spec(x.dtype, shape), moved=[x], read=[begin, size])

    def kernel(self, xp: ArrayModule, x: Array, begin: Array, size: Array) -> Array:
        starts = read_ints(None, begin, "begin")
        return x[_box(starts, _box_shape(starts, read_ints(None, size, "size"), x.shape))]

    def gradient(self, node: Operation, dy: Tensor) -> Gradients:
        x, begin, _ = node.inputs
        return leading(node, emit(SliceGrad(), dy, shapes.shape(x), begin, name="slice_grad"))

    def sharding_rule(self, inputs: Specs, outputs: Specs) -> Rule | None:
        starts, sizes = (all_known(static_ints(None, given, "the slice")) for given in inputs[1:])
        dims = inputs[0].shape or ()
        settled = _settled_entries(dims, inputs[1], static_ints(None, inputs[2], "size"))
        if starts is not None and sizes is not None and None not in settled:
            rule = StridedSlice(tuple(settled)).sharding_rule(inputs[:1], outputs)
            return rule and dataclasses.replace(rule, otherwise=None)

        def strided(x: Tensor, begin: Tensor, size: Tensor) -> Tensor:
            end = emit(SliceEnd(), shapes.shape(x), begin, size, name="end")
            index, bounds = _between(settled, begin, end)
            box = emit(StridedSlice(index), x, *bounds)
            box.set_shape(outputs[0].shape)
            return box

        return rules.along(range(len(dims)), inputs[:1], outputs, strided)


@register_op("_SliceEnd")
class SliceEnd(Op):
    """Where a `Slice` of a tensor of this shape stops. It fails as that does."""

    constant_time = True
    host_inputs = inputs_from(0)

    def infer(self, shape: Spec, begin: Spec, size: Spec) -> Spec:
        return Spec(dtypes.int64, shape.shape)

    def kernel(self, xp: ArrayModule, shape: Array, begin: Array, size: Array) -> Array:
        starts = read_ints(None, begin, "begin")
        lengths = _box_shape(starts, read_ints(None, size, "size"), tuple(shape.tolist()))
        return np.array(starts, np.int64) + np.array(lengths, np.int64)


def _settled_entries(dims: Sequence[int | None], begin: Spec, sizes: Shape) -> list[Any]:
    """For each axis, the entry of a box that is known to fit there; or else None."""
    unknown = (None,) * len(dims)
    starts = static_ints(None, begin, "begin") or unknown
    return [
        (start, None if size == -1 else start + size, None)
        if start is not None and size is not None and (dim is not None or (start, size) == (0, -1))
        else None
        for dim, start, size in zip(dims, starts, sizes or unknown, strict=True)
    ]


def _between(settled: Sequence[Any], begin: Tensor, end: Tensor) -> tuple[Index, list[Tensor]]:
    """An index and its scalars, which take from `begin` to `end` where no entry is settled."""
    bounds = [bound[axis] for axis, own in enumerate(settled) if not own for bound in (begin, end)]
    return tuple(own or (INPUT, INPUT, None) for own in settled), bounds


def _box_shape(*vectors: tuple[int | None, ...]) -> tuple[int | None, ...]:
    """The shape of a slice, given begin, size and the whole shape. Raises if it does not fit."""
    begin, size, whole = vectors
    fits = len(begin) == len(size) == len(whole)
    shape = []
    for start, length, dim in zip(*vectors, strict=False):
        if length == -1:
            length = None if dim is None or start is None else dim - start
        least_start, least_length = start or 0, length or 0
        fits &= min(least_start, least_length) >= 0
        fits &= dim is None or least_start + least_length <= dim
        shape.append(length)
    if not fits:
        raise ValueError(
            f"a slice at {format_shape(begin)} of size {format_shape(size)} "
            f"does not fit shape {format_shape(whole)}"
        )
    return tuple(shape)


def _box(starts: Ints, shape: tuple[Any, ...]) -> Index:
    pairs = zip(starts, shape, strict=True)
    return (*[builtins.slice(start, start + length) for start, length in pairs], ...)


@register_op("_SliceGrad")
class SliceGrad(Embed):
    host_inputs = (1, 2)
    traces_kernel = True

    def kernel(self, xp: ArrayModule, dy: Array, shape: Array, begin: Array) -> Array:
        dx = xp.zeros(read_ints(None, shape, "shape"), dy.dtype)
        dx[_box(read_ints(None, begin, "begin"), dy.shape)] = dy
        return dx

    def gradient(self, node: Operation, dy: Tensor) -> Gradients:
        return leading(node, slice(dy, node.inputs[2], shapes.shape(node.inputs[0])))

    def as_slice(self, node: Operation) -> tuple[Index, Sequence[Tensor]] | None:
        dy, _, begin = node.inputs
        if (rank := dy.spec.rank) is None:
            return None
        return _between([None] * rank, begin, begin + shapes.shape(dy, out_type=begin.dtype))

    def sharding_rule(self, inputs: Specs, outputs: Specs) -> Rule | None:
        dims, sizes = outputs[0].shape or (), inputs[0].shape or ()
        settled = _settled_entries(dims, inputs[2], sizes)
        if None not in settled:
            return StridedSliceGrad(tuple(settled)).sharding_rule(inputs[:2], outputs)

        def strided(dy: Tensor, shape: Tensor, begin: Tensor) -> Tensor:
            index, bounds = _between(settled, begin, begin + shapes.shape(dy, out_type=begin.dtype))
            return emit(StridedSliceGrad(index), dy, shape, *bounds)

        return rules.along(range(len(dims)), inputs[:1], outputs, strided)


def slice(input_: Any, begin: Any, size: Any, name: str | None = None) -> Tensor:
    """The block of shape `size` that starts at `begin`. A size of -1 takes all that is left."""
    with name_scope(name, "Slice", [input_, begin, size]) as scope:
        x = convert_to_tensor(input_, name="input")
        box = convert_indices(begin, "begin"), convert_indices(size, "size")
        return emit(Slice(), x, *box, name=scope)
