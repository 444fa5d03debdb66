"""Showing users the partitions that a step ran."""

from collections.abc import Iterable
from typing import Any

from graphspan.graph.graph_def import GraphDef, NodeDef, input_name
from graphspan.protocol.codec import decode_task_plan
from graphspan.protocol.partition import Partition


def partition_graphs(task_plans: Iterable[Any], with_shapes: bool) -> list[GraphDef]:
    """One graph for each device, from the encoded plans of the tasks."""
    plans = map(decode_task_plan, task_plans)
    return [_graph_def(partition, with_shapes) for plan in plans for partition in plan.partitions]


def _graph_def(partition: Partition, with_shapes: bool) -> GraphDef:
    names = {node.id: node.name for node in partition.nodes}
    graph = GraphDef()
    for node in partition.nodes:
        inputs = [input_name(names[source], output) for source, output in node.inputs]
        inputs += [f"^{names[control]}" for control in node.controls]
        graph.node.append(
            NodeDef(node.name, node.op.type, inputs, node.device, dict(node.op.attrs()))
        )
        if with_shapes:
            graph.node[-1].annotate(node.outputs)
    return graph
