"""Giving every node a device that honours what was asked for."""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from graphspan import errors
from graphspan.graph.device_spec import DeviceSpec
from graphspan.graph.node import Node
from graphspan.graph.types import dtypes
from graphspan.placement.rules.colocation import colocation_groups
from graphspan.placement.rules.devices import DeviceSet, matches, without_device
from graphspan.protocol.messages import node_error
from graphspan.protocol.settings import task_of

_SOFT = "or set ConfigProto(allow_soft_placement=True)"


class Choice(NamedTuple):
    """A full device name, and why the node got it."""

    device: str
    reason: str


def place(
    nodes: Sequence[Node], devices: DeviceSet, pinned: Mapping[int, str], *, soft: bool
) -> dict[int, Choice]:
    """Return the choice for each node id. Raises InvalidArgumentError.

    `pinned` holds earlier choices that must stand, because those nodes have state. A variable's
    device depends on its own request alone, so it is the same in every session, whatever else the
    graph holds. With `soft`, a node that cannot have its device gets a CPU of the same task.
    """
    placer = _Placer(nodes, devices, pinned, soft)
    placed: dict[int, Choice] = {}
    for group in colocation_groups(nodes):
        node = group[0]
        if len(group) > 1 or node.id in pinned:
            placed |= placer.place_group(group)
        elif node.op.follows_input and not node.device and node.inputs[0][0] in placed:
            placed[node.id] = Choice(placed[node.inputs[0][0]].device, "it follows its input")
        else:
            placed[node.id] = placer.place_alone(node)
    return placed


def cpu_test(nodes: Sequence[Node]) -> Callable[[Node], bool]:
    """Return a test of whether one of `nodes` has to be on a CPU."""
    strings = {
        (node.id, index)
        for node in nodes
        for index, spec in enumerate(node.outputs)
        if spec.dtype is dtypes.string
    }

    def needs_cpu(node: Node) -> bool:
        if node.op.cpu_only:  # A GPU runs such an op on its own variable through the host.
            return not node.op.variable_inputs
        return bool(strings) and ((node.id, 0) in strings or not strings.isdisjoint(node.inputs))

    return needs_cpu


class _Placer:
    def __init__(
        self, nodes: Sequence[Node], devices: DeviceSet, pinned: Mapping[int, str], soft: bool
    ) -> None:
        self._devices = devices
        self._pinned = pinned
        self._soft = soft
        self._needs_cpu = cpu_test(nodes)
        # Most nodes are alone in their group, and ask for one of a few devices.
        self._usual: dict[tuple[str, bool], Choice] = {}

    def place_alone(self, node: Node) -> Choice:
        needs_cpu = self._needs_cpu(node)
        key = node.device, needs_cpu
        if key not in self._usual:
            request = self._devices.parse(node.device)
            self._usual[key] = self._choose(request, node, node if needs_cpu else None, self._soft)
        return self._usual[key]

    def place_group(self, group: list[Node]) -> dict[int, Choice]:
        fixed = {
            node.id: Choice(self._pinned[node.id], "its state is there")
            for node in group
            if node.id in self._pinned
        }
        fixed |= {n.id: self.place_alone(n) for n in group if n.op.is_variable}
        request, leader = self._combined_request(group, fixed)
        needs_cpu = next(filter(self._needs_cpu, group), None)
        choice = self._choose(request, leader, needs_cpu, self._soft and not fixed)
        follower = Choice(choice.device, f"it must sit with {leader.label}")
        choices = dict.fromkeys((node.id for node in group), follower) | {leader.id: choice} | fixed
        for node in group:
            if node.op.variable_inputs:
                self._check_device_type(node, choice.device)
                choices[node.id] = Choice(choice.device, "it must sit with its variable")
        return choices

    def _combined_request(
        self, group: list[Node], fixed: Mapping[int, Choice]
    ) -> tuple[DeviceSpec, Node]:
        """What the members ask for together, and the last one to narrow that."""
        combined, leader = DeviceSpec(), group[0]
        seen = {""}
        # When requests conflict softly, the earlier one wins.
        for node in sorted(group, key=lambda node: node.id not in fixed):
            # An op on a variable goes to the variable, whichever task it asks for.
            name = "" if node.op.variable_inputs else node.device
            name = fixed[node.id].device if node.id in fixed else name
            if name in seen:
                continue
            seen.add(name)
            request = self._devices.parse(name)
            merged = request.make_merged_spec(combined)
            if not matches(request, merged):
                if self._soft and node.id not in fixed:
                    continue
                raise self._error(
                    node,
                    f"it must sit with {leader.label}, which is on {combined.to_string()}",
                    f"drop its device scope or its colocate_with, {_SOFT}",
                )
            if merged != combined:
                combined, leader = merged, node
        return combined, leader

    def _choose(
        self, request: DeviceSpec, asker: Node, needs_cpu: Node | None, soft: bool
    ) -> Choice:
        device = self._devices.best(request, needs_cpu is not None)
        if device is not None:
            return Choice(device, "as asked" if request != DeviceSpec() else "the default device")
        task = without_device(request)
        if self._devices.best(task) is None:
            raise self._error(
                asker,
                f"this session has no task that matches {task.to_string()}",
                "name an available task, or check the target and ConfigProto.device_filters",
            )
        unusable = self._devices.best(request)
        if unusable is not None and needs_cpu is not None:
            asker, task = needs_cpu, DeviceSpec.from_string(task_of(unusable))
            cause = f"the op has no kernel for {request.to_string()}"
            fix = 'put it under device("/cpu:0")'
        else:
            cause = f"no device matches {request.to_string()}"
            fix = "name one of the available devices"
        device = self._devices.best(task, cpu_only=True)
        if not soft or device is None:
            raise self._error(asker, cause, fix if self._soft else f"{fix}, {_SOFT}")
        return Choice(device, f"soft placement: {cause}")

    def _check_device_type(self, node: Node, device: str) -> None:
        asked = DeviceSpec.from_string(node.device).device_type
        actual = DeviceSpec.from_string(device).device_type
        if not self._soft and asked not in (None, "CPU", actual):
            raise self._error(
                node,
                f"it must sit with its variable, which is on {device}",
                f"make it outside the {asked} scope, {_SOFT}",
            )

    def _error(self, node: Node, cause: str, fix: str) -> errors.OpError:
        return node_error(
            errors.InvalidArgumentError,
            node.id,
            f"cannot place {node.label}: {cause}.\n"
            f"  requested:  {node.device or 'any device'}\n"
            f"  available:  {self._devices}",
            remedy=f"{fix}.",
        )
