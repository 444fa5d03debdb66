"""Placing a session's steps from their costs, and keeping what earlier steps have settled."""

import collections
import contextlib
import itertools
import types
from collections.abc import Callable, Collection, Hashable, Iterator, Mapping, Sequence
from typing import NamedTuple

from graphspan import errors
from graphspan.graph.node import Node, Ref
from graphspan.graph.types.spec import Shape
from graphspan.master.passes.prune import new_node_ids, prune
from graphspan.master.passes.reads import add_reads
from graphspan.master.passes.sharding.step import is_annotation
from graphspan.master.placing.estimates import Estimate, Estimator, ShapedSignature, pausing
from graphspan.master.placing.large_variables import VariableSharder
from graphspan.master.placing.locations import VariableLocator, is_whole_variable
from graphspan.master.placing.ordinary import OrdinaryPlacer
from graphspan.master.placing.parts import with_default_devices, with_helpers_tied
from graphspan.master.placing.purpose import all_results
from graphspan.master.placing.splits import Candidates, Splits, annotated, room_for
from graphspan.ops.io.checkpoints import RestoreBeside
from graphspan.ops.state.variable_ops import Assign
from graphspan.placement.model.hardware import Hardware
from graphspan.placement.model.memory import Resident, steps_that_fit
from graphspan.placement.model.work import Weight
from graphspan.placement.rules.colocation import colocation_groups
from graphspan.placement.rules.constraints import Constraints
from graphspan.placement.rules.devices import DeviceSet
from graphspan.placement.rules.placer import Choice
from graphspan.placement.search.choose import search
from graphspan.placement.search.evaluator import Outcome
from graphspan.placement.search.problem import Problem
from graphspan.placement.search.shortage import shortage
from graphspan.protocol.partition import Feed, LargeConst
from graphspan.protocol.parts import whole_and_box
from graphspan.protocol.settings import task_of

_MAX_KEPT = 256
_NO_SPLITS: Splits = types.MappingProxyType({})
# Sharding for speed has to promise this share of the step, and these seconds. It takes longer to
# plan, so it also has to promise some time for each node on each device.
_SHARDING_GAIN, _SHARDING_GAIN_S, _SHARDING_GAIN_PER_NODE_S = 0.25, 1e-2, 1e-5
# Each set of shapes needs a sharded plan of its own. With more, a step is not sharded for speed.
_MAX_SHARDED_SHAPES = 4


class Placed(NamedTuple):
    """One signature."""

    # By node id.
    choices: Mapping[int, Choice]
    # By name, since a read's id differs from plan to plan. Empty for the usual order.
    turns: Mapping[str, int]
    # By device.
    weights: Mapping[str, Mapping[Hashable, Weight]]
    # How many may be in flight before a task runs out of memory.
    max_steps: int | None = None
    splits: Splits = _NO_SPLITS
    # The nodes that run on a mesh, and so settle nothing.
    on_meshes: Collection[int] = ()
    # If it is sharded only for speed, the sets of feeds' shapes that it has been planned for.
    shapes: frozenset[Hashable] | None = None


class _Solved(NamedTuple):
    problem: Problem
    outcome: Outcome
    # The node of each unit.
    nodes: list[Node]
    estimate: Estimate
    splits: Splits = _NO_SPLITS

    def devices(self) -> dict[int, str]:
        names = self.problem.hardware.names
        return {n.id: names[d] for n, d in zip(self.nodes, self.outcome.where, strict=True)}

    def max_steps(self) -> int | None:
        problem, (where, order, run, *_), nodes, *_ = self
        if not problem.hardware.limited:
            return None
        work, hardware, resident = problem.work, problem.hardware, problem.resident
        return steps_that_fit(work, hardware, where, order, run.starts, resident, pausing(nodes))


