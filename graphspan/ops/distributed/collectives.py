"""`all_reduce`: the collectives of `exchange`, for tensors that the user has placed."""

import functools
from collections.abc import Sequence
from typing import Any

from graphspan.graph.defaults import (
    colocate_with,
    control_dependencies,
    exact_transfers,
    name_scope,
)
from graphspan.graph.indexed_slices import IndexedSlices
from graphspan.graph.op import Op
from graphspan.graph.tensor import Tensor
from graphspan.graph.types import dtypes
from graphspan.graph.types.spec import Spec, merge_shapes
from graphspan.ops.array.casting import cast
from graphspan.ops.array.matching import same_shape
from graphspan.ops.base.core import add_node, convert_to_tensor, emit, identity
from graphspan.ops.base.rules import COMPLEX, NUMBER, common_dtype
from graphspan.ops.control.checks import assert_equal
from graphspan.ops.distributed.exchange import AllGather, reduce_among, travels_whole


def all_reduce(tensors: Sequence[Any], name: str | None = None) -> list[Any]:
    """Return the sum of `tensors` once for each of them, on that one's device.

    Each of the n devices sums one n-th of the elements and hands that to the others, so it sends
    2(n-1)/n of a tensor, which is the least possible. Tensors of up to 4 KiB are sent whole, in
    one round instead of two. If the devices are on several hosts, those of each host add up their
    tensors first, unless they are float16, whose sum is rounded only once.
    All results have the same bits; so they never travel as bfloat16.
    If all are `IndexedSlices`, only their rows travel, and each result is one with all those rows.
    Tensors of different shapes raise ValueError, or fail the step if only that shows it.
    """
    if not isinstance(tensors, list | tuple) or not tensors:
        raise ValueError(f"all_reduce needs a list with a tensor for each device; got {tensors!r}")
    with name_scope(name, "all_reduce", tensors), exact_transfers():
        if all(isinstance(tensor, IndexedSlices) for tensor in tensors):
            return _all_rows(tensors)
        return _sums([convert_to_tensor(tensor) for tensor in tensors])


def _sums(inputs: Sequence[Tensor]) -> list[Tensor]:
    dtype = common_dtype(NUMBER + COMPLEX, *(x.spec for x in inputs))
    spec = Spec(dtype, functools.reduce(merge_shapes, [x.spec.shape for x in inputs]))

    def beside(index: int, op: Op, given: Sequence[Tensor]) -> Sequence[Tensor]:
        with colocate_with(inputs[index], ignore_existing=True):
            return add_node(op, given, op.type.removeprefix("gs.")).outputs

    if travels_whole(len(inputs), spec):
        terms = [_exact(x) for x in inputs]
    else:
        # Pieces have lost their shape. Every result needs the first input's, so one check does.
        with colocate_with(inputs[0], ignore_existing=True):
            terms = [same_shape("the inputs", *inputs), *inputs[1:]]
    return terms if len(terms) == 1 else reduce_among(terms, spec, "add", None, beside)


def _all_rows(terms: Sequence[IndexedSlices]) -> list[IndexedSlices]:
    common_dtype(NUMBER + COMPLEX, *(term.values.spec for term in terms))
    functools.reduce(lambda a, b: a.merge_with(b), [term.shape for term in terms])
    wide = any(term.indices.dtype is not dtypes.int32 for term in terms)
    index_dtype = dtypes.int64 if wide else dtypes.int32
    values, indices = list[Tensor](), list[Tensor]()
    for term in terms:
        with colocate_with(term.values, ignore_existing=True):
            indices.append(cast(term.indices, index_dtype))
            # Every result needs the first term's rows, so one check does.
            with control_dependencies([] if values else _checks_of_dense_shapes(terms)):
                values.append(_exact(term.values))
    results, gather = [], AllGather(((0, len(terms)),))
    for term in terms:
        with colocate_with(term.values, ignore_existing=True):
            rows, picks = (emit(gather, *own, name="AllGather") for own in (values, indices))
        results.append(IndexedSlices(rows, picks, term.dense_shape))
    return results


def _checks_of_dense_shapes(terms: Sequence[IndexedSlices]) -> list[Any]:
    given = [term.dense_shape for term in terms if term.dense_shape is not None]
    if all(own.spec.has_value for own in given):
        return []
    first, *others = (cast(own, dtypes.int64) for own in given)
    return [assert_equal(first, own, message="the inputs must have one shape") for own in others]


def _exact(x: Tensor) -> Tensor:
    """The same tensor, made under `exact_transfers`, so that it travels as it is."""
    with colocate_with(x, ignore_existing=True):
        same: Tensor = identity(x)
    return same
