"""What the sharding pass adds to merge the parts of a split axis, once each of them is sorted.

Equal keys go by their part and then their place in it, so each rank of the whole cuts each part at
one place. Regular samples of all parts narrow that place down to a window, and the windows give it
exactly. Samples and windows grow as the square root of the axis's length. Each element then moves
once, to the device that has its rank. A *lane* is one place along the other axes, and is cut by
itself.
"""

import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from graphspan.graph.op import Array, ArrayModule, Op, op_base, register_op
from graphspan.graph.types import dtypes
from graphspan.graph.types.spec import Spec
from graphspan.ops.base.arguments import Ints
from graphspan.sharding.rules import Part, Shard

# A sort that finds runs merges up to this many sooner than a vectorised one sorts them afresh.
_MAX_MERGED_RUNS = 4


def one_or_all(results: Sequence[Any]) -> Any:
    """Outputs as `infer` and `kernel` return them."""
    return results[0] if len(results) == 1 else list(results)


def _shares(runs: Array, widths: Sequence[int], counts: Array) -> Array:
    """By lane, count and run: how many of the lane's `count` smallest elements are in that run."""
    order = np.argsort(runs, kind="stable")
    ranks = np.empty_like(order)
    np.put_along_axis(ranks, order, np.arange(order.shape[1]), 1)
    spans = itertools.pairwise(itertools.accumulate(widths, initial=0))
    return np.stack([(ranks[:, None, a:b] < counts[..., None]).sum(2) for a, b in spans], 2)


@op_base
class OnRuns(Op):
    """Runs on device `index`, of those whose parts have these `lengths` along the axis."""

    axis: int
    lengths: Ints
    index: int
    lanes: int

    cpu_only = True

    @property
    def _stride(self) -> int:
        return math.isqrt(sum(self.lengths)) // len(self.lengths) or 1

    @property
    def _widths(self) -> list[int]:
        """The length of a window into each part."""
        return [min(n, (len(self.lengths) + 1) * self._stride) for n in self.lengths]

    def _by_lane(self, x: Array) -> Array:
        return np.moveaxis(x, self.axis, -1).reshape(self.lanes, x.shape[self.axis])

    def _bounds(self, cuts: Array) -> Array:
        """The cuts, with the start and the end of each part."""
        ends = np.broadcast_to(self.lengths, (self.lanes, 1, len(self.lengths)))
        return np.concatenate([np.zeros_like(ends), cuts, ends], 1)