class AutoPlacer:
    """One session's. `graph` is its planner's list, and grows."""

    def __init__(
        self,
        graph: Sequence[Node],
        devices: DeviceSet,
        estimator: Estimator,
        ordinary: OrdinaryPlacer,
        locator: VariableLocator | None,
        locations: Sequence[tuple[int, str]],
    ) -> None:
        """Private variables need no `locator`. The nodes in `locations` have state there."""
        self._graph = graph
        self._devices = devices
        self._estimator = estimator
        self._ordinary = ordinary
        self._locator = locator
        self._variables = VariableSharder(graph, devices, locator)
        self._kept: dict[Hashable, Placed] = {}
        # Where steps have left state, where they use large constants, and all that they hold.
        self._locations = {
            node_id: device for node_id, device in locations if device in devices.names
        }
        self._choices: dict[str, frozenset[str]] = {}
        self._absent: frozenset[str] = frozenset()
        self._beside_constants: dict[int, str] = {}
        self._weights: dict[str, dict[Hashable, Weight]] = collections.defaultdict(dict)
        self._fed: dict[Ref, Shape] = {}
        self._overall: tuple[object, Mapping[int, str]] = None, {}

    def with_sharded_variables(self, needed: list[Node]) -> list[Node]:
        """The nodes to `place`, among which the variables that fit no device are sharded."""
        if self._estimator.goal.shard and any(node.op.is_variable for node in needed):
            self._variables.choose(self._estimator.hardware(), self._locations)
        return self._variables.applied(needed)

    def place(self, needed: Sequence[Node], step: ShapedSignature) -> Placed:
        """Raises ResourceExhaustedError, InvalidArgumentError or UnavailableError.

        Only `keep` settles anything.
        """
        self._catch_up(needed)
        kept = self._kept.get(_key(needed, step))
        if kept and len({*(kept.shapes or ()), _shapes_of(step)}) <= _MAX_SHARDED_SHAPES:
            return kept
        self._fed.update(step.fed)
        locations = {**self._shared_locations(needed), **self._locations}
        new = [n.id for n in needed if is_whole_variable(n) and n.id not in locations]
        overall = self._place_whole_graph(locations) if new else self._overall[1]
        locations |= {variable: overall[variable] for variable in new if variable in overall}

        def solve(splits: Splits, profiled: bool = True) -> _Solved:
            estimate = self._estimate(needed, step, splits=splits, profiled=profiled)
            solved = self._solve(estimate, needed, locations, overall, self._beside_constants)
            if any(solved.outcome.excess) and self._beside_constants:
                solved = self._solve(estimate, needed, locations, overall, {})
            return solved._replace(splits=splits)

        solved, may_shard = solve(_NO_SPLITS), self._estimator.goal.shard and not self._absent
        if not any(solved.outcome.excess):
            if may_shard and not kept and (faster := self._faster(needed, step, solved, solve)):
                return self._placed(needed, faster, locations)._replace(shapes=frozenset())
            return self._placed(needed, solved, locations)
        excesses = []
        for splits in self._candidates(needed, step).for_memory() if may_shard else ():
            trial = solve(splits)
            if not any(trial.outcome.excess):
                return self._placed(needed, trial, locations)
            excesses.append(sum(trial.outcome.excess))
        assumed = solved.estimate.shapes.assumed
        raise shortage(solved.problem, solved.outcome, assumed, min(excesses, default=None))

    def _candidates(self, needed: Sequence[Node], step: ShapedSignature) -> Candidates:
        _, hardware, _, largest = self._estimator.estimate(self._with_reads(needed)[0], step)
        return Candidates(needed, step.signature.feeds, largest, self._devices, hardware)

    def _faster(
        self,
        needed: Sequence[Node],
        step: ShapedSignature,
        placed: _Solved,
        solve: Callable[[Splits, bool], _Solved],
    ) -> _Solved | None:
        """A sharded form of a step that fits as it is, if one is clearly faster."""
        problem, outcome, nodes, estimate, _ = placed
        if outcome.seconds < _SHARDING_GAIN_S or estimate.shapes.assumed:
            return None
        room = room_for([""], self._devices, problem.hardware)
        if room is None or not _may_shard_for_speed(needed):
            return None
        count = room.mesh.size
        gain_s = max(_SHARDING_GAIN_S, _SHARDING_GAIN_PER_NODE_S * len(nodes) * count)
        kind = problem.hardware.kind_of[problem.hardware.index[room.mesh.devices[0]]]
        ideal_s = sum(unit.seconds[kind] for unit in problem.work.units) / count
        share = min(1 - _SHARDING_GAIN, 1 - gain_s / outcome.seconds)
        if ideal_s >= share * outcome.seconds:
            return None
        if self._estimator.goal.profile.nodes:  # It knows no parts, so both sides go without it.
            if len({problem.hardware.kind_named(name) for name in room.mesh.devices}) > 1:
                return None
            outcome = solve(_NO_SPLITS, False).outcome
        requests = {node.device for node in nodes}
        narrow = {
            r for r in requests if not all(self._devices.allows(r, d) for d in room.mesh.devices)
        }
        pinned = {n.id for n in needed if n.device in narrow} & {node.id for node in nodes}
        trials = (solve(splits, False) for splits in self._candidates(needed, step).for_speed())
        better = [
            trial
            for trial in trials
            if not any(trial.outcome.excess)
            and trial.outcome.seconds < share * outcome.seconds
            and pinned <= trial.devices().keys()
        ]
        return min(better, key=lambda trial: trial.outcome.score, default=None)

    def keep(self, needed: Sequence[Node], step: ShapedSignature, placed: Placed) -> None:
        """Record that the step will run like this."""
        if placed.shapes is not None:
            placed = placed._replace(shapes=placed.shapes | {_shapes_of(step)})
        self._kept[_key(needed, step)] = placed
        self._variables.keep(needed)
        if len(self._kept) > _MAX_KEPT:
            del self._kept[next(iter(self._kept))]
        large = {node.id: node.op.digest for node in needed if isinstance(node.op, LargeConst)}
        dropped: set[Hashable] = set()
        if any(isinstance(node.op, Assign) and node.op.initializes for node in needed):
            large, dropped = {}, set(large.values())  # They go with the plan, once it has run.
        for node in needed:
            if node.id in placed.on_meshes:
                continue
            if node.op.stateful:
                if not node.op.variable_inputs:  # Those go wherever their variable does.
                    self._locations[node.id] = placed.choices[node.id].device
            elif node.id >= 0 and any(source in large for source, _ in node.inputs):
                self._beside_constants[node.id] = placed.choices[node.id].device
        for device, weights in placed.weights.items():
            self._weights[device].update(
                {k: w for k, w in weights.items() if _whole_key(k) not in dropped}
            )

    def resident(self, hardware: Hardware) -> Resident:
        """The weights that earlier steps left in each memory."""
        resident: dict[int, dict[Hashable, Weight]] = {}
        for device, weights in self._weights.items():
            resident.setdefault(hardware.memory_of[hardware.index[device]], {}).update(weights)
        return resident

    def choices(self, variable: Node) -> frozenset[str]:
        """The devices that its request allows."""
        if (request := variable.device) not in self._choices:
            allowed = (name for name in self._devices.names if self._devices.allows(request, name))
            self._choices[request] = frozenset(allowed)
        return self._choices[request]

    def _catch_up(self, needed: Sequence[Node]) -> None:
        """Give up the places of shared variables that have moved, or that now have to."""
        if self._locator is None:
            return
        absent = frozenset(self._locator.absent_devices())
        if absent != self._absent:
            self._absent = absent
            self._kept.clear()
        movable = _dispensable(needed) if absent else ()
        for node in self._ordinary.related(needed):
            if node.op.is_variable and (own := self._locations.get(node.id)):
                latest = self._locator.latest(node, self.choices(node)) or own
                moved = latest != own and task_of(latest) != task_of(own)
                if moved or (own in absent and node.id in movable):
                    del self._locations[node.id]
                    self._kept.clear()

    def _shared_locations(self, needed: Sequence[Node]) -> dict[int, str]:
        """Where other sessions have put the variables that have a bearing on this step."""
        if self._locator is None:
            return {}
        fresh = _initialised(needed)
        movable = _dispensable(needed) if self._absent else ()
        locations = {}
        for node in self._ordinary.related(needed):
            if is_whole_variable(node):
                choices = self.choices(node) - (self._absent if node.id in movable else set())
                if found := self._locator.location_of(node, choices, initializing=node.id in fresh):
                    locations[node.id] = found
        # Had an absent task got a newer copy of any of those, the others would have heard of it.
        known = {*self._locations, *movable, *(locations if self._absent else ())}
        unknown = [node for node in needed if is_whole_variable(node) and node.id not in known]
        self._check_reported(unknown, self._locator.unreported_devices())
        return locations

    def _check_reported(self, variables: Sequence[Node], unreported: Sequence[str]) -> None:
        for node, device in itertools.product(variables, unreported):
            if device in self.choices(node):
                raise errors.UnavailableError(
                    message=f"{task_of(device)} has not reached the master since that started, "
                    f"and may hold the shared variable {node.name!r}.",
                    remedy="run the step again once the task is back. If it stays away for longer "
                    "than the heartbeat timeout, you can initialise or restore the variable "
                    "without it.",
                )

    def _place_whole_graph(self, locations: Mapping[int, str]) -> Mapping[int, str]:
        """As if one step computed everything. That step never runs, so it need not fit."""
        signature, initializers = all_results(self._graph)
        key = signature.targets, initializers, dict(self._fed), self._absent
        known, devices = self._overall
        if key != known or any(
            devices.get(node, location) != location for node, location in locations.items()
        ):
            devices = {}
            # Under place_pruned_graph, a part that no step needs may be impossible to place.
            with contextlib.suppress(errors.InvalidArgumentError):
                main = {n.id for n in prune(self._graph, signature, new_node_ids())}
                signature = signature._replace(targets=(*signature.targets, *initializers))
                needed = self._variables.applied(prune(self._graph, signature, new_node_ids()))
                setup = {node.id for node in needed if node.id >= 0} - main
                estimate = self._estimate(needed, ShapedSignature(signature, self._fed), setup)
                devices = self._solve(estimate, needed, locations, {}, {}).devices()
            self._overall = key, {node: device for node, device in devices.items() if node >= 0}
        return self._overall[1]

    def _estimate(
        self,
        needed: Sequence[Node],
        step: ShapedSignature,
        setup: Collection[int] = (),
        splits: Splits = _NO_SPLITS,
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

    def _solve(
        self,
        estimate: Estimate,
        needed: Sequence[Node],
        locations: Mapping[int, str],
        hint: Mapping[int, str],
        wishes: Mapping[int, str],
    ) -> _Solved:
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
                if self._absent:
                    own = tuple(d for d in own if hardware.names[d] not in self._absent) or own
                wished = _first(wishes, group, hardware, own)
                own = own if wished is None else (wished,)
                hinted = _first(hint, group, hardware, own)
                for unit in units:
                    group_of[unit], start[unit] = len(allowed), own[0] if hinted is None else hinted
                allowed.append(own)
        problem = Problem(work, hardware, group_of, allowed, self.resident(hardware))
        outcome = search(problem, self._estimator.goal.objective, start if hint else None)
        return _Solved(problem, outcome, nodes, estimate)

    def _placed(
        self, needed: Sequence[Node], solved: _Solved, locations: Mapping[int, str]
    ) -> Placed:
        (problem, outcome, nodes, *_), devices = solved, solved.devices()
        default = self._ordinary.place(needed)
        chosen = f"chosen for {self._estimator.goal.objective}"
        choices = {}
        weights: dict[str, dict[Hashable, Weight]] = collections.defaultdict(dict)
        for node, unit, group in zip(nodes, problem.work.units, problem.group_of, strict=True):
            device = devices[node.id]
            weights[device].update((weight.key, weight) for weight in unit.weights)
            if node.id < 0:
                continue
            if node.op.variable_inputs:
                choices[node.id] = Choice(device, "it must sit with its variable")
            elif node.id in locations and not node.device:
                choices[node.id] = Choice(device, f"{chosen}, and its state stays there")
            elif len(problem.allowed[group]) == 1 and default[node.id].device == device:
                choices[node.id] = default[node.id]
            else:
                choices[node.id] = Choice(device, chosen)
        # The rest are copied to whoever needs them, and are listed with the first of those.
        feeds = {node.id for node in needed if node.id < 0}
        for node in needed:
            if node.id in devices:
                for other in (*(ref[0] for ref in node.inputs), *(node.region or ())[:1]):
                    if other not in feeds:
                        choices.setdefault(other, Choice(devices[node.id], chosen))
        turns = {}
        if len(set(outcome.where)) > 1:
            # A variable's node does nothing, and must not hold up its reads.
            doing = (nodes[i] for i in outcome.order if not nodes[i].op.is_variable)
            turns = {node.name: turn for turn, node in enumerate(doing)}
        is_sharded = solved.splits or any(map(is_annotation, needed))
        on_meshes = {node.id for node in needed if is_sharded and node.id not in devices}
        chained = collections.ChainMap(choices, default)
        return Placed(chained, turns, weights, solved.max_steps(), solved.splits, on_meshes)


def _may_shard_for_speed(needed: Sequence[Node]) -> bool:
    """Not a step without feeds, one that is sharded, or one whose random draws could change."""
    return any(isinstance(node.op, Feed) for node in needed) and not any(
        is_annotation(node)
        or (node.op.stateful and not node.op.is_variable and not node.op.variable_inputs)
        for node in needed
    )


def _shapes_of(step: ShapedSignature) -> Hashable:
    return frozenset(step.fed.items())


def _whole_key(key: Hashable) -> Hashable:
    return whole_and_box(key)[0] if isinstance(key, bytes) else key


def _initialised(needed: Sequence[Node]) -> set[int]:
    return {n.inputs[0][0] for n in needed if isinstance(n.op, Assign) and n.op.initializes}


def _dispensable(needed: Sequence[Node]) -> set[int]:
    """The variables that the step initialises, or whose values it does not use."""
    used = {ref[0] for n in needed for ref in n.inputs[isinstance(n.op, Assign | RestoreBeside) :]}
    return _initialised(needed) | {n.id for n in needed if n.op.is_variable and n.id not in used}


def _first(
    devices: Mapping[int, str], group: Sequence[Node], hardware: Hardware, allowed: Sequence[int]
) -> int | None:
    found = (hardware.index[devices[node.id]] for node in group if node.id in devices)
    return next((device for device in found if device in allowed), None) if devices else None


def _key(needed: Sequence[Node], step: ShapedSignature) -> Hashable:
    """The same for a step and for its explanation, which feeds every placeholder."""
    ids = tuple(node.id for node in needed if node.id >= 0)
    return ids, frozenset(step.signature.fetches)
