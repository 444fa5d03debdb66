"""Deciding which values are stored, and which share a pass.

A value is computed as late as it can be: when an effect needs it, or something that follows from
it. All that is then owed at the same shape goes into one pass, as does each total that is ready.
"""

import collections
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from graphspan.graph.node import Node
from graphspan.worker.codegen.instructions import Opcode
from graphspan.worker.executor.expressions import positions, values, views
from graphspan.worker.executor.expressions.arrays import Product
from graphspan.worker.executor.expressions.hoisting import hoist
from graphspan.worker.executor.expressions.lowering import Effect, Lowered, flat
from graphspan.worker.executor.expressions.positions import Dims
from graphspan.worker.executor.expressions.values import (
    Constant,
    Given,
    Indexed,
    Mapped,
    Patched,
    Reduced,
    Reshaped,
    Undefined,
    Value,
)
from graphspan.worker.executor.nests import Buffer, Nest, Place, nests_of, place_of


class Operand(NamedTuple):
    """A whole value in memory."""

    shape: Dims
    place: Place


class Action(NamedTuple):
    """An `Effect` on operands, or without an opcode, a pass.

    A BRANCH is followed by its two blocks, each of which ends with a RETURN.
    """

    opcode: Opcode | None
    node: Node | None = None
    inputs: Sequence[Operand] = ()
    outputs: Sequence[Operand] = ()
    nests: Sequence[Nest] = ()

    def reads(self) -> list[Buffer]:
        """The buffers that it needs."""
        places = [x.place for x in self.inputs] + [x for nest in self.nests for x in nest.reads()]
        return [place.buffer for place in places]

    def writes(self) -> list[Buffer]:
        """The buffers that it fills."""
        targets = [store.target for nest in self.nests for store in nest.stores]
        return [place.buffer for place in (*(x.place for x in self.outputs), *targets)]


class Schedule(NamedTuple):
    """One iteration."""

    actions: Sequence[Action]
    # The buffers of `Lowered.arguments` and `Lowered.constants`.
    arguments: Sequence[Buffer]
    constants: Sequence[Buffer]
    # For each carried value: where its next one is. That is the same buffer if it never changes.
    following: Sequence[Buffer]
    # So many of the actions run only before the first iteration.
    hoisted: int

    @property
    def repeats(self) -> bool:
        """False for a section."""
        return any(action.opcode is Opcode.BREAK for action in self.actions)


def schedule(loop: Lowered) -> Schedule:
    """Order the loop's work."""
    *effects, end = loop.effects
    count = len(end.inputs)
    received = {x for effect in flat(effects) if effect.borrows for x in effect.outputs}
    taken, following = {*loop.arguments, *loop.constants, *received}, []
    for carried, given in zip(loop.arguments, end.inputs, strict=False):
        value = views.unshaped(given)
        is_view = isinstance(value, Indexed | Reshaped | Constant | Undefined)
        if value is not carried and (is_view or value in taken):
            value = values.copy_of(given)
        taken.add(value)
        following.append(value)
    effects.append(end._replace(inputs=following))
    changing = {x for x, then in zip(loop.arguments, following, strict=False) if x is not then}
    first: list[Effect] = []
    if repeats := any(effect.opcode is Opcode.BREAK for effect in effects):
        first, effects = hoist(effects, {*loop.arguments, *loop.constants} - changing)
    planner = _Planner([*first, *effects])
    for position, value in enumerate([*loop.arguments, *loop.constants]):
        planner.stored[value] = Buffer(value.nbytes, is_foreign=position >= count)
    planner.add_apart(first)
    hoisted = len(planner.actions)
    # In a section, a total that shared a pass could be added up in another order than NumPy's.
    (planner.add if repeats else planner.add_apart)(effects)
    groups = loop.arguments, loop.constants, following
    arguments, constants, later = ([planner.stored[x] for x in own] for own in groups)
    return Schedule(planner.actions, arguments, constants, later, hoisted)


def _views(value: Value) -> Iterable[Value]:
    """The views that lead from it down to what underlies it."""
    while isinstance(value, Indexed | Reshaped):
        yield value
        value = value.operands[0]


def _domain(value: Value) -> Dims:
    return value.operands[0].shape if isinstance(value, Reduced) else value.shape


class _Gathered(NamedTuple):
    """What a pass would be."""

    # What it computes at the shape of its domain, in order, and so could store.
    members: dict[Value, None]
    # Those, and what it computes or sees through on the way.
    inside: set[Value]
    # What has to be stored before it.
    needed: dict[Value, None]


