"""Rebuilding a `gs.all_reduce` whose devices share hosts, which only placement shows."""

import functools
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence

from graphspan.graph.node import Node, Ref
from graphspan.graph.op import Op
from graphspan.master.passes.sharding.expansion.builder import Builder, Scope
from graphspan.ops.base.core import Identity
from graphspan.ops.distributed.exchange import (
    FLATTEN,
    AllGather,
    AllReduce,
    ReduceScatter,
    ShareOut,
    reduce_among,
)
from graphspan.ops.distributed.wide_sums import has_narrow_floats
from graphspan.sharding.rules import Part


def group_by_host(
    nodes: list[Node], host_of: Callable[[str], Hashable], new_ids: Iterator[int]
) -> list[Node]:
    """The placed nodes, in which the devices of each host add up their terms first."""
    ends = [node for node in nodes if type(node.op) in (AllReduce, AllGather) and node.id >= 0]
    if not ends:
        return nodes
    by_id, host_of = {node.id: node for node in nodes}, functools.cache(host_of)
    calls = {}
    for node in ends:
        # Each host would round its own sum of narrow floats, which might also overflow.
        terms = () if has_narrow_floats(node.outputs) else _terms(node, by_id)
        if 1 < len({host_of(device) for _, device in terms}) < len(terms):
            calls[node.id] = terms
    if not calls:
        return nodes
    builder, totals = Builder(new_ids, narrows=False), dict[Hashable, list[Part]]()
    for node in nodes:
        if own := calls.get(node.id):
            if own not in totals:
                totals[own] = _reduced(builder, node, own, host_of)
            total = next((t for t in totals[own] if t.device == node.device), totals[own][0])
            node = node._replace(op=Identity(), inputs=(total.ref,))
        builder.keep(node, needed=not isinstance(node.op, ShareOut | ReduceScatter))
    return builder.finish()


def _terms(end: Node, by_id: Mapping[int, Node]) -> tuple[tuple[Ref, str], ...]:
    """Each term and its device, if this is where a device has the sum of an `all_reduce`."""
    if isinstance(end.op, AllReduce):
        terms = tuple((ref, by_id[ref[0]].device) for ref in end.inputs)
        return terms if all(device for _, device in terms) else ()
    sums = [by_id[source] for source, _ in end.inputs]
    shares = [by_id[source] for source, _ in sums[0].inputs]
    if all(type(n.op) is ReduceScatter for n in sums) and all(
        type(n.op) is ShareOut for n in shares
    ):
        return tuple((node.inputs[0], node.device) for node in shares)
    return ()


def _reduced(
    builder: Builder,
    end: Node,
    terms: Sequence[tuple[Ref, str]],
    host_of: Callable[[str], Hashable],
) -> list[Part]:
    builder.scope, [spec] = Scope(end, end.region, end.controls), end.outputs
    parts = [Part(ref, spec, device) for ref, device in terms]
    if isinstance(end.op, AllGather):  # Its result is flat.
        flat = [builder.add(FLATTEN, [part], part.device, [spec]) for part in parts]
        parts = [Part((node.id, 0), spec, node.device) for node in flat]

    def emit(at: int, op: Op, given: Sequence[Part]) -> Sequence[Part]:
        return builder.emit(op, given, parts[at].device)

    return reduce_among(parts, spec, "add", [host_of(part.device) for part in parts], emit)
