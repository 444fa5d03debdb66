"""Copying an input pipeline into the node that starts it.

After this, no pass has to know of pipelines: their stages and functions are in no step's graph.
"""

import dataclasses
import itertools
from collections.abc import Callable, Iterator, Sequence

from graphspan import errors
from graphspan.graph.node import Node, Ref
from graphspan.master.passes.decompose import decompose
from graphspan.master.passes.order import order
from graphspan.master.passes.partition import partition
from graphspan.master.passes.reads import add_reads
from graphspan.ops.io.datasets import FunctionStage, Stage
from graphspan.ops.io.iterators import InputOp, StartPipeline
from graphspan.protocol.codec import encode_pipeline
from graphspan.protocol.pipeline import PIPELINE_DEVICE, Pipeline

# (feeds, fetches, targets, new ids) -> the nodes that those need. See `prune`.
Select = Callable[[tuple[Ref, ...], tuple[Ref, ...], tuple[int, ...], Iterator[int]], list[Node]]


def embed_pipeline(graph: Sequence[Node], start: Node, select: Select) -> Node:
    """Return a `StartPipeline` node with its `body`."""
    op = start.op
    assert isinstance(op, StartPipeline)
    stages = _stages(graph, start, op.dataset)
    new_ids = itertools.count(-1, -1)
    inputs = tuple(ref for stage in stages for ref in stage.inputs)
    arguments = _function(start, select(op.captured, inputs, (), new_ids), None, new_ids)
    functions = {}
    for stage in stages:
        if isinstance(own := stage.op, FunctionStage):
            nodes = select((*own.parameters, *stage.inputs), own.results, own.effects, new_ids)
            functions[stage.id] = _function(start, nodes, own.function, new_ids)
    body = encode_pipeline(Pipeline(stages, arguments, functions))
    return start._replace(op=dataclasses.replace(op, body=body))


def _stages(graph: Sequence[Node], start: Node, last: int) -> tuple[Node, ...]:
    found = {}
    pending = [(last, start.id)]
    while pending:
        stage_id, reader = pending.pop()
        if not 0 <= stage_id < reader or not isinstance(op := graph[stage_id].op, Stage):
            raise _malformed(start)
        if stage_id not in found:
            found[stage_id] = graph[stage_id]
            pending += [(source, stage_id) for source in op.sources]
    return tuple(found.values())


def _function(
    start: Node, nodes: list[Node], owner: int | None, new_ids: Iterator[int]
) -> tuple[Node, ...]:
    """Make one partition of the nodes, with the region of `owner` as its top level."""
    if any(isinstance(node.op, InputOp) for node in nodes):
        raise _malformed(start)
    lifted = [
        node._replace(
            device=PIPELINE_DEVICE, region=None if node.region == (owner, 0) else node.region
        )
        for node in nodes
        if node.id != owner
    ]
    partitions = partition(order(decompose(add_reads(lifted, new_ids), new_ids)), new_ids)
    return partitions[0].nodes if partitions else ()


def _malformed(start: Node) -> errors.OpError:
    message = f"the graph is malformed: {start.label} does not name a pipeline"
    return errors.InvalidArgumentError(message=message)
