"""Maximum and average pooling over any number of spatial axes, and their gradients."""

import functools
import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from graphspan.graph.op import Array, ArrayModule, Cost, estimated_size, op_base, register_op
from graphspan.graph.tensor import Operation, Tensor
from graphspan.graph.types import dtypes
from graphspan.graph.types.spec import Shape, Spec
from graphspan.ops.array import shapes
from graphspan.ops.array.creation import zeros_part
from graphspan.ops.array.slicing import Embed
from graphspan.ops.base.accumulation import accumulator, narrowed, widened
from graphspan.ops.base.arguments import Gradients, Ints, apply, read_ints
from graphspan.ops.base.core import emit
from graphspan.ops.base.rules import FLOAT, NUMBER, check_kind
from graphspan.ops.nn.windows.geometry import Axis, Slices, Windowed, geometry, positive_ints, taps
from graphspan.ops.nn.windows.halos import Halos, has_nothing
from graphspan.ops.nn.windows.margins import Margins
from graphspan.sharding.rules import Part, Rule, Shard, Specs

_ALL = slice(None)


@op_base
class Pooling(Windowed):
    """With `ceil_mode`, a last window may hang over the padding, unless it would start in it."""

    ksize: Ints
    ceil_mode: bool

    def _pooled(self, x: Shape) -> tuple[Any, ...]:
        batch, channels, lengths = self._split(x)
        return self._join(batch, channels, self._steps(lengths, self.ksize, self.ceil_mode))

    def _axes_of(self, x: Ints) -> list[Axis]:
        return self._axes(self._split(x)[2], self.ksize, self.ceil_mode)

    def _along(self, x: Ints) -> Iterator[tuple[int, Axis]]:
        """Each spatial axis, with its place in the shape."""
        return enumerate(self._axes_of(x), 1 if self.channels_last else 2)

    def _reduce(self, xp: ArrayModule, x: Array, combine: Any, initial: Any) -> Array:
        """Combine one axis at a time, so a k by k window takes 2k passes."""
        for place, axis in self._along(x.shape):
            lead = (_ALL,) * place
            pairs = [axis.tap(index) for index in range(axis.window)]
            whole = [pair for pair in pairs if pair[0] == slice(0, axis.steps)][:2]
            if len(whole) == 2:
                result = combine(*(x[(*lead, places)] for _, places in whole))
                pairs = [pair for pair in pairs if pair not in whole]
            else:
                shape = (*x.shape[:place], axis.steps, *x.shape[place + 1 :])
                result = xp.full(shape, initial, x.dtype)
            for steps, places in pairs:
                part = result[(*lead, steps)]
                combine(part, x[(*lead, places)], out=part)
            x = result
        return x

    def _winners(
        self, xp: ArrayModule, x: Array, y: Array
    ) -> Iterator[tuple[Slices, Slices, Array]]:
        """For each element of the window: its steps, its places, and where it first wins."""
        open_ = xp.ones(y.shape, np.bool_)
        for pair in taps(self._axes_of(x.shape)):
            steps, places = (self._join(_ALL, _ALL, index) for index in pair)
            undecided = open_[steps]
            won = (x[places] == y[steps]) & undecided
            undecided ^= won
            yield steps, places, won

    def _fields(self) -> tuple[Any, ...]:
        return (*self._geometry(), self.ksize, self.ceil_mode)

    def cost(self, inputs: Sequence[Spec], outputs: Sequence[Spec]) -> Cost:
        windows = min(estimated_size(inputs[0]), estimated_size(outputs[0]))
        return super().cost(inputs, outputs)._replace(flops=windows * math.prod(self.ksize))

    def sharding_rule(self, inputs: Specs, outputs: Specs) -> Rule | None:
        """For an op whose result has a value for each step, and whose first input is `x`."""
        if margins := Margins.of(self, inputs[0], self.ksize):
            places, steps = range(0, len(inputs), 2), range(1, len(inputs), 2)
            run = functools.partial(margins.forward, places=places, steps=steps)
            return self._rule_at_run_time(margins, len(inputs), run)
        halos = Halos(self, inputs[0], self.ksize)
        x, y = (self._join("batch", "channel", own) for own in (halos.of_places(), halos.labels))

        def local(shard: Shard) -> Part:
            if has_nothing(shard):
                return zeros_part(shard, outputs[0].dtype)
            return shard.emit(halos.local(self, shard), *shard.inputs)

        return Rule([x, y, x][: len(inputs)], [y], local=local)

    def _rule_at_run_time(self, margins: Margins, count: int, local: Any) -> Rule:
        labels = self._join("batch", "channel", margins.labels)
        return Rule([labels] * count, [labels], local=local, lengths=margins.lengths)

    def _gradient_rule(self, dx: Spec, takes_x: bool) -> Rule:
        """For the gradient from `x`, the result and its gradient; or from that and a shape."""
        if margins := Margins.of(self, dx, self.ksize):

            def run(shard: Shard) -> Part:
                if takes_x:
                    return margins.backward(shard, [0], [1, 2])
                return margins.backward(shard, [], [0], (1, shard.part_shape(shard.inputs[1])))

            return self._rule_at_run_time(margins, 3 if takes_x else 1, run)
        halos = Halos(self, dx, self.ksize, backward=True)
        x, y = (
            self._join("batch", "channel", own) for own in (halos.of_places(), halos.of_steps())
        )

        def local(shard: Shard) -> Part:
            given, dims = [*shard.inputs], halos.reached_shape(shard)
            if has_nothing(shard, given[-1 if takes_x else 0]) or (0 in dims and None not in dims):
                return zeros_part(shard, dx.dtype)
            if not takes_x:
                given[1] = (
                    shard.shape_vector(given[1]) if None in dims else shard.constant(dims, "int64")
                )
            return halos.trimmed(shard, shard.emit(halos.local(self, shard), *given), dx.dtype)

        made = self._join("batch", "channel", halos.labels)
        whole = halos.labels if dx.size is None else ()
        return Rule([x, y, y] if takes_x else [y], [made], local=local, whole=whole)


