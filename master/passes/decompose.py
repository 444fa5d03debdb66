"""Replacing each composite that has no kernel for its device by the nodes of its decomposition."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

from graphspan import errors
from graphspan.graph.node import Node, Ref
from graphspan.graph.op import Op
from graphspan.graph.types import dtypes
from graphspan.graph.types.spec import Spec
from graphspan.ops.base.composite import trace_decomposition
from graphspan.ops.base.core import Identity
from graphspan.protocol.messages import node_error
from graphspan.protocol.settings import device_name, task_of


def decompose(nodes: Sequence[Node], new_ids: Iterator[int]) -> list[Node]:
    """The nodes are placed, and reads of variables are explicit, so each is still read once.

    A composite's node stays, as the identity of its first result, for those that wait for it.
    """
    if not any(node.op.is_composite for node in nodes):
        return list(nodes)
    done: dict[int, Node] = {}
    moved: dict[Ref, Ref] = {}
    pending = list(reversed(nodes))
    while pending:
        node = pending.pop()
        node = node._replace(inputs=tuple(moved.get(ref, ref) for ref in node.inputs))
        if not node.op.is_composite or (
            type(node.op).kernel is not Op.kernel and not _is_gpu(node.device)
        ):
            done[node.id] = node
            continue
        given = [done[source].outputs[index] for source, index in node.inputs]
        parts, (first, *others) = parts_of(node, node.op.decompose, given, new_ids)
        # A part may be a composite too, whose own results have yet to be made.
        results = [
            part_of(node, next(new_ids), "result", Identity(), (ref,), (spec,))
            for ref, spec in zip(others, node.outputs[1:], strict=True)
        ]
        moved |= {(node.id, index): (result.id, 0) for index, result in enumerate(results, 1)}
        controls = (*node.controls, *(result.id for result in results))
        node = node._replace(op=Identity(), inputs=(first,), controls=controls)
        pending += reversed([*parts, *results, node._replace(outputs=node.outputs[:1])])
    return list(done.values())


def _is_gpu(device: str) -> bool:
    return "/device:GPU:" in device


def able_device(device: str, op: Op, tensors: Iterable[Spec]) -> str:
    """For a node that a pass adds: the device, or its task's CPU if a GPU cannot run the node."""
    if not _is_gpu(device) or op.variable_inputs:
        return device
    needs_cpu = op.cpu_only or any(spec.dtype is dtypes.string for spec in tensors)
    return device_name(task_of(device), "CPU", 0) if needs_cpu else device


def parts_of(
    node: Node, build: Callable[..., Any], inputs: list[Spec], new_ids: Iterator[int]
) -> tuple[list[Node], list[Ref]]:
    """The nodes of a decomposition, with the step's ids, and its results."""
    try:
        operations, results = trace_decomposition(build, inputs)
    except (TypeError, ValueError, NotImplementedError) as error:
        problem = f"cannot decompose {node.label}: {error}"
        raise node_error(errors.InvalidArgumentError, node.user_id, problem) from None
    refs = {(position, 0): ref for position, ref in enumerate(node.inputs)}
    parts = []
    for operation in operations:
        sources = tuple(refs[x._ref] for x in operation.inputs)
        specs = tuple(Spec(y.dtype, y.spec.shape) for y in operation.outputs)
        parts.append(part_of(node, next(new_ids), operation.name, operation._op, sources, specs))
        refs |= {y._ref: (parts[-1].id, y.value_index) for y in operation.outputs}
    return parts, [refs[result._ref] for result in results]


def part_of(
    whole: Node, part_id: int, name: str, op: Op, inputs: tuple[Ref, ...], specs: tuple[Spec, ...]
) -> Node:
    """A node that does some of the work of `whole`, in its place."""
    return whole._replace(
        id=part_id,
        name=f"{whole.name}/{name}",
        op=op,
        inputs=inputs,
        controls=whole.controls if set(inputs) <= set(whole.inputs) else (),
        outputs=specs,
        device=able_device(whole.device, op, specs),
        colocate=(),
        part_of=whole.user_id,
    )
