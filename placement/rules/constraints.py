"""The devices among which automatic placement may choose for each node."""

from collections.abc import Mapping, Sequence

from graphspan import errors
from graphspan.graph.device_spec import DeviceSpec
from graphspan.graph.node import Node
from graphspan.ops.distributed.sharded import Anchor
from graphspan.placement.rules.devices import DeviceSet, matches, without_device
from graphspan.placement.rules.placer import Choice, cpu_test
from graphspan.protocol.messages import node_error


class Constraints:
    """Devices go by their index in `devices.preferred`."""

    def __init__(
        self,
        nodes: Sequence[Node],
        devices: DeviceSet,
        default: Mapping[int, Choice],
        homes: Mapping[int, str],
    ) -> None:
        """`default` is the ordinary placement of `nodes`. Those in `homes` have state there."""
        self._devices = devices
        self._default = default
        self._homes = homes
        self._needs_cpu = cpu_test(nodes)
        self._names = devices.preferred
        self._specs = [DeviceSpec.from_string(name) for name in self._names]
        self._known: dict[object, tuple[int, ...]] = {}

    def allowed(self, group: Sequence[Node]) -> tuple[int, ...]:
        """Those that suit all of a colocation group. Raises InvalidArgumentError."""
        first = group[0].op
        if isinstance(first, Anchor) and (
            at := self._devices.best(self._devices.parse(first.device))
        ):
            return (self._names.index(at),)
        default = self._default[group[0].id].device
        if not all(node.op.is_movable for node in group):
            requests = frozenset([default])
        else:
            # An op on a variable goes to the variable, whichever task it asks for.
            requests = frozenset(node.device for node in group if not node.op.variable_inputs)
        key = default, requests, any(map(self._needs_cpu, group))
        if key not in self._known:
            self._known[key] = self._matching(*key)
        allowed = self._known[key]
        for node in group:
            if (home := self._homes.get(node.id)) is not None:
                if (index := self._names.index(home)) not in allowed:
                    raise _conflict(node, home, self._names[allowed[0]])
                allowed = (index,)
        return allowed

    def _matching(self, default: str, requests: frozenset[str], cpu: bool) -> tuple[int, ...]:
        """The default device comes first. What it does not honour, soft placement has dropped."""
        first = self._names.index(default)
        honoured = [
            request if matches(request, self._specs[first]) else without_device(self._specs[first])
            for request in map(self._devices.parse, requests)
        ]
        others = [
            index
            for index, spec in enumerate(self._specs)
            if index != first
            and (spec.device_type == "CPU" or not cpu)
            and all(matches(request, spec) for request in honoured)
        ]
        return (first, *others)


def _conflict(node: Node, home: str, wanted: str) -> errors.OpError:
    return node_error(
        errors.InvalidArgumentError,
        node.id,
        f"cannot place {node.label}: automatic placement has put its state on {home}, but it must "
        f"now sit with a node on {wanted}.",
        remedy="build the whole graph before the first step, give it a device, or close "
        "the other sessions that use it and initialise it again. If it is older than the master's "
        "last restart, first clear it with Session.reset.",
    )
