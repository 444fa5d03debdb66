"""Turning a step's nodes into a problem for the search, and running that."""

import itertools
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import NamedTuple

from graphspan.graph.node import Node
from graphspan.master.passes.reads import add_reads
from graphspan.master.passes.sharding.step import is_annotation
from graphspan.master.placing.estimates import Estimate, Estimator, ShapedSignature, pausing
from graphspan.master.placing.ordinary import OrdinaryPlacer
from graphspan.master.placing.parts import with_default_devices, with_helpers_tied
from graphspan.master.placing.splits import NO_SPLITS, Candidates, Splits, annotated
from graphspan.master.placing.state import StateLocations
from graphspan.placement.model.hardware import Hardware
from graphspan.placement.model.memory import Resident, steps_that_fit
from graphspan.placement.rules.colocation import colocation_groups
from graphspan.placement.rules.constraints import Constraints
from graphspan.placement.rules.devices import DeviceSet
from graphspan.placement.search.choose import search
from graphspan.placement.search.evaluator import Outcome
from graphspan.placement.search.problem import Problem


class Solved(NamedTuple):
    """What the search has found for a step."""

    problem: Problem
    outcome: Outcome
    # The node of each unit.
    nodes: list[Node]
    estimate: Estimate
    splits: Splits = NO_SPLITS

    def devices(self) -> dict[int, str]:
        """By node id."""
        names = self.problem.hardware.names
        return {n.id: names[d] for n, d in zip(self.nodes, self.outcome.where, strict=True)}

    def max_steps(self) -> int | None:
        """See `Placed`."""
        problem, (where, order, run, *_), nodes, *_ = self
        if not problem.hardware.limited:
            return None
        work, hardware, resident = problem.work, problem.hardware, problem.resident
        return steps_that_fit(work, hardware, where, order, run.starts, resident, pausing(nodes))


class Solver:
    """One session's. `graph` is its planner's list, and grows."""

    def __init__(
        self,
        graph: Sequence[Node],
        devices: DeviceSet,
        estimator: Estimator,
        ordinary: OrdinaryPlacer,
        state: StateLocations,
        resident: Callable[[Hardware], Resident],
    ) -> None:
        """`resident` gives the weights that earlier steps left in each memory."""
        self._graph, self._devices, self._estimator = graph, devices, estimator
        self._ordinary, self._state, self._resident = ordinary, state, resident

    def candidates(self, needed: Sequence[Node], step: ShapedSignature) -> Candidates:
        """The ways to shard the step."""
        _, hardware, _, largest = self._estimator.estimate(self._with_reads(needed)[0], step)
        return Candidates(needed, step.signature.feeds, largest, self._devices, hardware)

    def estimate(
        self,
        needed: Sequence[Node],
        step: ShapedSignature,
        setup: Collection[int] = (),
        splits: Splits = NO_SPLITS,
        profiled: bool = True,
    ) -> Estimate:
        """A step that names a mesh is sharded first, so that parts count and not wholes."""
        nodes, new_ids = self._with_reads(needed)
        held = {node.id for node in nodes if node.op.is_variable}
        if setup:  # A read that only the setup uses is part of it.
            wanted = {source for n in nodes if n.id not in setup for source, _ in n.inputs}
            reads = (n.id for n in nodes if n.id < 0 and n.inputs and n.inputs[0][0] in held)
            setup = {*setup, *(read for read in reads if read not in wanted)}
        if splits or any(map(is_annotation, nodes)):
            nodes = with_default_devices(nodes, self._ordinary.place(needed))
            nodes = annotated(nodes, step.signature.feeds, splits, new_ids)
            sharded, step = self._estimator.sharded(nodes, self._estimator.at_bounds(step), new_ids)
            nodes = with_helpers_tied(sharded.nodes)
            setup = {node.id for node in nodes if node.user_id in setup}
        return self._estimator.estimate(nodes, step, setup=setup, profiled=profiled)

    def _with_reads(self, needed: Sequence[Node]) -> tuple[list[Node], Iterator[int]]:
        """The nodes, and ids for any more."""
        lowest = min((node.id for node in needed), default=0)
        new_ids = itertools.count(min(lowest, 0) - 1, -1)
        return add_reads(self._for_reads(needed), new_ids), new_ids

    def _for_reads(self, needed: Sequence[Node]) -> list[Node]:
        """A node that asks for no device could be beside the variable that it takes first."""
        graph = self._graph
        return [
            node._replace(device=graph[source].device)
            if node.inputs
            and not node.device
            and not node.colocate
            and (source := node.inputs[0][0]) >= 0
            and graph[source].op.is_variable
            else node
            for node in needed
        ]

    def solve(
        self,
        estimate: Estimate,
        needed: Sequence[Node],
        locations: Mapping[int, str],
        hint: Mapping[int, str],
        wishes: Mapping[int, str],
    ) -> Solved:
        """Nodes must be at their `locations`, and start at the `hint`. `wishes` hold if allowed."""
        (work, nodes, _), hardware, *_ = estimate
        graph = self._graph
        related = self._ordinary.related(needed)
        constraints = Constraints(related, self._devices, self._ordinary.place(related), locations)
        # Reads, and gathers that now take a variable itself, join that variable's group.
        members = {node.id: node for node in related} | {node.id: node for node in nodes}
        unit_of = {node.id: index for index, node in enumerate(nodes)}
        group_of, start = [0] * len(nodes), [0] * len(nodes)
        allowed: list[tuple[int, ...]] = []
        for group in colocation_groups(list(members.values())):
            if units := [unit_of[node.id] for node in group if node.id in unit_of]:
                if users := [graph[node.id] for node in group if node.id >= 0]:
                    own = constraints.allowed(users)
                else:  # The sharding pass has made it for one device.
                    own = (hardware.index[nodes[units[0]].device],)
                if self._state.absent:
                    own = (
                        tuple(d for d in own if hardware.names[d] not in self._state.absent) or own
                    )
                wished = _first(wishes, group, hardware, own)
                own = own if wished is None else (wished,)
                hinted = _first(hint, group, hardware, own)
                for unit in units:
                    group_of[unit], start[unit] = len(allowed), own[0] if hinted is None else hinted
                allowed.append(own)
        problem = Problem(work, hardware, group_of, allowed, self._resident(hardware))
        outcome = search(problem, self._estimator.goal.objective, start if hint else None)
        return Solved(problem, outcome, nodes, estimate)


def _first(
    devices: Mapping[int, str], group: Sequence[Node], hardware: Hardware, allowed: Sequence[int]
) -> int | None:
    found = (hardware.index[devices[node.id]] for node in group if node.id in devices)
    return next((device for device in found if device in allowed), None) if devices else None
