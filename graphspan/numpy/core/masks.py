"""Masks, whose results have a length that only the data decides."""

import functools
import itertools

import numpy as np

from graphspan.graph.tensor import Tensor
from graphspan.graph.types import dtypes
from graphspan.numpy.core.array import Array
from graphspan.numpy.core.operands import apply, block_bounds, cast, iota
from graphspan.numpy.core.reshaping import reshape
from graphspan.numpy.deferred.recording import evaluate, untraced
from graphspan.numpy.deferred.traces import using
from graphspan.numpy.deferred.values import Dims
from graphspan.ops.base.core import Pack, emit
from graphspan.ops.numpy.masks import TakeMasked
from graphspan.ops.numpy.ufuncs import UfuncReduce
from graphspan.session.steps.stored import Stored
from graphspan.sharding.boxes import dense_strides


def counted(mask: Array, beside: Array, axis: int) -> tuple[Dims, Dims]:
    """The `bounds` and `counts` of a mask over `beside`, from this axis on. See `ByMask`.

    A mask of integers counts each element so many times.
    """
    value = evaluate(untraced(mask._read()))
    is_split = type(value.data) is Stored and bool(value.data.place.cuts)
    own_bounds = None if is_split else block_bounds(beside, axis)
    with using(None):
        known = Array._of(value)
        bounds = own_bounds or block_bounds(known, 0)
        facts = value.facts = value.facts or {}
        if bounds not in facts:
            if value.is_on_client:
                sums = [value.data[a:b].sum() for a, b in itertools.pairwise(bounds)]
            else:
                sums = apply(functools.partial(_count_blocks, bounds), known)._fetch().tolist()
            facts[bounds] = tuple(itertools.accumulate(map(int, sums), initial=0))
    return bounds, facts[bounds]


def _count_blocks(bounds: Dims, mask: Tensor) -> Tensor:
    count = UfuncReduce("add", dtypes.int64, tuple(range(len(mask.shape))), False)
    return emit(Pack(0), *[emit(count, mask[a:b]) for a, b in itertools.pairwise(bounds)])


def take_masked(array: Array, mask: Array, axis: int) -> Array:
    """`array[mask]`, where the mask's axes are the array's from `axis` on."""
    mask = mask.copy()  # A view is then read once.
    return apply(TakeMasked(axis, *counted(mask, array, axis)), array, mask)


def nonzero(array: Array) -> tuple[Array, ...]:
    """`np.nonzero`."""
    if not array.ndim:
        raise ValueError("Calling nonzero on 0d arrays is not allowed. Use np.atleast_1d instead.")
    shape = array.shape
    flat = take_masked(reshape(iota(0, array.size), shape), cast(array, np.dtype(bool)), 0)
    if len(shape) == 1:
        return (flat,)
    steps = [step or 1 for step in dense_strides(shape)]
    return tuple(flat // step % (length or 1) for step, length in zip(steps, shape, strict=True))
