"""Placing a session's steps from their costs, and keeping what earlier steps have settled."""

import collections
import contextlib
import functools
from collections.abc import Hashable, Mapping, Sequence

from graphspan import errors
from graphspan.graph.node import Node, Ref
from graphspan.graph.types.spec import Shape
from graphspan.master.passes.prune import new_node_ids, prune
from graphspan.master.placing.estimates import Estimator, ShapedSignature
from graphspan.master.placing.for_speed import faster_in_parts
from graphspan.master.placing.large_variables import VariableSharder
from graphspan.master.placing.locations import VariableLocator, is_whole_variable
from graphspan.master.placing.ordinary import OrdinaryPlacer
from graphspan.master.placing.placed import Placed, placed_as
from graphspan.master.placing.purpose import all_results
from graphspan.master.placing.solving import Solved, Solver
from graphspan.master.placing.splits import NO_SPLITS, Splits
from graphspan.master.placing.state import StateLocations
from graphspan.ops.state.variable_ops import Assign
from graphspan.placement.model.hardware import Hardware
from graphspan.placement.model.memory import Resident
from graphspan.placement.model.work import Weight
from graphspan.placement.rules.devices import DeviceSet
from graphspan.placement.search.shortage import shortage
from graphspan.protocol.partition import LargeConst
from graphspan.protocol.parts import whole_and_box

_MAX_KEPT = 256
# Each set of shapes needs a sharded plan of its own. With more, a step is not sharded for speed.
_MAX_SHARDED_SHAPES = 4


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
        self._state = state = StateLocations(devices, ordinary, locator, locations)
        self._solver = Solver(graph, devices, estimator, ordinary, state, self.resident)
        self._variables = VariableSharder(graph, devices, locator)
        self._kept: dict[Hashable, Placed] = {}
        # Where steps use large constants, and all the weights that they hold.
        self._beside_constants: dict[int, str] = {}
        self._weights: dict[str, dict[Hashable, Weight]] = collections.defaultdict(dict)
        self._fed: dict[Ref, Shape] = {}
        self._overall: tuple[object, Mapping[int, str]] = None, {}

    def with_sharded_variables(self, needed: list[Node]) -> list[Node]:
        """The nodes to `place`, among which the variables that fit no device are sharded."""
        if self._estimator.goal.shard and any(node.op.is_variable for node in needed):
            self._variables.choose(self._estimator.hardware(), self._state.own)
        return self._variables.applied(needed)

    def place(self, needed: Sequence[Node], step: ShapedSignature) -> Placed:
        """Raises ResourceExhaustedError, InvalidArgumentError or UnavailableError.

        Only `keep` settles anything.
        """
        if self._state.catch_up(needed):
            self._kept.clear()
        kept = self._kept.get(_key(needed, step))
        if kept and len({*(kept.shapes or ()), _shapes_of(step)}) <= _MAX_SHARDED_SHAPES:
            return kept
        self._fed.update(step.fed)
        locations = {**self._state.shared(needed), **self._state.own}
        new = [n.id for n in needed if is_whole_variable(n) and n.id not in locations]
        overall = self._place_whole_graph(locations) if new else self._overall[1]
        locations |= {variable: overall[variable] for variable in new if variable in overall}

        def solve(splits: Splits, profiled: bool = True) -> Solved:
            estimate = self._solver.estimate(needed, step, splits=splits, profiled=profiled)
            solved = self._solver.solve(
                estimate, needed, locations, overall, self._beside_constants
            )
            if any(solved.outcome.excess) and self._beside_constants:
                solved = self._solver.solve(estimate, needed, locations, overall, {})
            return solved._replace(splits=splits)

        def placed(solved: Solved) -> Placed:
            default = self._ordinary.place(needed)
            return placed_as(solved, needed, default, locations, goal.objective)

        goal = self._estimator.goal
        candidates = functools.partial(self._solver.candidates, needed, step)
        solved, may_shard = solve(NO_SPLITS), goal.shard and not self._state.absent
        if not any(solved.outcome.excess):
            if not may_shard or kept:
                return placed(solved)
            has_profile = bool(goal.profile.nodes)
            faster = faster_in_parts(needed, solved, solve, candidates, self._devices, has_profile)
            return placed(faster)._replace(shapes=frozenset()) if faster else placed(solved)
        excesses = []
        for splits in candidates().for_memory() if may_shard else ():
            trial = solve(splits)
            if not any(trial.outcome.excess):
                return placed(trial)
            excesses.append(sum(trial.outcome.excess))
        assumed = solved.estimate.shapes.assumed
        raise shortage(solved.problem, solved.outcome, assumed, min(excesses, default=None))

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
                    self._state.own[node.id] = placed.choices[node.id].device
            elif node.id >= 0 and any(source in large for source, _ in node.inputs):
                self._beside_constants[node.id] = placed.choices[node.id].device
        for device, weights in placed.weights.items():
            self._weights[device].update(
                {k: w for k, w in weights.items() if _whole_key(k) not in dropped}
            )

    def note_resize(self) -> None:
        """Place each step afresh. State stays where it is, if its device does."""
        names = set(self._devices.names)
        self._state.note_resize()
        self._variables.note_resize()
        self._kept.clear()
        self._overall = None, {}
        self._beside_constants = {n: d for n, d in self._beside_constants.items() if d in names}
        for device in self._weights.keys() - names:
            del self._weights[device]

    def resident(self, hardware: Hardware) -> Resident:
        """The weights that earlier steps left in each memory."""
        resident: dict[int, dict[Hashable, Weight]] = {}
        for device, weights in self._weights.items():
            resident.setdefault(hardware.memory_of[hardware.index[device]], {}).update(weights)
        return resident

    def choices(self, variable: Node) -> frozenset[str]:
        """The devices that its request allows."""
        return self._state.choices(variable)

    def _place_whole_graph(self, locations: Mapping[int, str]) -> Mapping[int, str]:
        """As if one step computed everything. That step never runs, so it need not fit."""
        signature, initializers = all_results(self._graph)
        key = signature.targets, initializers, dict(self._fed), self._state.absent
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
                estimate = self._solver.estimate(
                    needed, ShapedSignature(signature, self._fed), setup
                )
                devices = self._solver.solve(estimate, needed, locations, {}, {}).devices()
            self._overall = key, {node: device for node, device in devices.items() if node >= 0}
        return self._overall[1]


def _shapes_of(step: ShapedSignature) -> Hashable:
    return frozenset(step.fed.items())


def _whole_key(key: Hashable) -> Hashable:
    return whole_and_box(key)[0] if isinstance(key, bytes) else key


def _key(needed: Sequence[Node], step: ShapedSignature) -> Hashable:
    """The same for a step and for its explanation, which feeds every placeholder."""
    ids = tuple(node.id for node in needed if node.id >= 0)
    return ids, frozenset(step.signature.fetches)
