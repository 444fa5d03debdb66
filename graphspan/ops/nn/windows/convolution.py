"""Convolution over any number of spatial axes, its transpose, and their gradients."""

import dataclasses
import math
from collections.abc import Callable, Sequence
from typing import Any, Self

import numpy as np

from graphspan.graph.defaults import name_scope
from graphspan.graph.op import Array, ArrayModule, Cost, estimated_size, op_base, register_op
from graphspan.graph.tensor import Operation, Tensor
from graphspan.graph.types.spec import Shape, Spec, compatible, format_shape
from graphspan.ops.array import shapes
from graphspan.ops.array.creation import zeros_part
from graphspan.ops.base.accumulation import widened
from graphspan.ops.base.arguments import Gradients, Ints, convert_indices, read_ints, static_ints
from graphspan.ops.base.core import convert_alike, emit
from graphspan.ops.base.rules import NUMBER, check_dimensions, check_rank, common_dtype
from graphspan.ops.math.elementwise.arithmetic import Minimum
from graphspan.ops.nn.windows.geometry import Windowed, geometry
from graphspan.ops.nn.windows.halos import Halos, has_nothing
from graphspan.ops.nn.windows.margins import Margins
from graphspan.ops.nn.windows.patches import Patches
from graphspan.sharding import rules
from graphspan.sharding.rules import Axes, Part, Rule, Shard, Specs

# With the copying of patches, about this many multiply-adds take as long as one ufunc element.
_MULTIPLY_ADDS_PER_ELEMENT = 8


