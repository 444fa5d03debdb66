"""A layout for every tensor of a step, from the few that the user gave.

A forward sweep lets each node follow its inputs, and a backward sweep tells each node how its users
want its results. Any outcome gives the right values, since the expansion converts where two
nodes disagree. More sweeps only save transfers.
"""

import dataclasses
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from graphspan import errors
from graphspan.graph.node import Node, Ref
from graphspan.graph.op import Op
from graphspan.graph.types.spec import Spec
from graphspan.master.passes.decompose import part_of, parts_of
from graphspan.master.passes.sharding.accumulators import accumulated_terms
from graphspan.master.passes.sharding.specs import StepSpecs, filled
from graphspan.ops.control.control_flow import (
    Enter,
    Exit,
    LoopCond,
    LoopVariable,
    Merge,
    NextIteration,
    loop_updates,
)
from graphspan.ops.control.stacks import ConcatStack, EmptyStack, FromStack, Pop, Push
from graphspan.ops.distributed.pieces import Piece
from graphspan.ops.distributed.sharded import FromParts, PartOf, ShardOp
from graphspan.ops.distributed.stored import Keep, ReadStored
from graphspan.ops.distributed.wide_sums import has_narrow_floats, widening
from graphspan.ops.state.variable_ops import ShardedVariable
from graphspan.protocol.messages import node_error
from graphspan.protocol.partition import Feed, Fetch
from graphspan.sharding import rules
from graphspan.sharding.choose import Choice, Side, choose, is_blocked
from graphspan.sharding.layout import Cut, Layout, covers, even_ranges, layout_of
from graphspan.sharding.mesh import decode_sharding
from graphspan.sharding.rules import Rule
from graphspan.wire.memory.pool import SMALL_BYTES

ANNOTATIONS = ShardOp, ShardedVariable, PartOf, FromParts

_MAX_ROUNDS = 4


class Results(Op):
    """What is left of a node that has been decomposed: its inputs are its outputs."""

    type = "_Results"

    def infer(self, *inputs: Any, **unused: Any) -> list[Spec]:
        return list(inputs)


class Decision(NamedTuple):
    """The layouts in which a node takes its inputs and gives its outputs. None is on no mesh."""

    inputs: Sequence[Layout | None]
    outputs: Sequence[Layout | None]
    # The devices that each run it. None if it runs once, where it was placed.
    on: Layout | None = None
    rule: Rule | None = None
    choice: Choice | None = None


