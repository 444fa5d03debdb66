"""Refusing graphs and steps that a client of ours would never send."""

import functools
from collections.abc import Hashable, Sequence

from graphspan import errors
from graphspan.graph.device_spec import DeviceSpec
from graphspan.graph.inference import infer_outputs
from graphspan.graph.node import MAX_NESTING, Node, Ref
from graphspan.graph.types.spec import Spec, compatible
from graphspan.ops.base.core import Const
from graphspan.ops.control.control_flow import RESULTS, If, Merge, While
from graphspan.ops.state.variable_ops import VariableOp
from graphspan.protocol.settings import Signature
from graphspan.wire import limits


def check_node(graph: Sequence[Node], node: Node, agreed: set[Hashable] | None = None) -> None:
    """Raise InvalidArgumentError unless `node` can be the next one of `graph`.

    Every edge must point at an earlier node, which also rules out cycles. Calls for one
    graph may share `agreed`, so that a shape rule runs once for all the nodes that are alike.
    """
    if len(graph) >= limits.MAX_NODES:
        fix = "build the graph once, outside any loop over steps, or use while_loop"
        raise limits.refusal("nodes in one graph", limits.MAX_NODES, fix)
    try:
        problem = _edge_problem(graph, node) or _region_problem(graph, node)
        problem = problem or _count_problem(node) or _shape_problem(graph, node, agreed)
        _parse_device(node.device)
    except Exception as error:  # A shape rule can raise anything at attributes that no op makes.
        problem = f"is not valid ({type(error).__name__}: {error})"
    if problem is not None:
        raise errors.InvalidArgumentError(message=f"the graph is malformed: {node.label} {problem}")


_parse_device = functools.lru_cache(maxsize=256)(DeviceSpec.from_string)


def _edge_problem(graph: Sequence[Node], node: Node) -> str | None:
    if node.id != len(graph):
        return "is out of place"
    for ref in node.inputs:
        if not _exists(graph, ref):
            return "has an input that no earlier node makes"
    for other in (*node.controls, *node.colocate, *(node.region or ())[:1]):
        if type(other) is not int or not 0 <= other < len(graph):
            return "refers to a node that does not come before it"
    for source, _ in node.inputs[: node.op.variable_inputs]:
        if not isinstance(graph[source].op, VariableOp):
            return "needs a variable as its input"
    return None


def _region_problem(graph: Sequence[Node], node: Node) -> str | None:
    if isinstance(node.op, RESULTS):
        owner, kind = node.op.owner, If if isinstance(node.op, Merge) else While
        if not 0 <= owner < len(graph) or not isinstance(graph[owner].op, kind):
            return f"belongs to no {kind.type} node"
    region = node.region
    if region is None or region == graph[-1].region:
        return None
    if region[1:] not in ((0,), (1,)):
        return "is in a region that its owner lacks"
    for _ in range(MAX_NESTING):
        if (region := graph[region[0]].region) is None:
            return None
    return f"is nested too deep: the limit is {MAX_NESTING}"


def _count_problem(node: Node) -> str | None:
    """A shape rule makes a spec for each output, so their number is checked before it runs."""
    if (attribute := node.op.output_count_attr) is None:
        return None
    if (count := getattr(node.op, attribute)) <= len(node.outputs):
        return None
    return f"has {attribute}={count}, but claims only {len(node.outputs)} outputs"


def _shape_problem(graph: Sequence[Node], node: Node, agreed: set[Hashable] | None) -> str | None:
    if not node.op.is_elementwise:
        return _disagreement(node, [_known(graph[source], index) for source, index in node.inputs])
    # No value changes its shape. Like specs are decoded to one object, which the graph keeps alive.
    inputs = [graph[source].outputs[index] for source, index in node.inputs]
    key = node.op, id(node.outputs), *map(id, inputs)
    if agreed is not None and key in agreed:
        return None
    problem = _disagreement(node, inputs)
    if agreed is not None and problem is None:
        agreed.add(key)
    return problem


def _disagreement(node: Node, inputs: Sequence[Spec]) -> str | None:
    try:
        made = infer_outputs(node.op, inputs)
    except ValueError:
        # Static values do not travel, and `set_shape` may have changed an input since the node
        # was made. If it really cannot take its inputs, its kernel fails the steps that reach it.
        return None
    if len(made) == len(node.outputs) and all(map(_agree, made, node.outputs)):
        return None
    return f"claims to make {_listed(node.outputs)}, but makes {_listed(made)}"


def _known(node: Node, index: int) -> Spec:
    return node.op.infer() if type(node.op) is Const else node.outputs[index]


def _agree(made: Spec, claimed: Spec) -> bool:
    return made.dtype is claimed.dtype and compatible(made.shape, claimed.shape)


def _listed(specs: Sequence[Spec]) -> str:
    return ", ".join(map(str, specs)) or "nothing"


def check_signature(graph: Sequence[Node], signature: Signature) -> None:
    """Raise InvalidArgumentError unless the step names only what `graph` has."""
    tensors = all(_exists(graph, ref) for ref in (*signature.feeds, *signature.fetches))
    if not tensors or not all(0 <= target < len(graph) for target in signature.targets):
        raise errors.InvalidArgumentError(message="the step names a node that the graph lacks")


def _exists(graph: Sequence[Node], ref: Ref) -> bool:
    source, index = ref
    if type(source) is not int or type(index) is not int:
        return False
    return 0 <= source < len(graph) and 0 <= index < len(graph[source].outputs)
