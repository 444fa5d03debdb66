"""Meshes of this process's CPU devices, and generated ways to lay a tensor out on one."""

import math

import numpy as np

import graphspan as gs

DEVICES = 6
# The ops with a GPU kernel that only the sharding pass makes.
PASS_OPS = {
    *("gs.AllReduce", "gs.ReduceScatter", "gs.AllGather", "gs.AllToAll", "gs.HaloExchange"),
    "gs.Assemble",
    *("_Piece", "_PartShape", "_JoinedShape", "_Bundle", "_Unbundle"),
    *("_OnlyRow", "_Align", "_SetAside", "_SumIntoRow", "_Overlaps", "_BroadcastRanges"),
    *("_RollRanges", "_SliceRanges", "_SliceEnd", "_EmbedRanges", "_EmbedBounds"),
    *("_MarginRanges", "_InsideMargins", "_ReachRanges", "_ReachPadding"),
    *("_PaddedRanges", "_OwnPadding", "_ConcatRanges", "_CutEnds"),
    *("_EvenSpan", "_NotEmpty", "_RowBounds", "_Edges"),
    *("_ReshapedShape", "_ReshapeRanges", "_ReshapeRows", "_PickClasses"),
    *("_OwnIndices", "_ZeroOthers", "_OwnRows", "_AssignToPart", "_RoundToBfloat16"),
}
SHAPES = [(2,), (3,), (5,), (2, 2), (2, 3), (3, 2)]


def mesh_of(**axes):
    return gs.Mesh(axes, [f"/cpu:{index}" for index in range(math.prod(axes.values()))])


def session(**options):
    return gs.Session(config=gs.ConfigProto(device_count={"CPU": DEVICES, "GPU": 0}, **options))


def split(tensor, sharding):
    """Unlike a bare `shard` of a feed, the result has nothing but its parts to come from."""
    return gs.identity(gs.shard(tensor, sharding))


def kinds(plan):
    return {collective.kind for collective in plan.collectives}


class Scatterer:
    """Draws a mesh, and then a layout for each tensor that it is given."""

    def __init__(self, *seed):
        self._rng = rng = np.random.default_rng(seed)
        self.mesh = mesh_of(**dict(zip("ab", SHAPES[rng.integers(len(SHAPES))], strict=False)))
        self.log = [self.mesh.axes]

    def sharding(self, rank):
        """Mostly with every axis of the mesh in use."""
        names = [name for name in self.mesh.axes if self._rng.random() < 0.9]
        places = [*names, *[None] * max(rank - len(names), 0)]
        return self.mesh.split(*[places[i] for i in self._rng.permutation(len(places))[:rank]])

    def result(self, tensor):
        """For an output, which is sometimes asked for in a layout."""
        if (
            not isinstance(tensor, gs.Tensor)
            or tensor.shape.rank is None
            or self._rng.random() < 0.5
        ):
            return tensor
        self.log.append(("result", sharding := self.sharding(tensor.shape.rank)))
        return gs.shard(tensor, sharding)

    def __call__(self, tensor, shape):
        """The same value: whole, split evenly or not, at an unknown length, or as a sum."""
        how = self._rng.choice(
            ["whole", "even", "uneven", "unknown", "sum"], p=[0.15, 0.4, 0.2, 0.1, 0.15]
        )
        sharding = self.sharding(len(shape))
        self.log.append((str(how), sharding))
        if how == "whole" or not shape:
            return tensor
        if how == "sum" and tensor.dtype.is_floating:
            terms = gs.stack([gs.zeros_like(tensor), tensor])
            return gs.reduce_sum(split(terms, self.sharding(len(shape) + 1)), 0)
        axis = len(sharding.axes) - 1
        if how == "uneven" and axis >= 0:
            twice = split(gs.concat([tensor, tensor], axis), sharding)
            parts = [slice(shape[axis]), slice(shape[axis], None)]
            return twice[(*[slice(None)] * axis, parts[self._rng.integers(2)])]
        if how == "unknown" and axis >= 0:
            mask = gs.random_uniform([shape[axis]]) < 2
            return split(gs.boolean_mask(tensor, mask, axis=axis), sharding)
        return split(tensor, sharding)