@register_op("MaxPool")
class MaxPool(Pooling):
    def infer(self, x: Spec) -> Spec:
        return Spec(check_kind(NUMBER, x.dtype), self._pooled(x.shape))

    def kernel(self, xp: ArrayModule, x: Array) -> Array:
        lowest = np.iinfo(x.dtype).min if x.dtype.kind in "iu" else -np.inf
        return self._reduce(xp, x, xp.maximum, lowest)

    def gradient(self, node: Operation, dy: Tensor) -> Gradients:
        return [emit(MaxPoolGrad(*self._fields()), node.inputs[0], node.outputs[0], dy)]


@register_op("MaxPoolGrad")
class MaxPoolGrad(Pooling):
    def infer(self, x: Spec, y: Spec, dy: Spec) -> Spec:
        return Spec(dy.dtype, x.shape)

    def kernel(self, xp: ArrayModule, x: Array, y: Array, dy: Array) -> Array:
        dx = xp.zeros(x.shape, accumulator(dy.dtype, min(math.prod(self.ksize), y.size)))
        for steps, places, won in self._winners(xp, x, y):
            part = dx[places]
            part += dy[steps] * won
        return narrowed(dx, dy.dtype)

    def gradient(self, node: Operation, dz: Tensor) -> Gradients:
        return [None, None, emit(MaxPoolPick(*self._fields()), *node.inputs[:2], dz)]

    def sharding_rule(self, inputs: Specs, outputs: Specs) -> Rule | None:
        return self._gradient_rule(outputs[0], takes_x=True)


@register_op("MaxPoolGradGrad")
class MaxPoolPick(Pooling):
    """Takes from `values`, which has the shape of `x`, where each window of `x` has its maximum."""

    def infer(self, x: Spec, y: Spec, values: Spec) -> Spec:
        return Spec(values.dtype, y.shape)

    def kernel(self, xp: ArrayModule, x: Array, y: Array, values: Array) -> Array:
        picked = xp.zeros(y.shape, values.dtype)
        for steps, places, won in self._winners(xp, x, y):
            picked[steps] = xp.where(won, values[places], picked[steps])
        return picked


@register_op("_MaxPoolIndices")
class MaxPoolIndices(MaxPoolPick):
    def infer(self, x: Spec, y: Spec, values: Spec | None = None) -> Spec:
        return Spec(dtypes.int64, y.shape)

    def kernel(self, xp: ArrayModule, x: Array, y: Array, values: Array = None) -> Array:
        return super().kernel(xp, x, y, xp.arange(x.size, dtype=np.int64).reshape(x.shape))

    def sharding_rule(self, inputs: Specs, outputs: Specs) -> Rule | None:
        return None  # The indices count the elements of the whole input.