class Inference:
    """`nodes` are those given, with some decomposed. `decisions` has one for each, by id."""

    def __init__(
        self,
        nodes: Sequence[Node],
        specs: StepSpecs,
        new_ids: Iterator[int],
    ) -> None:
        self.nodes, self.decisions = list(nodes), dict[int, Decision]()
        self.layouts: dict[Ref, Layout | None] = {}
        self._specs, self._new_ids = specs, new_ids
        self._by_id = {node.id: node for node in nodes}
        self._updates = loop_updates(nodes)
        self._terms = accumulated_terms(nodes, specs)
        self._wants: dict[Ref, Layout] = {}
        # What no input splits, but users want with halos. Each sweep has to ask for it again.
        self._split_for_halos: set[Ref] = set()
        self._rules: dict[int, Rule | None] = {}
        self._chosen: dict[tuple[int, bool], tuple[object, Choice | None]] = {}
        # What follows from constants and feeds alone, which each device can work out for itself.
        self._cheap: set[Ref] = set()
        self._pushed = _pushed_onto(nodes, self._by_id)
        # For each tensor whose values a ConcatStack joins: what they are joined to.
        self._joined = {n.op.saved: n.inputs[1] for n in nodes if isinstance(n.op, ConcatStack)}
        self._stacks: set[Ref] = set()
        self._forward()
        for _ in range(_MAX_ROUNDS):
            before = dict(self.layouts)
            self._backward()
            self._forward()
            if before == self.layouts:
                break

    def lacks_rule(self, node: Node) -> bool:
        """Whether the node runs whole on one device only because no rule says how to split it."""
        is_cut = any(_is_cut(self.layouts[ref]) for ref in node.inputs)
        runs_once = self.decisions[node.id].on is None and not isinstance(node.op, Fetch)
        return is_cut and runs_once and self._rule(node) is None

    def _forward(self) -> None:
        pending, self.nodes = self.nodes[::-1], []
        while pending:
            node = pending.pop()
            if (build := self._decomposition(node)) is not None:
                pending += reversed(self._decomposed(node, build))
                continue
            if prepared := self._with_checked_value(node) or self._with_trimmed_inputs(node):
                pending += reversed(prepared)
                continue
            decision = self._decide(node, backward=False)
            if (build := self._widening(node, decision)) is not None:
                pending += reversed(self._decomposed(node, build))
                continue
            self.nodes.append(node)
            self.decisions[node.id] = decision
            self.layouts.update(((node.id, i), own) for i, own in enumerate(decision.outputs))

    def _backward(self) -> None:
        self._wants = {}
        for node in reversed(self.nodes):
            for ref, layout in zip(node.inputs, self._wanted_by(node), strict=True):
                if layout is not None:
                    self._want(ref, layout)

    def _wanted_by(self, node: Node) -> Sequence[Layout | None]:
        op, wanted = node.op, self._wants.get((node.id, 0))
        if isinstance(op, Results):
            return [self._wants.get((node.id, index)) for index in range(len(node.inputs))]
        if isinstance(op, LoopVariable | Merge) and _is_cut(own := self.layouts[node.id, 0]):
            return [own] * len(node.inputs)
        if isinstance(op, LoopVariable | Merge | Exit) or _passes_on(op):
            return [wanted] * len(node.inputs)
        return self._decide(node, backward=True).inputs

    def _want(self, ref: Ref, layout: Layout) -> None:
        """A split wins over a whole copy."""
        shape = self._specs[ref].shape or ()
        if not all(cut.axis < len(shape) for cut in layout.cuts):
            return
        if not all(covers(cut, shape[cut.axis]) for cut in layout.cuts):
            if not _is_cut(self.layouts[ref]):
                self._split_for_halos.add(ref)
            if ref not in self._split_for_halos or ref in self._wants:
                return
            layout = _evened(layout, shape)
        if layout.cuts or ref not in self._wants:
            self._wants[ref] = layout.summed

    def _sides(self, node: Node) -> tuple[list[Side], list[Side]]:
        held, refs = node.op.variable_inputs, [(node.id, i) for i in range(len(node.outputs))]
        return (
            [Side(self._specs[r], self.layouts[r], i < held) for i, r in enumerate(node.inputs)],
            [Side(self._specs[ref], self._wants.get(ref)) for ref in refs],
        )

    def _rule(self, node: Node) -> Rule | None:
        if node.id not in self._rules:
            inputs, outputs = ([side.spec for side in sides] for sides in self._sides(node))
            is_known = all(spec.shape is not None for spec in (*inputs, *outputs))
            usable = (is_known or node.op.variable_inputs) and node.id not in self._specs.refused
            self._rules[node.id] = _rule_of(node, inputs, outputs) if usable else None
        return self._rules[node.id]

    def _decomposition(self, node: Node) -> Callable[..., Any] | None:
        op = node.op
        if op.is_composite and type(op).kernel is Op.kernel and node.id not in self._specs.refused:
            return op.decompose
        inputs, outputs = self._sides(node)
        if not any(_is_cut(side.layout) for side in (*inputs, *outputs)):
            return None
        own = op.decompose if op.is_composite and node.id not in self._specs.refused else None
        if (rule := self._rule(node)) is None:
            return own
        return rule.otherwise or own if is_blocked(rule, inputs, outputs) else None

    def _widening(self, node: Node, decision: Decision) -> Callable[..., Any] | None:
        rule = decision.rule
        if rule is None or rule.selects:
            return None
        made = [*filter(None, decision.outputs)]
        may_fold = rule.shaped_like is not None and not all(c.ranges for c in made[0].cuts)
        if not (may_fold or any(own.partial for own in made)):
            return None
        inputs, outputs = ([side.spec for side in sides] for sides in self._sides(node))
        return widening(node.op, inputs, outputs)

    def _decomposed(self, node: Node, build: Callable[..., Any]) -> list[Node]:
        given = [self._specs[ref] for ref in node.inputs]
        parts, results = parts_of(node, build, given, self._new_ids)
        parts = [part._replace(controls=()) if part.op.is_constant else part for part in parts]
        known = {ref: self._specs[node.id, index] for index, ref in enumerate(results)}
        parts = [_with_shapes(part, known) for part in parts]
        parts.append(node._replace(op=Results(), inputs=tuple(results)))
        self._rules.pop(node.id, None)
        self._take_in(parts)
        for index, ref in enumerate(results):
            if wanted := self._wants.get((node.id, index)):
                self._wants[ref] = wanted
        return parts

    def _with_checked_value(self, node: Node) -> list[Node]:
        """An update checks a value's shape before it is cut, or some parts might take theirs."""
        if not node.op.updates_variables or not _is_cut(self.layouts[node.inputs[0]]):
            return []
        rule, ref, shape = self._rule(node), node.inputs[-1], self._specs[node.inputs[0]].shape
        is_like_variable = rule and [*rule.inputs[len(node.inputs) - 1 :]] == [rule.inputs[0]]
        if not is_like_variable or self._specs[ref].size is not None:
            return []
        spec = Spec(self._specs[ref].dtype, shape)
        check = part_of(node, next(self._new_ids), "checked", Piece(shape, ()), (ref,), (spec,))
        self._specs.add(check)
        return [check, node._replace(inputs=(*node.inputs[:-1], (check.id, 0)))]

    def _with_trimmed_inputs(self, node: Node) -> list[Node]:
        """See `Rule.trim`."""
        is_split = any(_is_cut(self.layouts[ref]) for ref in node.inputs)
        if not is_split or (rule := self._rule(node)) is None or rule.trim is None:
            return []
        given = [self._specs[ref] for ref in node.inputs]
        parts, results = parts_of(node._replace(controls=()), rule.trim, given, self._new_ids)
        self._rules[node.id] = None
        self._take_in(parts)
        return [*parts, node._replace(inputs=tuple(results))]

    def _take_in(self, parts: Sequence[Node]) -> None:
        for part in parts:
            self._by_id[part.id] = part
            self._specs.add(part)

    def _decide(self, node: Node, backward: bool) -> Decision:
        if is_free(node):
            self._cheap.add((node.id, 0))
        elif node.op.is_pure and self._cheap.issuperset(node.inputs):
            refs = [(node.id, index) for index in range(len(node.outputs))]
            if all(_is_small(self._specs[ref]) for ref in (*node.inputs, *refs)):
                self._cheap.update(refs)
        return (
            self._annotated(node)
            or self._stored(node)
            or self._structural(node)
            or self._by_rule(node, backward)
            or self._replicated(node)
            or Decision([None] * len(node.inputs), [None] * len(node.outputs))
        )

    def _annotated(self, node: Node) -> Decision | None:
        op = node.op
        if not isinstance(op, ANNOTATIONS):
            return None
        shape = self._specs[node.inputs[0] if isinstance(op, PartOf) else (node.id, 0)].shape
        sharding = decode_sharding(op.sharding)
        if shape is None:  # With no rank, there is no telling what to cut.
            return Decision([None], [None])
        try:
            sharding._check_fits(shape, node.name)
        except ValueError as error:
            raise node_error(errors.InvalidArgumentError, node.user_id, f"{error}.") from None
        layout = layout_of(sharding, shape)
        if isinstance(op, PartOf):
            return Decision([layout], [None], layout)
        return Decision(
            [layout if isinstance(op, ShardOp) else None] * len(node.inputs), [layout], layout
        )

    def _stored(self, node: Node) -> Decision | None:
        op = node.op
        if isinstance(op, ReadStored):
            return Decision([None], [op.layout], op.layout)
        if not isinstance(op, Keep):
            return None
        layout, shape = self.layouts[node.inputs[0]], self._specs[node.inputs[0]].shape or ()
        if op.sharding and (layout is None or (layout.partial and not layout.cuts)):
            layout = layout_of(decode_sharding(op.sharding), shape)
        elif layout is not None:  # Cuts that crept from step to step would each need a plan.
            layout = _evened(layout, shape)
        return Decision([layout, None], [], layout)

    def _structural(self, node: Node) -> Decision | None:
        """For the nodes that only carry values. They never convert one that may be absent."""
        op, ref = node.op, (node.id, 0)
        given = [self.layouts[source] for source in node.inputs]
        if isinstance(op, EmptyStack | Push | FromStack):
            return self._on_stack(node, given)
        if node.inputs and node.inputs[0] in self._stacks:
            self._stacks.add(ref)
        if isinstance(op, Results):
            return Decision(given, given)
        if op.reads_only_shape and self._specs[ref].has_value:
            self._cheap.add(ref)
            return Decision([None], [None])
        if isinstance(op, NextIteration):
            layout = self.layouts[op.variable, 0]
        elif isinstance(op, LoopVariable) and ref not in self._stacks:
            later = self.layouts.get(self._updates[node.id].inputs[0])
            layout = self._still_owed(node) or self._common(ref, [given[0], later])
        elif isinstance(op, Merge) and len(given) > 1:
            layout = self._common(ref, given)
        elif isinstance(op, Merge):  # An absent value must not join others in one all-reduce.
            layout = given[0] and given[0].summed
        elif isinstance(op, LoopVariable | Exit) or _passes_on(op):
            layout = given[0]
        else:
            return None
        return Decision([layout] * len(given), [layout], layout)

    def _still_owed(self, variable: Node) -> Layout | None:
        """The layout of all that a loop variable is the sum of, if that is partial."""
        first, *others = [self.layouts.get(r) for r in self._terms.get(variable.id, ())] or [None]
        if first is None or not first.partial or any(own != first for own in others):
            return None
        is_known = all(cut.ranges for cut in first.cuts)
        return first if is_known and not has_narrow_floats([self._specs[variable.id, 0]]) else None

    def _on_stack(self, node: Node, given: list[Layout | None]) -> Decision:
        """A stack cannot travel, so each device that has a part of its values has its own."""
        op = node.op
        if isinstance(op, ConcatStack):
            rows = given[0] and self._stacked(op.saved)
            return Decision([given[0], rows], [rows], given[0])
        self._stacks.add((node.id, isinstance(op, Pop)))
        if isinstance(op, Pop):
            if op.saved in self._stacks:
                self._stacks.add((node.id, 0))
            return Decision(given, [given[0] and self.layouts[op.saved], given[0]], given[0])
        if isinstance(op, Push):
            return Decision(
                [given[0], given[0] and self._stacked(node.inputs[1])], [given[0]], given[0]
            )
        values = self._stacked(self._pushed[node.id]) if node.id in self._pushed else None
        layout = values and Layout(values.mesh)
        return Decision([], [layout], layout)

    def _stacked(self, ref: Ref) -> Layout | None:
        """How the values of a tensor lie on a stack. Each device joins its own along axis 0."""
        layout = self.layouts[ref]
        if layout is None or ref not in self._joined:
            return layout
        own, start = (self._specs[rows].shape or () for rows in (ref, self._joined[ref]))
        cuts = tuple(cut for cut in layout.cuts if cut.axis and cut.ranges)
        return Layout(layout.mesh, cuts) if cuts and own[1:] == start[1:] else None

    def _common(self, ref: Ref, layouts: list[Layout | None]) -> Layout | None:
        """One layout for all the values that a loop variable, or the result of a branch, takes."""
        shape = self._specs[ref].shape
        known = [layout for layout in layouts if layout is not None]
        wanted = self._wants.get(ref)
        for layout in (*known, wanted):
            if layout and layout.cuts and shape is not None:
                fits = all(cut.ranges and covers(cut, shape[cut.axis]) for cut in layout.cuts)
                return layout.summed if fits else _evened(layout, shape)
        return Layout(known[0].mesh) if known else None

    def _by_rule(self, node: Node, backward: bool) -> Decision | None:
        inputs, outputs = self._sides(node)
        variables = [side.layout for side in inputs if side.fixed]
        if variables and not any(variables):
            return None
        layouts = [s.layout for s in (*inputs, *outputs) if s.layout]
        leads = variables or [own for own in layouts if own.cuts or own.partial]
        rule = self._rule(node) if leads and all(leads) else None
        choice = None
        if rule is not None and leads[0] is not None:
            key = [side.layout for side in (*inputs, *outputs)]
            if (last := self._chosen.get((node.id, backward))) is None or last[0] != key:
                last = key, choose(rule, leads[0].mesh, inputs, outputs, insists=backward)
            choice, self._chosen[node.id, backward] = last[1], last
        if choice and rule and (variables or choice.splits or any(o[2] for o in choice.outputs)):
            results = [
                own if rule.combine in (None, "add") else own.summed for own in choice.outputs
            ]
            return Decision(choice.inputs, results, Layout(choice.mesh), rule, choice)
        if variables and (len(set(variables)) > 1 or _is_cut(variables[0])):
            raise self._cannot_run(node)
        return _on_each(node, variables[0]) if variables else None

    def _cannot_run(self, node: Node) -> errors.OpError:
        held = [self._by_id[ref[0]].name for ref in node.inputs[: node.op.variable_inputs]]
        if type(node.op).sharding_rule is Op.sharding_rule:
            problem = f"{node.label} needs all of {', '.join(map(repr, held))} on one device."
            remedy = "make the variable without a sharding."
            return node_error(errors.InvalidArgumentError, node.user_id, problem, remedy=remedy)
        given = ", ".join(str(self._specs[ref]) for ref in node.inputs)
        return node_error(
            errors.InvalidArgumentError,
            node.user_id,
            f"{node.label} cannot run on the parts of {', '.join(map(repr, held))}, with inputs "
            f"{given}.",
            remedy="give it values of the variable's shape, and give all its variables one "
            "sharding; or make the variable without a sharding.",
        )

    def _replicated(self, node: Node) -> Decision | None:
        """Each device computes for itself what it would otherwise have to be sent."""
        if not node.op.is_pure or not node.inputs or not node.outputs:
            return None
        if len(node.outputs) == 1 and self._specs[node.id, 0].has_value:
            return None  # Each device gets it as a constant.
        on_mesh = [layout for ref in node.inputs if (layout := self.layouts[ref])]
        others = [ref for ref in node.inputs if not self.layouts[ref] and ref not in self._cheap]
        if any(map(_is_cut, on_mesh)) or not all(_is_small(self._specs[ref]) for ref in others):
            return None
        wanted = self._wants.get((node.id, 0)) if (node.id, 0) in self._cheap else None
        return _on_each(node, on_mesh[0] if on_mesh else wanted)


