"""The geometry that convolution and pooling share: a window that slides over spatial axes."""

import itertools
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from graphspan.graph.op import Array, ArrayModule, Op, op_base
from graphspan.graph.types.spec import Shape
from graphspan.ops.base.arguments import Ints, Pads
from graphspan.ops.base.rules import check_rank

Slices = tuple[slice, ...]
Dims = tuple[int | None, ...]


class Axis(NamedTuple):
    """How the window moves along one spatial axis of known length."""

    length: int
    window: int
    stride: int
    dilation: int
    before: int
    after: int
    steps: int

    @property
    def span(self) -> int:
        """From the window's first element to its last, inclusive."""
        return span_of(self.window, self.dilation)

    def reach(self, start: int, stop: int) -> tuple[int, int]:
        """The places that these steps cover, of which those in the padding lie outside the axis."""
        if start >= stop:
            return 0, 0
        return start * self.stride - self.before, (stop - 1) * self.stride - self.before + self.span

    def tap(self, index: int) -> tuple[slice, slice]:
        """The steps at which element `index` of the window is on the input, and where it is."""
        offset = index * self.dilation - self.before
        first = max(0, -(offset // self.stride))
        stop = min(self.steps, (self.length - 1 - offset) // self.stride + 1)
        if stop <= first:
            return slice(0, 0), slice(0, 0)
        start = offset + first * self.stride
        return slice(first, stop), slice(start, offset + (stop - 1) * self.stride + 1, self.stride)


def span_of(window: int, dilation: int) -> int:
    """How many places a window covers."""
    return (window - 1) * dilation + 1


def taps(axes: Sequence[Axis]) -> Iterator[tuple[Slices, Slices]]:
    """`Axis.tap` over all spatial axes, for each element of the window in row-major order."""
    for pairs in itertools.product(*([axis.tap(i) for i in range(axis.window)] for axis in axes)):
        yield tuple(pair[0] for pair in pairs), tuple(pair[1] for pair in pairs)


@op_base
class Windowed(Op):
    """An op over `[batch, channels, *spatial]`, or with `channels_last`, channels at the end.

    `padding` is a (before, after) pair for each spatial axis, or "SAME" or "SAME_LOWER": enough for
    one step to each stride of the input, with an odd element after it or before it.
    """

    strides: Ints
    dilations: Ints
    padding: str | Pads
    channels_last: bool

    def _axis(self, index: int, length: int, window: int, ceil_mode: bool = False) -> Axis:
        stride, dilation = self.strides[index], self.dilations[index]
        if window < 1:
            raise ValueError(f"the window is empty along spatial axis {index}")
        span = span_of(window, dilation)
        if isinstance(self.padding, str):
            steps = -(-length // stride)
            total = max(0, (steps - 1) * stride + span - length)
            before = total // 2 if self.padding == "SAME" else total - total // 2
            return Axis(length, window, stride, dilation, before, total - before, steps)
        before, after = self.padding[index]
        room = before + length + after - span
        steps = (-(-room // stride) if ceil_mode else room // stride) + 1
        if ceil_mode and (steps - 1) * stride >= before + length:
            steps -= 1
        if steps < 1 and length:
            raise ValueError(
                f"a window that spans {span} does not fit spatial axis {index}, of length "
                f"{before + length + after} with its padding; pad more, or use a smaller window"
            )
        return Axis(length, window, stride, dilation, before, after, max(steps, 0))

    def _axes(self, lengths: Ints, window: Ints, ceil_mode: bool = False) -> list[Axis]:
        pairs = enumerate(zip(lengths, window, strict=True))
        return [self._axis(index, length, size, ceil_mode) for index, (length, size) in pairs]

    def _steps(self, lengths: Dims, window: Dims, ceil_mode: bool = False) -> Dims:
        """The spatial shape of the result, as far as it is known."""
        return tuple(
            None if length is None or size is None else self._axis(i, length, size, ceil_mode).steps
            for i, (length, size) in enumerate(zip(lengths, window, strict=True))
        )

    def _split(self, shape: Shape, what: str = "the input") -> tuple[Any, Any, tuple[Any, ...]]:
        """The batch size, the number of channels and the spatial shape."""
        rank = len(self.strides) + 2
        check_rank(shape, rank, what)
        dims = shape or (None,) * rank
        if self.channels_last:
            return dims[0], dims[-1], dims[1:-1]
        return dims[0], dims[1], dims[2:]

    def _join(self, batch: Any, channels: Any, spatial: Sequence[Any]) -> tuple[Any, ...]:
        """The inverse of `_split`. It also lays out an index."""
        return (batch, *spatial, channels) if self.channels_last else (batch, channels, *spatial)

    def _geometry(self) -> tuple[Ints, Ints, str | Pads, bool]:
        return self.strides, self.dilations, self.padding, self.channels_last


def geometry(
    rank: int, strides: Any, dilations: Any, padding: Any, channels_last: bool
) -> tuple[Ints, Ints, str | Pads, bool]:
    """The checked fields of `Windowed` for `rank` spatial axes. None stands for all ones."""
    if rank < 1:
        raise ValueError("the input needs at least one spatial axis besides batch and channels")
    if isinstance(padding, str):
        if padding not in ("VALID", "SAME", "SAME_LOWER"):
            raise ValueError(f"padding must be 'SAME', 'VALID' or a list of pairs; got {padding!r}")
        pads: str | Pads = ((0, 0),) * rank if padding == "VALID" else padding
    else:
        pads = tuple((int(before), int(after)) for before, after in padding)
        if len(pads) != rank or min(map(min, pads)) < 0:
            raise ValueError(f"padding must be {rank} pairs, none negative; got {padding!r}")
    steps = positive_ints(strides, rank, "strides")
    return steps, positive_ints(dilations, rank, "dilations"), pads, bool(channels_last)


def positive_ints(values: Any, rank: int, what: str) -> Ints:
    """One positive integer for each spatial axis. None stands for all ones."""
    ints = (1,) * rank if values is None else tuple(map(int, values))
    if len(ints) != rank or min(ints) < 1:
        raise ValueError(f"{what} must be {rank} positive integers; got {list(ints)}")
    return ints


def zero_padded(xp: ArrayModule, x: Array, pads: Sequence[tuple[int, int]]) -> Array:
    """A C-contiguous array of `x` with zeros around it; `x` itself if that is one."""
    if not any(map(any, pads)):
        return xp.ascontiguousarray(x)
    sides = list(zip(x.shape, pads, strict=True))
    padded = xp.zeros([before + length + after for length, (before, after) in sides], x.dtype)
    padded[tuple(slice(before, before + length) for length, (before, _) in sides)] = x
    return padded