@register_op("_RunSamples")
class RunSamples(OnRuns):
    """The last element of each whole stride."""

    def infer(self, run: Spec) -> Spec:
        return Spec(run.dtype, (self.lanes, self.lengths[self.index] // self._stride))

    def kernel(self, xp: ArrayModule, run: Array) -> Array:
        return self._by_lane(run)[:, self._stride - 1 :: self._stride].copy()


@register_op("_WindowStarts")
class WindowStarts(OnRuns):
    """By lane, cut and part: where the window that holds the cut begins."""

    def infer(self, samples: Spec) -> Spec:
        return Spec(dtypes.int64, (self.lanes, len(self.lengths) - 1, len(self.lengths)))

    def kernel(self, xp: ArrayModule, samples: Array) -> Array:
        stride, lengths = self._stride, np.array(self.lengths)
        # Less than a stride of each part lies between a sample and that part's last one before it.
        certain = np.maximum(lengths.cumsum()[:-1] - len(lengths) * (stride - 1), 0) // stride
        before = _shares(samples, (lengths // stride).tolist(), certain[None]) * stride
        return np.minimum(before, lengths - self._widths)


@register_op("_RunWindows")
class RunWindows(OnRuns):
    """The part's window for each cut."""

    def infer(self, run: Spec, starts: Spec) -> Any:
        window = Spec(run.dtype, (self.lanes, self._widths[self.index]))
        return one_or_all([window] * (len(self.lengths) - 1))

    def kernel(self, xp: ArrayModule, run: Array, starts: Array) -> Any:
        rows, steps = self._by_lane(run), np.arange(self._widths[self.index])
        own = starts[:, :, self.index].T
        return one_or_all([np.take_along_axis(rows, at[:, None] + steps, 1) for at in own])


@register_op("_RunCuts")
class RunCuts(OnRuns):
    """By lane and part: how many elements go to the devices before this one."""

    def infer(self, windows: Spec, starts: Spec) -> Spec:
        return Spec(dtypes.int64, (self.lanes, 1, len(self.lengths)))

    def kernel(self, xp: ArrayModule, windows: Array, starts: Array) -> Array:
        own = starts[:, self.index - 1, None]
        return own + _shares(windows, self._widths, sum(self.lengths[: self.index]) - own.sum(2))


@register_op("_RunPieces")
class RunPieces(OnRuns):
    """What each device gets of this part, one lane after another."""

    prepares_transfer = True

    def infer(self, run: Spec, cuts: Spec) -> list[Spec]:
        return [Spec(run.dtype, (None,))] * len(self.lengths)

    def kernel(self, xp: ArrayModule, run: Array, cuts: Array) -> list[Array]:
        rows, bounds = self._by_lane(run), self._bounds(cuts)[:, :, self.index].tolist()
        by_lane = [np.split(row, own[1:-1]) for row, own in zip(rows, bounds, strict=True)]
        if len(by_lane) == 1:
            return by_lane[0]
        return [np.concatenate(pieces) for pieces in zip(*by_lane, strict=True)]


@register_op("_MergeRuns")
class MergeRuns(OnRuns):
    """After the cuts come all devices' pieces of the keys, and then of each tensor that follows."""

    shape: Ints
    is_stable: bool

    collective_kind = "all-to-all"

    def infer(self, cuts: Spec, *pieces: Spec) -> Any:
        return one_or_all([Spec(x.dtype, self.shape) for x in pieces[:: len(self.lengths)]])

    def kernel(self, xp: ArrayModule, cuts: Array, *pieces: Array) -> Any:
        count = len(self.lengths)
        sizes = np.diff(self._bounds(cuts), axis=1)[:, self.index]
        joined = [
            self._joined(pieces[at : at + count], sizes) for at in range(0, len(pieces), count)
        ]
        if len(joined) > 1:
            order = np.argsort(joined[0], kind="stable")
            joined = [np.take_along_axis(rows, order, 1) for rows in joined]
        else:
            joined[0].sort(stable=self.is_stable or count <= _MAX_MERGED_RUNS)
        shape = *self.shape[: self.axis], *self.shape[self.axis + 1 :], self.shape[self.axis]
        return one_or_all([np.moveaxis(rows.reshape(shape), -1, self.axis) for rows in joined])

    def _joined(self, pieces: Sequence[Array], sizes: Array) -> Array:
        rows = np.empty((self.lanes, self.shape[self.axis]), pieces[0].dtype)
        ends = sizes.cumsum(0)
        for row, starts, stops in zip(rows, (ends - sizes).tolist(), ends.tolist(), strict=True):
            np.concatenate([x[a:b] for x, a, b in zip(pieces, starts, stops, strict=True)], out=row)
        return rows


def merged(
    peers: Sequence[Shard], runs: Sequence[Sequence[Part]], axis: int, is_stable: bool
) -> list[Sequence[Part]]:
    """Each peer's results, given each one's sorted keys and the tensors that follow them."""
    lengths = tuple(peer.shape()[axis] for peer in peers)
    lanes = math.prod(n for at, n in enumerate(peers[0].shape()) if at != axis)

    def on(index: int, op: type[OnRuns], *inputs: Part) -> Sequence[Part]:
        return peers[index].emit_all(op(axis, lengths, index, lanes), *inputs)

    def gathered(index: int, parts: Sequence[Part]) -> Part:
        return peers[index].all_gather(parts, 1)

    each = range(len(peers))
    samples = [on(i, RunSamples, runs[i][0])[0] for i in each]
    starts = [on(i, WindowStarts, gathered(i, samples))[0] for i in each]
    windows = [on(i, RunWindows, runs[i][0], starts[i]) for i in each]
    found = [
        on(i, RunCuts, gathered(i, [w[i - 1] for w in windows]), starts[i])[0] for i in each[1:]
    ]
    cuts = [gathered(i, found) for i in each]
    pieces = [[on(i, RunPieces, runs[i][at], cuts[i]) for i in each] for at in range(len(runs[0]))]
    return [
        peer.emit_all(
            MergeRuns(axis, lengths, i, lanes, peer.shape(), is_stable),
            cuts[i],
            *[sent[i] for tensor in pieces for sent in tensor],
        )
        for i, peer in enumerate(peers)
    ]
