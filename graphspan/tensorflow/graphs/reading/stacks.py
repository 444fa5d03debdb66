"""Rewriting the stacks in which TensorFlow 1's loops keep values for their gradients.

Such a stack is a resource with one push and one pop. Here it becomes a list, which is a variable
of each loop, and a result of each branch, that lies around either of them.
"""

import collections
import dataclasses
from typing import Any

from graphspan.graph.walks import downstream, upstream
from graphspan.tensorflow.graphs.reading.frames import Frame, frames_of
from graphspan.tensorflow.graphs.reading.nodes import (
    ENTERS,
    EXITS,
    IDENTITIES,
    SWITCHES,
    Node,
    Nodes,
    Ref,
    behind_identities,
    needed,
)

# The ops that take their place.
EMPTY, PUSH, POP = "empty stack", "push on a stack", "pop from a stack"
# A push or a pop, and the Enter nodes and sides of Switch nodes that its handle passes.
_Use = tuple[Node, list[Ref]]


def with_lists_for_stacks(nodes: Nodes) -> Nodes:
    """A stack that is used in any other way stays as it is."""
    users: dict[str, list[_Use]] = collections.defaultdict(list)
    for node in nodes.values():
        if node.op in ("StackPushV2", "StackPopV2") and node.inputs:
            path = _path_to_stack(nodes, node.inputs[0])
            users[path[0].node].append((node, path[1:]))
    if not users:
        return nodes
    rewriter = _Rewriter(_without_late_controls(needed(nodes, nodes)))
    for stack, found in users.items():
        found.sort(key=lambda use: use[0].op, reverse=True)
        ops = [nodes[stack].op, *(node.op for node, _ in found)]
        if ops == ["StackV2", "StackPushV2", "StackPopV2"][: len(ops)]:
            rewriter.nodes[stack] = dataclasses.replace(nodes[stack], op=EMPTY)
            rewriter.thread(Ref(stack), *((rewriter.nodes[own.name], path) for own, path in found))
    return rewriter.nodes


def _path_to_stack(nodes: Nodes, ref: Ref) -> list[Ref]:
    """The stack, and then each Enter or side of a Switch that its handle passes."""
    path = [ref]
    while (node := nodes.get(path[0].node)) and node.op in ENTERS + SWITCHES and node.inputs:
        if node.inputs[0] in path:
            break
        path.insert(0, node.inputs[0])
    return path


def _without_late_controls(nodes: Nodes) -> Nodes:
    """Drop the control edges by which a part of a loop waits for that loop's own results.

    A gradient adds a counter and pushes to the forward loop. Under `control_dependencies`, those
    wait for ops that may come after the loop. The rest of the gradient waits for them as well.
    """
    frames, users = frames_of(nodes), upstream(nodes, lambda name: nodes[name].sources)
    ends: dict[Frame, list[Node]] = collections.defaultdict(list)
    for node in nodes.values():
        if node.op in ENTERS + EXITS and len(frames[node.name]) == 1:
            ends[frames[node.name]].append(node)
    result = dict(nodes)
    for frame, gates in ends.items():
        late = downstream((node.name for node in gates if node.op in EXITS), users)
        entering = [node for node in gates if node.op in ENTERS and node.name in late]
        # Such an edge enters as the value of an op, which an Identity in the loop takes.
        carriers = {
            name
            for enter in entering
            for name in users[enter.name]
            if nodes[name].op in IDENTITIES and frames[name] == frame
        }
        starts = [nodes[enter.inputs[0].node] for enter in entering]
        waiting = {user: carriers for name in carriers for user in users[name]}
        waiting |= {node.name: late for node in starts if node.op == "Const"}
        for name, dropped in waiting.items():
            controls = tuple(own for own in result[name].controls if own not in dropped)
            result[name] = dataclasses.replace(result[name], controls=controls)
    return result


class _Rewriter:
    def __init__(self, nodes: Nodes) -> None:
        self.nodes = dict(nodes)
        self._frames = frames_of(nodes)
        self._tests = {self._frames[n]: Ref(n) for n, own in nodes.items() if own.op == "LoopCond"}

    def thread(self, stack: Ref, push: _Use, *pops: _Use) -> None:
        """Lead the list through the push, and from there through the pop."""
        user, path = push
        if not self._ends_in_branch(path):
            # The shape for the zeros of a side that is not taken is pushed on that side alone.
            source = behind_identities(self.nodes, user.inputs[-1], ("Shape",))[0]
            path = [*path, source] if self._ends_in_branch([source]) else path
        filled = self.through(stack, path, user)
        for pop, way_back in pops:
            # A loop inside a branch tests the branch's predicate again, which always holds.
            is_idle = self._ends_in_branch(way_back) and not self._ends_in_branch(path)
            self.through(filled, way_back[:-1] if is_idle else way_back, pop)

    def _ends_in_branch(self, path: list[Ref]) -> bool:
        gate = self.nodes[path[-1].node] if path else None
        if gate is None or gate.op not in SWITCHES:
            return False
        return gate.inputs[-1:] != (self._tests.get(self._frames.get(gate.name, ())),)

    def through(self, value: Ref, path: list[Ref], user: Node) -> Ref:
        """The list after `user` has had it, where it is `value` before."""

        def add(op: str, *inputs: Ref, **fields: Any) -> str:
            name = f"{user.name}/{len(path)}/{op.replace(' ', '_')}"
            self.nodes[name] = Node(name, op, inputs, **fields)
            return name

        if not path and user.op == "StackPushV2":
            inputs = value, *user.inputs[1:]
            self.nodes[user.name] = dataclasses.replace(user, op=PUSH, inputs=inputs, attr={})
            return Ref(user.name)
        if not path:
            pop = add(POP, value, controls=user.controls, device=user.device)
            self.nodes[user.name] = dataclasses.replace(
                user, op="Identity", inputs=(Ref(pop, 1),), controls=()
            )
            return Ref(pop)
        gate, side = self.nodes[path[0].node], path[0].output
        if gate.op in SWITCHES:
            switch = add("Switch", value, *gate.inputs[1:])
            inner = self.through(Ref(switch, side), path[1:], user)
            return Ref(add("Merge", inner, Ref(switch, 1 - side)))
        enter, merge = add("Enter", value, attr=gate.attr), add("Merge")
        switch = add("Switch", Ref(merge), self._tests.get(self._frames[gate.name], value))
        following = add("NextIteration", self.through(Ref(switch, 1), path[1:], user))
        add("Merge", Ref(enter), Ref(following))
        return Ref(add("Exit", Ref(switch)))
