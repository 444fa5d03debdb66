"""Giving every node a device that honours what was asked for."""

from collections.abc import Mapping, Sequence

from graphspan import errors
from graphspan.graph.device_spec import DeviceSpec
from graphspan.graph.node import Node
from graphspan.placement.colocation import colocation_groups
from graphspan.placement.devices import DeviceSet, matches, without_device
from graphspan.protocol.messages import node_error

_SOFT = "or set ConfigProto(allow_soft_placement=True)"


def place(
    nodes: Sequence[Node], devices: DeviceSet, pinned: Mapping[int, str], *, soft: bool
) -> dict[int, str]:
    """Return the full device name for each node id. Raises InvalidArgumentError.

    `pinned` holds earlier choices that must stand, because those nodes have state. With `soft`, a
    node that cannot have the device it asked for gets a CPU of the same task.
    """
    placer = _Placer(devices, pinned, soft)
    placed: dict[int, str] = {}
    # Most nodes are alone in their group, and ask for one of a few devices.
    usual: dict[tuple[str, bool], str] = {}
    for group in colocation_groups(nodes):
        node = group[0]
        if len(group) > 1 or node.id in pinned:
            device = placer.choose(group)
            placed.update((member.id, device) for member in group)
        elif node.op.follows_input and not node.device and node.inputs[0][0] in placed:
            placed[node.id] = placed[node.inputs[0][0]]
        else:
            key = node.device, node.op.cpu_only
            if key not in usual:
                usual[key] = placer.choose(group)
            placed[node.id] = usual[key]
    return placed


class _Placer:
    def __init__(self, devices: DeviceSet, pinned: Mapping[int, str], soft: bool) -> None:
        self._devices = devices
        self._pinned = pinned
        self._soft = soft

    def choose(self, group: list[Node]) -> str:
        """The device for one colocation group."""
        request, asker = self._combined_request(group)
        needs_cpu = next((node for node in group if node.op.cpu_only), None)
        device = self._devices.best(request, needs_cpu is not None)
        if device is None and self._soft and not any(node.id in self._pinned for node in group):
            device = self._devices.best(without_device(request), cpu_only=True)
        if device is None:
            raise self._no_match(request, asker, needs_cpu)
        for node in group:
            if node.op.variable_inputs and not self._soft:
                self._check_device_type(node, device)
        return device

    def _combined_request(self, group: list[Node]) -> tuple[DeviceSpec, Node]:
        """What the members ask for together, and the last one to narrow that."""
        combined, asker = DeviceSpec(), group[0]
        seen = {""}
        # Nodes with state come first: when requests conflict softly, the earlier one wins.
        for node in sorted(group, key=lambda n: (n.id not in self._pinned, not n.op.stateful)):
            # An op on a variable goes to the variable, whichever task it asks for.
            name = self._pinned.get(node.id, "" if node.op.variable_inputs else node.device)
            if name in seen:
                continue
            seen.add(name)
            request = DeviceSpec.from_string(name)
            merged = request.make_merged_spec(combined)
            if not matches(request, merged) and (not self._soft or node.id in self._pinned):
                raise self._error(
                    node,
                    f"it must sit with {asker.label}, which is on {combined.to_string()}",
                    f"drop its device scope or its colocate_with, {_SOFT}",
                )
            if merged != combined:
                combined, asker = merged, node
        return combined, asker

    def _check_device_type(self, node: Node, device: str) -> None:
        asked = DeviceSpec.from_string(node.device).device_type
        if asked not in (None, "CPU", DeviceSpec.from_string(device).device_type):
            raise self._error(
                node,
                f"it must sit with its variable, which is on {device}",
                f"make it outside the {asked} scope, {_SOFT}",
            )

    def _no_match(self, request: DeviceSpec, asker: Node, needs_cpu: Node | None) -> errors.OpError:
        task = without_device(request)
        if self._devices.best(task) is None:
            return self._error(
                asker,
                f"this session has no task that matches {task.to_string()}",
                "name one of the available tasks, or open the session on a cluster that has it",
            )
        if needs_cpu is not None and self._devices.best(request) is not None:
            return self._error(
                needs_cpu,
                f"it has no kernel for {request.to_string()}",
                f'put it under device("/cpu:0"), {_SOFT}',
            )
        return self._error(
            asker,
            f"no device matches {request.to_string()}",
            f"name one of the available devices, {_SOFT}",
        )

    def _error(self, node: Node, cause: str, fix: str) -> errors.OpError:
        return node_error(
            errors.InvalidArgumentError,
            node.id,
            f"cannot place {node.label}: {cause}.\n"
            f"  requested:  {node.device or 'any device'}\n"
            f"  available:  {self._devices}\n"
            f"  fix:        {fix}.",
        )