def is_free(node: Node) -> bool:
    """Whether any device can have the node's value, or a piece of it, without asking another."""
    return isinstance(node.op, Feed) or (node.op.is_constant and not node.controls)


def _with_shapes(part: Node, known: Mapping[Ref, Spec]) -> Node:
    """A decomposition's result has the lengths that are known of the node's, or it would move."""
    outputs = [filled(own, known.get((part.id, i), own)) for i, own in enumerate(part.outputs)]
    return part._replace(outputs=tuple(outputs))


def _on_each(node: Node, like: Layout | None) -> Decision | None:
    copies = like and Layout(like.mesh)
    return copies and Decision([copies] * len(node.inputs), [copies] * len(node.outputs), copies)


def _is_cut(layout: Layout | None) -> bool:
    return layout is not None and bool(layout.cuts)


def _is_small(spec: Spec) -> bool:
    return spec.nbytes is not None and spec.nbytes <= SMALL_BYTES


def _passes_on(op: Op) -> bool:
    return op.is_identity and not isinstance(op, LoopCond | NextIteration | ShardOp)


def _evened(layout: Layout, shape: Sequence[int | None]) -> Layout:
    sizes = layout.mesh._sizes
    cuts = [Cut(a, along, even_ranges(shape[a], sizes[along])) for a, along, _ in layout.cuts]
    return Layout(layout.mesh, tuple(cuts))