@op_base
class Averaging(Pooling):
    count_include_pad: bool

    def _counts(self, xp: ArrayModule, x: Ints, dtype: Any) -> Array:
        """How many elements each window averages, in a shape that broadcasts against the result."""
        counts = np.ones((), dtype)
        for axis in self._axes_of(x):
            if self.count_include_pad:
                axis = axis._replace(length=axis.before + axis.length + axis.after, before=0)
            along = np.zeros(axis.steps, dtype)
            for index in range(axis.window):
                along[axis.tap(index)[0]] += 1
            counts = np.multiply.outer(counts, np.maximum(along, 1))
        return xp.asarray(counts.reshape(self._join(1, 1, counts.shape)))


@register_op("AvgPool")
class AvgPool(Averaging):
    def infer(self, x: Spec) -> Spec:
        return Spec(check_kind(FLOAT, x.dtype), self._pooled(x.shape))

    def kernel(self, xp: ArrayModule, x: Array) -> Array:
        total = self._reduce(xp, widened(x, max(self.ksize)), xp.add, 0)
        total /= self._counts(xp, x.shape, total.dtype)
        return total.astype(x.dtype, copy=False)

    def gradient(self, node: Operation, dy: Tensor) -> Gradients:
        op = AvgPoolGrad(*self._fields(), self.count_include_pad)  # type: ignore[call-arg]
        return [emit(op, dy, shapes.shape(node.inputs[0]))]


@register_op("AvgPoolGrad")
class AvgPoolGrad(Averaging, Embed):
    host_inputs = (1,)

    def kernel(self, xp: ArrayModule, dy: Array, shape: Array) -> Array:
        dims, share = read_ints(None, shape, "shape"), widened(dy, max(self.ksize))
        share = share / self._counts(xp, dims, share.dtype)
        for place, axis in reversed(list(self._along(dims))):
            spread = xp.zeros((*share.shape[:place], *dims[place:]), share.dtype)
            for steps, places in map(axis.tap, range(axis.window)):
                part = spread[(*(_ALL,) * place, places)]
                part += share[(*(_ALL,) * place, steps)]
            share = spread
        return share.astype(dy.dtype, copy=False)

    def gradient(self, node: Operation, dz: Tensor) -> Gradients:
        op = AvgPool(*self._fields(), self.count_include_pad)  # type: ignore[call-arg]
        return [emit(op, dz), None]

    def sharding_rule(self, inputs: Specs, outputs: Specs) -> Rule | None:
        return self._gradient_rule(outputs[0], takes_x=False)


def pool_max(
    x: Any,
    window: Sequence[int],
    strides: Sequence[int] | None = None,
    dilations: Sequence[int] | None = None,
    padding: Any = "VALID",
    ceil_mode: bool = False,
    channels_last: bool = False,
    name: str | None = None,
) -> Tensor:
    """The largest element of each window. See `Windowed` and `Pooling` for the arguments."""
    fields = geometry(len(window), strides, dilations, padding, channels_last)
    op = MaxPool(*fields, positive_ints(window, len(window), "ksize"), bool(ceil_mode))
    return apply(op, name, input=x)


def pool_max_indices(pooled: Tensor, name: str | None = None) -> Tensor:
    """For a result of `pool_max`: where each first maximum is in the flattened input, as int64."""
    op = pooled.op._op
    assert isinstance(op, MaxPool)
    return emit(MaxPoolIndices(*op._fields()), pooled.op.inputs[0], pooled, name=name or "argmax")


def pool_average(
    x: Any,
    window: Sequence[int],
    strides: Sequence[int] | None = None,
    dilations: Sequence[int] | None = None,
    padding: Any = "VALID",
    ceil_mode: bool = False,
    count_include_pad: bool = False,
    channels_last: bool = False,
    name: str | None = None,
) -> Tensor:
    """The mean of each window. Padding counts, as zeros, only with `count_include_pad`."""
    fields = geometry(len(window), strides, dilations, padding, channels_last)
    ksize = positive_ints(window, len(window), "ksize")
    return apply(AvgPool(*fields, ksize, bool(ceil_mode), bool(count_include_pad)), name, value=x)
