"""Keeping only the nodes that a step needs."""

import functools
import itertools
from collections.abc import Iterator, Mapping, Sequence

from graphspan import errors
from graphspan.graph.node import Node, Ref
from graphspan.graph.walks import upstream
from graphspan.master.passes.pipelines import embed_pipeline
from graphspan.ops.base.core import NoOp, Placeholder
from graphspan.ops.control.control_flow import RESULTS, LoopCond, NextIteration
from graphspan.ops.distributed.sharded import ShardOp
from graphspan.ops.io.iterators import StartPipeline
from graphspan.protocol.messages import node_error
from graphspan.protocol.partition import Feed, Fetch
from graphspan.protocol.settings import Signature


def new_node_ids() -> Iterator[int]:
    """Ids for the nodes that planning adds. Negative, so that they never meet the user's."""
    return itertools.count(-1, -1)


def prune(graph: Sequence[Node], signature: Signature, new_ids: Iterator[int]) -> list[Node]:
    """Return the needed nodes in order, between a Feed for each used feed and the Fetch nodes.

    A node that starts an input pipeline gets that as its body. Raises InvalidArgumentError if a
    needed placeholder is not fed.
    """
    select = functools.partial(_select, graph)
    return [
        embed_pipeline(graph, node, select) if isinstance(node.op, StartPipeline) else node
        for node in select(*signature, new_ids)
    ]


def _select(
    graph: Sequence[Node],
    fed: tuple[Ref, ...],
    fetched: tuple[Ref, ...],
    targets: tuple[int, ...],
    new_ids: Iterator[int],
) -> list[Node]:
    feeds = {
        ref: Node(
            next(new_ids),
            f"_feed_{index}",
            Feed(index),
            outputs=(graph[ref[0]].outputs[ref[1]],),
            part_of=None if ref[1] else ref[0],
        )
        for index, ref in enumerate(fed)
    }
    # A fed annotation stays, and lays out its feed.
    annotated = {ref: feeds.pop(ref) for ref in fed if isinstance(graph[ref[0]].op, ShardOp)}
    satisfied = {source for source, _ in feeds if isinstance(graph[source].op, Placeholder)}
    partners = _loop_partners(graph)
    used_feeds: dict[Ref, Node] = {}
    kept: dict[int, Node] = {}
    pending = [ref[0] for ref in fetched if ref not in feeds] + _real_targets(graph, targets)
    while pending:
        node = graph[pending.pop()]
        if node.id in kept or node.id in satisfied:
            continue
        if isinstance(node.op, Placeholder):
            raise _missing_feed(node)
        if annotated and (feed := annotated.get((node.id, 0))):
            used_feeds[node.id, 0] = feed
            node = node._replace(inputs=((feed.id, 0),), controls=())
        for index, ref in enumerate(node.inputs):
            if ref in feeds and index >= node.op.variable_inputs:
                node = _with_inputs_fed(node, feeds, used_feeds)
                break
        pending += [source for source, _ in node.inputs if source >= 0]
        if node.controls:
            node = node._replace(controls=tuple([c for c in node.controls if c not in satisfied]))
            pending += node.controls
        if node.region is not None:
            pending.append(node.region[0])
        if isinstance(node.op, RESULTS):
            pending.append(node.op.owner)
        if node.id in partners:
            pending.append(partners[node.id])
        kept[node.id] = node
    fetches = []
    for index, ref in enumerate(fetched):
        if ref in feeds:
            ref = used_feeds.setdefault(ref, feeds[ref]).id, 0
        fetches.append(Node(next(new_ids), f"_fetch_{index}", Fetch(index), (ref,)))
    return [*used_feeds.values(), *[kept[node_id] for node_id in sorted(kept)], *fetches]


def _with_inputs_fed(node: Node, feeds: Mapping[Ref, Node], used: dict[Ref, Node]) -> Node:
    """An op that takes a variable itself keeps it, even if the variable's value is fed."""
    held = node.op.variable_inputs
    values = [
        (used.setdefault(ref, feeds[ref]).id, 0) if ref in feeds else ref
        for ref in node.inputs[held:]
    ]
    return node._replace(inputs=(*node.inputs[:held], *values))


def _loop_partners(graph: Sequence[Node]) -> dict[int, int]:
    """The later node that each loop needs (its predicate), and each loop variable (its update)."""
    partners = {}
    for node in graph:
        if node.region is not None:
            if isinstance(node.op, LoopCond):
                partners[node.region[0]] = node.id
            elif isinstance(node.op, NextIteration):
                partners[node.op.variable] = node.id
    return partners


def _real_targets(graph: Sequence[Node], targets: Sequence[int]) -> list[int]:
    """Replace each group by its members: the master waits for them itself, at no extra message."""

    def members(node_id: int) -> Sequence[int]:
        return graph[node_id].controls if isinstance(graph[node_id].op, NoOp) else ()

    return [node_id for node_id in upstream(targets, members) if not members(node_id)]


def _missing_feed(node: Node) -> errors.OpError:
    return node_error(
        errors.InvalidArgumentError,
        node.id,
        f"You must feed a value for placeholder tensor {node.name!r}, which this step needs.",
        remedy=f"add a {node.outputs[0]} value for it to feed_dict.",
    )