def _rule_of(node: Node, inputs: list[Spec], outputs: list[Spec]) -> Rule | None:
    op = node.op
    try:
        rule = op.sharding_rule(inputs, outputs)
        if isinstance(rule, str):
            return rules.parse(rule, inputs, outputs)
        if rule is not None and not isinstance(rule, Rule):
            raise TypeError(f"it must return text or None, not {rule!r}")
    except Exception as error:
        problem = f"the sharding rule of {node.label} failed: {error}"
        raise node_error(errors.InvalidArgumentError, node.user_id, problem) from None
    if rule is None and op.is_elementwise and op.is_pure:
        rule = rules.elementwise(inputs, outputs, op.is_linear)
    if rule is not None and rule.linear and has_narrow_floats(outputs):
        return dataclasses.replace(rule, linear=0)  # Each device would round its own term.
    return rule


def _pushed_onto(nodes: Sequence[Node], by_id: Mapping[int, Node]) -> dict[int, Ref]:
    """What is pushed onto each stack, by its EmptyStack node."""
    pushed = {}
    for node in nodes:
        if isinstance(node.op, Push):
            origin = by_id[node.inputs[0][0]]
            while isinstance(origin.op, LoopVariable | Enter):
                origin = by_id[origin.inputs[0][0]]
            pushed[origin.id] = node.inputs[1]
    return pushed