@op_base
class Convolving(Windowed):
    """Filters are `[out, depth, *window]`, or with `channels_last` `[*window, depth, out]`.

    Each of `groups` has `depth` channels. None is as many as the input's channels make.
    """

    groups: int | None

    def _filter_dims(self, filters: Shape) -> tuple[Any, Any, tuple[Any, ...]]:
        """The number of filters, the channels that each reads, and the window."""
        rank = len(self.strides) + 2
        check_rank(filters, rank, "the filters")
        dims = filters or (None,) * rank
        if self.channels_last:
            return dims[-1], dims[-2], dims[:-2]
        return dims[0], dims[1], dims[2:]

    def _convolved(self, x: Shape, filters: Shape) -> tuple[Any, ...]:
        """The shape of the convolution. Raises ValueError if there can be none."""
        batch, channels, lengths = self._split(x)
        count, depth, window = self._filter_dims(filters)
        groups = self.groups
        if channels is not None and depth is not None:
            # A device's part may have no group at all.
            groups = groups or max(channels // (depth or 1), int(count != 0))
            if channels != groups * depth:
                raise ValueError(
                    f"the input {format_shape(x)} has {channels} channels, but the filters "
                    f"{format_shape(filters)} read {groups * depth}"
                )
        if count is not None and count % (groups or 1):
            raise ValueError(f"{count} filters cannot be shared evenly among {groups} groups")
        return self._join(batch, count, self._steps(lengths, window))

    def _check_result(self, x: Shape, filters: Shape, y: Shape) -> None:
        check_dimensions(x)
        if not compatible(expected := self._convolved(x, filters), y):
            raise ValueError(
                f"convolving {format_shape(x)} with the filters {format_shape(filters)} gives "
                f"{format_shape(expected)}, so it is not the transpose for {format_shape(y)}"
            )

    def _patches(self, xp: ArrayModule, x: Ints, filters: Ints) -> Patches:
        batch, channels, lengths = self._split(x)
        _, depth, window = self._filter_dims(filters)
        axes = self._axes(lengths, window)
        return Patches(xp, axes, batch, channels, channels // depth, self.channels_last)

    def _work(self, x: Ints, filters: Ints, y: Ints) -> int:
        multiply_adds = math.prod(y) * math.prod(filters) // (self._filter_dims(filters)[0] or 1)
        return sum(map(math.prod, (x, filters, y))) + int(
            multiply_adds // _MULTIPLY_ADDS_PER_ELEMENT
        )

    def _flops(self, filters: Spec, y: Spec) -> int:
        _, depth, window = self._filter_dims(filters.shape)
        return 2 * estimated_size(y) * estimated_size(filters._replace(shape=(depth, *window)))

    def _forward(self, x: Tensor, filters: Tensor) -> Tensor:
        return emit(Convolution(*self._geometry(), self.groups), x, filters)

    def _for_input(self, x: Tensor, filters: Tensor, dy: Tensor) -> Tensor:
        op = ConvolutionTranspose(*self._geometry(), self.groups)
        return emit(op, dy, filters, shapes.shape(x))

    def _for_filters(self, x: Tensor, filters: Tensor, dy: Tensor) -> Tensor:
        op = ConvolutionFilterGrad(*self._geometry(), self.groups)
        return emit(op, x, dy, shapes.shape(filters))

    def _labels(self, x: Spec, filters: Spec, places: Axes, steps: Axes) -> tuple[Axes, Axes, Axes]:
        """Those of the input, the filters and the result. A group of channels stays together."""
        channels, (count, depth, window) = self._split(x.shape)[1], self._filter_dims(filters.shape)
        given: Any = None
        read: Any = None
        made: Any = None
        if channels and count and depth == channels:
            given, read, made = "in", "in", "out"
        elif channels and count and depth:
            given, made = (
                rules.scaled("group", depth),
                rules.scaled("group", count * depth // channels),
            )
        whole = [None] * len(window)
        own = (*whole, read, made) if self.channels_last else (made, read, *whole)
        return self._join("batch", given, places), own, self._join("batch", made, steps)

    def _rule(self, x: Spec, filters: Spec, given: Sequence[Axes], made: Axes, local: Any) -> Rule:
        channels, depth = self._split(x.shape)[1], self._filter_dims(filters.shape)[1]
        groups = {"group": channels // depth} if channels and depth and depth != channels else {}
        return Rule(given, [made], "add", local=local, lengths=groups)

    def _rule_at_run_time(
        self, x: Spec, filters: Spec, order: Ints, run: Callable[[Margins, Shard], Part]
    ) -> Rule | None:
        """None if `Halos` serve. `order` says which of `_labels` the inputs and the result have."""
        window = self._filter_dims(filters.shape)[2]
        if (margins := Margins.of(self, x, window)) is None:
            return None
        labels = self._labels(x, filters, margins.labels, margins.labels)
        *given, made = (labels[own] for own in order)

        def local(shard: Shard) -> Part:
            op = dataclasses.replace(self, groups=None) if shard.range("group") else self
            return run(Margins(op, window), shard)

        rule = self._rule(x, filters, given, made, local)
        return dataclasses.replace(rule, lengths={**rule.lengths, **margins.lengths})

    def _on(self, halos: Halos, shard: Shard) -> Self:
        own = halos.local(self, shard)
        return dataclasses.replace(own, groups=None) if shard.range("group") else own


@register_op("Conv")
class Convolution(Convolving):
    def infer(self, x: Spec, filters: Spec) -> Spec:
        return Spec(common_dtype(NUMBER, x, filters), self._convolved(x.shape, filters.shape))

    def result_shape(self, x: Array, filters: Array) -> Ints:
        return self._convolved(x.shape, filters.shape)

    def work(self, x: Array, filters: Array) -> int:
        return self._work(x.shape, filters.shape, self.result_shape(x, filters))

    def kernel(self, xp: ArrayModule, x: Array, filters: Array, *, out: Array = None) -> Array:
        out = xp.empty(self.result_shape(x, filters), x.dtype) if out is None else out
        if not (out.size and x.size):
            out[...] = 0
            return out
        x = widened(x)
        wide = out if out.dtype == x.dtype else xp.empty(out.shape, x.dtype)
        self._patches(xp, x.shape, filters.shape).convolve(x, widened(filters), wide)
        if wide is not out:
            out[...] = wide
        return out

    def gradient(self, node: Operation, dy: Tensor) -> Gradients:
        x, filters = node.inputs
        return [self._for_input(x, filters, dy), self._for_filters(x, filters, dy)]

    def cost(self, inputs: Sequence[Spec], outputs: Sequence[Spec]) -> Cost:
        return super().cost(inputs, outputs)._replace(flops=self._flops(inputs[1], outputs[0]))

    def sharding_rule(self, inputs: Specs, outputs: Specs) -> Rule | None:
        def run(margins: Margins, shard: Shard) -> Part:
            return margins.forward(shard, [0])

        if rule := self._rule_at_run_time(inputs[0], inputs[1], (0, 1, 2), run):
            return rule
        halos = Halos(self, inputs[0], self._filter_dims(inputs[1].shape)[2])
        x, filters, y = self._labels(inputs[0], inputs[1], halos.of_places(), halos.labels)

        def local(shard: Shard) -> Part:
            if has_nothing(shard, *shard.inputs):
                return zeros_part(shard, outputs[0].dtype)
            return shard.emit(self._on(halos, shard), *shard.inputs)

        return self._rule(inputs[0], inputs[1], [x, filters], y, local)


@register_op("ConvBackpropInput")
class ConvolutionTranspose(Convolving):
    host_inputs = (2,)

    def infer(self, y: Spec, filters: Spec, shape: Spec) -> Spec:
        dims = self._wanted(static_ints(None, shape, "output_shape"), y.shape)
        self._check_result(dims, filters.shape, y.shape)
        return Spec(common_dtype(NUMBER, y, filters), dims)

    def _wanted(self, dims: Shape, y: Shape) -> tuple[Any, ...]:
        """The output's shape, where a batch size that is -1 or unknown is that of the input."""
        batch, channels, lengths = self._split(dims, "the output")
        return self._join(self._split(y)[0] if batch in (-1, None) else batch, channels, lengths)

    def work(self, y: Array, filters: Array, shape: Array) -> int:
        dims = self._wanted(read_ints(None, shape, "output_shape"), y.shape)
        return self._work(dims, filters.shape, y.shape)

    def kernel(self, xp: ArrayModule, y: Array, filters: Array, shape: Array) -> Array:
        dims = self._wanted(read_ints(None, shape, "output_shape"), y.shape)
        self._check_result(dims, filters.shape, y.shape)
        if not (y.size and math.prod(dims)):
            return xp.zeros(dims, y.dtype)
        patches = self._patches(xp, dims, filters.shape)
        return patches.input_gradient(widened(filters), widened(y)).astype(y.dtype, copy=False)

    def gradient(self, node: Operation, dx: Tensor) -> Gradients:
        y, filters, _ = node.inputs
        return [self._forward(dx, filters), self._for_filters(dx, filters, y), None]

    def cost(self, inputs: Sequence[Spec], outputs: Sequence[Spec]) -> Cost:
        return super().cost(inputs, outputs)._replace(flops=self._flops(inputs[1], inputs[0]))

    def sharding_rule(self, inputs: Specs, outputs: Specs) -> Rule | None:
        def run(margins: Margins, shard: Shard) -> Part:
            # The batch size may be given as -1, which cannot be cut, so each part's is -1.
            own = shard.part_shape(shard.inputs[2])
            dtype = own.spec.dtype.numpy
            most = shard.constant([-1, *[np.iinfo(dtype).max] * (len(self.strides) + 1)], dtype)
            return margins.backward(shard, [], [0], (2, shard.emit(Minimum(), own, most)))

        # Ranges cannot be planned while the input's lengths are unknown, even if the result's are.
        batch, channels, lengths = self._split(outputs[0].shape)
        if None in self._split(inputs[0].shape)[2]:
            lengths = (None,) * len(lengths)
        sized = outputs[0]._replace(shape=self._join(batch, channels, lengths))
        if rule := self._rule_at_run_time(sized, inputs[1], (2, 1, 0), run):
            return rule
        halos = Halos(self, outputs[0], self._filter_dims(inputs[1].shape)[2], backward=True)
        x, filters, y = self._labels(outputs[0], inputs[1], halos.labels, halos.of_steps())

        def local(shard: Shard) -> Part:
            dims = halos.reached_shape(shard)
            if has_nothing(shard, *shard.inputs[:2]) or (0 in dims and None not in dims):
                return zeros_part(shard, outputs[0].dtype)
            shape = shard.constant([-1 if dim is None else dim for dim in dims], "int64")
            reached = shard.emit(self._on(halos, shard), *shard.inputs[:2], shape)
            return halos.trimmed(shard, reached, outputs[0].dtype)

        is_known = None not in (outputs[0].shape or ())[1:]
        return self._rule(outputs[0], inputs[1], [y, filters], x, local) if is_known else None


@register_op("ConvBackpropFilter")
class ConvolutionFilterGrad(Convolving):
    host_inputs = (2,)

    def infer(self, x: Spec, dy: Spec, shape: Spec) -> Spec:
        return Spec(x.dtype, static_ints(None, shape, "the filters' shape"))

    def work(self, x: Array, dy: Array, shape: Array) -> int:
        return self._work(x.shape, read_ints(None, shape, "the filters' shape"), dy.shape)

    def result_shape(self, x: Array, dy: Array, shape: Array) -> Ints:
        dims = read_ints(None, shape, "the filters' shape")
        self._check_result(x.shape, dims, dy.shape)
        return dims

    def kernel(
        self, xp: ArrayModule, x: Array, dy: Array, shape: Array, *, out: Array = None
    ) -> Array:
        out = xp.empty(self.result_shape(x, dy, shape), x.dtype) if out is None else out
        if x.size and dy.size:
            self._patches(xp, x.shape, out.shape).filter_gradient(widened(x), widened(dy), out)
        else:
            out[...] = 0
        return out

    def gradient(self, node: Operation, dw: Tensor) -> Gradients:
        x, dy, _ = node.inputs
        return [self._for_input(x, dw, dy), self._forward(x, dw), None]

    def cost(self, inputs: Sequence[Spec], outputs: Sequence[Spec]) -> Cost:
        return super().cost(inputs, outputs)._replace(flops=self._flops(outputs[0], inputs[1]))

    def sharding_rule(self, inputs: Specs, outputs: Specs) -> Rule | None:
        def run(margins: Margins, shard: Shard) -> Part:
            return margins.over_own_steps(
                shard, shard.inputs[1], shard.shape_vector(shard.inputs[2])
            )

        if rule := self._rule_at_run_time(inputs[0], outputs[0], (0, 2, 1), run):
            return rule
        halos = Halos(self, inputs[0], self._filter_dims(outputs[0].shape)[2])
        x, filters, y = self._labels(inputs[0], outputs[0], halos.of_places(), halos.labels)

        def local(shard: Shard) -> Part:
            *given, shape = shard.inputs
            if has_nothing(shard, *given):
                return zeros_part(shard, outputs[0].dtype)
            return shard.emit(self._on(halos, shard), *given, shard.shape_vector(shape))

        return self._rule(inputs[0], outputs[0], [x, y], filters, local)


def convolve(
    x: Any,
    filters: Any,
    strides: Sequence[int],
    dilations: Sequence[int] | None = None,
    padding: Any = "VALID",
    groups: int | None = None,
    channels_last: bool = False,
    name: str | None = None,
) -> Tensor:
    """The cross-correlation of `x` with `filters`. See `Windowed` and `Convolving` for layouts."""
    fields = geometry(len(strides), strides, dilations, padding, channels_last)
    with name_scope(name, "Conv", [x, filters]) as scope:
        operands = convert_alike(input=x, filter=filters)
        return emit(Convolution(*fields, _checked(groups)), *operands, name=scope)


def convolve_transposed(
    y: Any,
    filters: Any,
    output_shape: Any,
    strides: Sequence[int],
    dilations: Sequence[int] | None = None,
    padding: Any = "VALID",
    groups: int | None = None,
    channels_last: bool = False,
    name: str | None = None,
) -> Tensor:
    """The transpose of the `convolve` that takes `output_shape` to the shape of `y`."""
    fields = geometry(len(strides), strides, dilations, padding, channels_last)
    with name_scope(name, "ConvBackpropInput", [y, filters, output_shape]) as scope:
        operands = convert_alike(input=y, filter=filters)
        shape = convert_indices(output_shape, "output_shape")
        return emit(ConvolutionTranspose(*fields, _checked(groups)), *operands, shape, name=scope)


def _checked(groups: int | None) -> int | None:
    if groups is not None and groups < 1:
        raise ValueError(f"groups must be positive; got {groups}")
    return None if groups is None else int(groups)