class _Planner:
    def __init__(self, effects: Sequence[Effect]) -> None:
        self.actions: list[Action] = []
        self.stored: dict[Value, Buffer] = {}
        # Those that have to be stored.
        self._kept: set[Value] = set()
        self._users: dict[Value, set[Value]] = collections.defaultdict(set)
        self._totals: list[Value] = []
        self._apart = 0
        seen: set[Value] = set()
        for effect in flat(effects):
            self._kept.update(map(views.underlying, effect.inputs))
            for value in effect.inputs:
                self._note(value, seen)

    def _note(self, value: Value, seen: set[Value]) -> None:
        if value in seen:
            return
        seen.add(value)
        for operand in value.operands:
            self._users[operand].add(value)
            self._note(operand, seen)
        if isinstance(value, Constant):
            self.stored[value] = Buffer(value.nbytes, True, value.array)
        elif isinstance(value, Reshaped):
            self._kept.add(value.operands[0])
        elif isinstance(value, Reduced):
            self._totals.append(value)

    def add(self, effects: Sequence[Effect], results: Sequence[Value] = ()) -> None:
        """`results` are the outputs of the branch whose block this is."""
        for effect in effects:
            opcode, inputs = effect.opcode, effect.inputs
            if opcode is Opcode.RETURN:
                self._store(inputs, dict(zip(inputs, map(self.stored.get, results), strict=True)))
                self.actions.append(Action(opcode))
                continue
            self._store([*map(views.underlying, inputs)])
            if opcode is Opcode.SEND:
                inputs = [*map(self._lendable, inputs)]
            elif opcode is Opcode.BRANCH:
                self._store([x for value in inputs for x in _views(value) if x in self._kept])
            for value in effect.outputs:
                self.stored[value] = Buffer(value.nbytes, is_foreign=effect.borrows)
            if opcode is Opcode.BRANCH:
                self.actions.append(Action(opcode, effect.node, [self._operand(inputs[0])]))
                for block in effect.blocks:
                    self.add_apart(block, effect.outputs)
            elif effect.node is not None or effect.outputs:
                read, made = ([*map(self._operand, own)] for own in (inputs, effect.outputs))
                self.actions.append(Action(opcode, effect.node, read, made))

    def add_apart(self, effects: Sequence[Effect], results: Sequence[Value] = ()) -> None:
        """Like `add`, but it computes nothing for what follows."""
        self._apart += 1
        self.add(effects, results)
        self._apart -= 1

    def _operand(self, value: Value) -> Operand:
        return Operand(value.shape, place_of(value, self.stored))

    def _lendable(self, value: Value) -> Value:
        """The value in one piece of a buffer of our own, from which a peer can read it."""
        buffer, _, strides, dtype = place_of(value, self.stored)
        is_dense = positions.is_dense(value.shape, strides, dtype.itemsize)
        if buffer.is_foreign or not is_dense:
            value = values.copy_of(value)
            self._store([value])
        return value

    def _store(
        self, wanted: Sequence[Value], into: dict[Value, Buffer | None] | None = None
    ) -> None:
        while owed := [value for value in wanted if value not in self.stored]:
            shape = _domain(owed[0])
            roots = [value for value in owed if _domain(value) == shape]
            if needed := self._gather(roots).needed:
                self._store([*needed])
                continue
            for total in () if self._apart else self._totals:
                is_owed = total not in self.stored and _domain(total) == shape
                if is_owed and not self._gather([*roots, total]).needed:
                    roots.append(total)
            self._add_pass(shape, roots, into or {})

    def _add_pass(self, shape: Dims, roots: list[Value], into: dict[Value, Buffer | None]) -> None:
        members, inside, _ = self._gather(roots)
        targets = {
            value: into.get(value) or Buffer(value.nbytes)
            for value in members
            if value in roots or value in self._kept or not self._users[value] <= inside
        }
        for value, buffer in targets.items():
            if isinstance(value, Reduced):
                initial = values.constant(np.array(value.initial, value.dtype))
                start = {views.broadcast(initial, value.shape): buffer}
                given: dict[Value, Buffer] = {initial: Buffer(initial.nbytes, True, initial.array)}
                self.actions.append(Action(None, nests=nests_of(value.shape, start, given)))
        self.actions.append(Action(None, nests=nests_of(shape, targets, self.stored)))
        self.stored.update(targets)

    def _gather(self, roots: Sequence[Value]) -> _Gathered:
        found = _Gathered({}, set(), {})
        seen: set[tuple[Value, bool, bool]] = set()

        def visit(value: Value, aligned: bool, only_way: bool, is_root: bool = False) -> None:
            """It is read at its own positions if `aligned`, and only from here if `only_way`."""
            if value in self.stored or ((value, aligned, only_way) in seen and not is_root):
                return
            seen.add((value, aligned, only_way))
            is_kept = is_root or value in self._kept
            is_member = aligned and (is_kept or isinstance(value, Mapped))
            only_way = is_member or (only_way and len(self._users[value]) == 1)
            if (
                isinstance(value, Given | Product)
                or (isinstance(value, Reduced) and not is_root)
                or (not is_member and (is_kept or (isinstance(value, Mapped) and not only_way)))
            ):
                found.needed[value] = None
                return
            found.inside.add(value)
            if isinstance(value, Reshaped):
                visit(value.operands[0], False, False)
            elif isinstance(value, Indexed):
                visit(value.operands[0], False, only_way and not value.repeats)
            elif isinstance(value, Patched):
                visit(value.operands[0], aligned and only_way, only_way)
                visit(value.operands[1], False, only_way)
            else:
                for operand in value.operands:
                    visit(operand, aligned, only_way)
            if is_member:
                found.members[value] = None

        for root in roots:
            visit(root, True, True, is_root=True)
        return found
