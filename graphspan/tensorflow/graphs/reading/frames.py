"""Finding TensorFlow 1's loops, which a graph has only as Enter, Merge, Switch and Exit nodes."""

import collections
import dataclasses
from typing import NamedTuple

from graphspan.graph.walks import upstream
from graphspan.tensorflow.graphs.reading.faults import MAX_NESTING, Fault, too_deep
from graphspan.tensorflow.graphs.reading.nodes import (
    ENTERS,
    EXITS,
    IDENTITIES,
    MERGES,
    NEXT_ITERATIONS,
    SWITCHES,
    Node,
    Nodes,
    Ref,
    behind_identities,
    forward_sources,
    in_order,
)

# The ops of the nodes made here.
LOOP, PASS = "while loop", "no computation"
STRUCTURE_OPS = {
    *ENTERS,
    *EXITS,
    *MERGES,
    *NEXT_ITERATIONS,
    *SWITCHES,
    "LoopCond",
    "ControlTrigger",
}

# The names of the frames that a node is in, outermost first.
Frame = tuple[bytes, ...]


class Loop(NamedTuple):
    """The `loop` of a node whose inputs and outputs are the first and last values of `arguments`.

    The first arguments change, to the values `updates`. The others stay as they are.
    """

    arguments: list[str]
    condition: list[Node]
    predicate: Ref
    body: list[Node]
    updates: list[Ref]
    window: int


def frames_of(nodes: Nodes) -> dict[str, Frame]:
    """The frame of each node, in an order in which they can run. An Enter is in the inner one."""
    frames: dict[str, Frame] = {}
    for node in in_order(nodes):
        sources = forward_sources(node, nodes)
        found = {frames[name][: -1 if nodes[name].op in EXITS else None] for name in sources}
        if len(found) > 1:
            raise Fault(f"the inputs of the {node.label} are in different loops")
        frame = found.pop() if found else ()
        if node.op in ENTERS:
            if "frame_name" not in node.attr or len(node.inputs) != 1:
                raise Fault(f"the {node.label} lacks its frame_name or its input")
            frame = (*frame, node.attr["frame_name"].s)
            if len(frame) > MAX_NESTING:
                raise too_deep("its loops")
        elif not frame and node.op in (*EXITS, *NEXT_ITERATIONS, "LoopCond"):
            raise Fault(f"the {node.label} is outside any loop")
        frames[node.name] = frame
    return frames


def structured(nodes: Nodes) -> list[Node]:
    """The nodes in order, with one node for each loop, and a Switch only where there is a branch.

    The Switch nodes of one branch then have the same predicate.
    """
    frames = frames_of(nodes)
    members: dict[Frame, Nodes] = collections.defaultdict(dict)
    for name, frame in frames.items():
        members[frame][name] = nodes[name]
    for number, frame in enumerate(sorted(filter(None, members), key=len, reverse=True)):
        members[frame[:-1]] |= _collapsed(_with_predicates(members[frame]), f"^{number}")
    # Each loop goes where its first Exit was.
    position = {name: at for at, name in enumerate(frames)}
    top = sorted(members[()].items(), key=lambda item: position.get(item[0], len(position)))
    return in_order(_with_predicates(dict(top)))


def _with_predicates(nodes: Nodes) -> Nodes:
    def direct(switch: Node) -> Node:
        if len(switch.inputs) != 2:
            raise Fault(f"the {switch.label} does not have two inputs")
        predicate, controls = behind_identities(nodes, switch.inputs[1])
        inputs = switch.inputs[0], predicate
        return dataclasses.replace(switch, inputs=inputs, controls=(*switch.controls, *controls))

    switches = {name: direct(node) for name, node in nodes.items() if node.op in SWITCHES}
    pivots = {
        name
        for name, node in switches.items()
        if behind_identities(nodes, node.inputs[0])[0] == node.inputs[1]
    }
    return {
        name: dataclasses.replace(node, op=PASS) if _copies(node, pivots) else node
        for name, node in (nodes | switches).items()
    }


def _copies(node: Node, switches: set[str]) -> bool:
    """A control edge from such a node only puts its user in a branch or loop, and can go."""
    return node.op in IDENTITIES and any(ref.node in switches for ref in node.inputs)


def _collapsed(nodes: Nodes, name: str) -> Nodes:
    """The node for the loop of one frame, and a node for each of its results."""

    def of(*ops: str) -> list[Node]:
        return [node for node in nodes.values() if node.op in ops]

    enters, tests = of(*ENTERS), of("LoopCond")
    if len(tests) != 1 or len(tests[0].inputs) != 1:
        raise Fault(f"the loop of the {enters[0].label} does not have one LoopCond node")
    predicate = Ref(tests[0].name)
    first, updates = {}, []
    for merge in of(*MERGES):
        sources = {nodes[r.node].op.removeprefix("Ref"): r for r in merge.inputs if r.node in nodes}
        if "NextIteration" in sources:  # Any other is that of a branch.
            if len(merge.inputs) != 2 or "Enter" not in sources:
                raise Fault(f"the {merge.label} does not join an Enter and a NextIteration")
            first[merge.name] = nodes[sources["Enter"].node]
            updates.append(sources["NextIteration"])
    changing = {enter.name for enter in first.values()}
    first |= {enter.name: enter for enter in enters if enter.name not in changing}

    inner: Nodes = {}
    switches = {node.name for node in of(*SWITCHES) if node.inputs[1] == predicate}
    for node in nodes.values():
        if node.name in switches:
            # It has the variable on both sides.
            node = dataclasses.replace(node, op=PASS, inputs=node.inputs[:1] * 2)
        elif node.op in (*NEXT_ITERATIONS, "LoopCond") or _copies(node, switches):
            node = dataclasses.replace(node, op=PASS)
        if node.name not in first and node.op not in (*ENTERS, *EXITS):
            inner[node.name] = node
    tested = upstream([predicate.node], lambda n: inner[n].sources if n in inner else ())
    ordered = in_order(inner)
    attr = enters[0].attr
    loop = Loop(
        list(first),
        [node for node in ordered if node.name in tested],
        predicate,
        [node for node in ordered if node.name not in tested],
        updates,
        max(attr["parallel_iterations"].i, 1) if "parallel_iterations" in attr else 10,
    )
    inputs = tuple(enter.inputs[0] for enter in first.values())
    controls = tuple(dict.fromkeys(control for enter in enters for control in enter.controls))
    result = {name: Node(name, LOOP, inputs, controls, loop=loop)}
    for end in of(*EXITS):
        variable = behind_identities(inner, end.inputs[0], (PASS,))[0].node if end.inputs else ""
        if variable not in first:
            raise Fault(f"the {end.label} is not that of a loop variable")
        last = Ref(name, loop.arguments.index(variable))
        result[end.name] = dataclasses.replace(end, op="Identity", inputs=(last,), controls=())
    return result
