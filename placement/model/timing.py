"""How long each node takes: as measured where a profile has it, and estimated otherwise."""

import collections
import math
import statistics
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from graphspan.graph.node import Node, Ref
from graphspan.graph.op import Cost
from graphspan.graph.types.spec import Shape, Spec
from graphspan.ops.base.core import NoOp
from graphspan.ops.control.control_flow import Exit, LoopVariable, Merge
from graphspan.ops.state.variable_ops import VariableOp
from graphspan.placement.model.hardware import Hardware, Kind, MeasuredLink
from graphspan.protocol.placement import FeedShapes, NodeProfile, Profile

_NO_KERNEL = (VariableOp, NoOp, Merge, LoopVariable, Exit)
_FREE = Cost(0, 0)
# Up to this many elements, a transfer's time says nothing of a link's rate.
_SMALL_TRANSFER = 8192
# Devices whose times for like nodes differ by less than this factor count as equal.
_NOISE = 1.25


class Measured:
    """What a profile says of the nodes of one graph, which it knows by name."""

    def __init__(self, profile: Profile, nodes: Sequence[Node]) -> None:
        self._profile = profile
        self._nodes = nodes
        self._by_name: dict[str, list[NodeProfile]] = {}
        for found in profile.nodes:
            self._by_name.setdefault(found.name, []).append(found)

    def of(self, node: Node) -> Sequence[NodeProfile]:
        """One for each device on which the node was measured."""
        return self._by_name.get(node.name, ())

    def shapes(self) -> dict[Ref, Shape]:
        """The shapes that were seen."""
        seen: dict[Ref, Shape] = {}
        for node in self._nodes if self._by_name else ():
            for found in self.of(node):
                outputs = (((node.id, index), shape) for index, shape in enumerate(found.outputs))
                for ref, shape in (*outputs, *zip(node.inputs, found.inputs, strict=False)):
                    if shape is not None:
                        seen.setdefault(ref, shape)
        return seen

    def links(self) -> dict[tuple[str, str], MeasuredLink]:
        """The links, less what their transfers were too small or too large to show."""
        received = collections.defaultdict(list)
        for name, device, _, _, outputs, _ in self._profile.nodes:
            if name.rpartition("/")[2].startswith("_recv_"):
                received[device].append(math.prod(outputs[0] or ()) if outputs else 0)
        links = {}
        for source, target, latency_s, rate in self._profile.links:
            sizes = received[target]
            if sizes and max(sizes) <= _SMALL_TRANSFER:
                rate = 0.0
            elif sizes and rate:
                latency_s = max(latency_s - 4 * min(sizes) / rate, 0.0)
            links[source, target] = MeasuredLink(latency_s, rate)
        return links

    def slowness(self, hardware: Hardware) -> dict[str, float]:
        """How much slower than expected each device was, at work that others did too."""
        like: dict[object, dict[str, list[float]]] = collections.defaultdict(dict)
        total: dict[str, float] = collections.defaultdict(float)
        for node in self._nodes if self._by_name else ():
            for found in self.of(node):
                if found.device in hardware.index and found.seconds:
                    kind = hardware.kind_named(found.device)
                    key = node.op.type, node.region, found.inputs, found.outputs, kind
                    like[key].setdefault(found.device, []).append(found.seconds)
                    total[found.device] += found.seconds
        own: dict[str, float] = collections.defaultdict(float)
        best: dict[str, float] = collections.defaultdict(float)
        for by_device in like.values():
            if len(by_device) > 1:
                quickest = min(map(statistics.fmean, by_device.values()))
                for device, times in by_device.items():
                    own[device] += sum(times)
                    best[device] += quickest * len(times)
        return {
            device: round(seconds / best[device], 1)
            for device, seconds in own.items()
            if seconds > max(_NOISE * best[device], total[device] / 4)
        }


class Times(NamedTuple):
    """By node id, the seconds in one step on each kind of device."""

    seconds: dict[int, tuple[float, ...]]
    # Whether measurements account for most of them.
    measured: bool


def node_times(
    nodes: Sequence[Node],
    specs: Mapping[Ref, Spec],
    repeats: Mapping[int, float],
    views: set[int],
    hardware: Hardware,
    measured: Measured,
) -> Times:
    """A measurement is scaled by the estimates, to other shapes and to other kinds of device."""
    kinds = hardware.kinds
    seconds = {}
    covered = estimated = 0.0
    for node in nodes:
        free = node.op.is_constant or node.op.is_identity or isinstance(node.op, _NO_KERNEL)
        if free or not repeats[node.id]:
            seconds[node.id] = (0.0,) * len(kinds)
            continue
        inputs = [specs[ref] for ref in node.inputs]
        outputs = [specs[node.id, index] for index in range(len(node.outputs))]
        cost = _FREE if node.id in views else _cost(node, inputs, outputs)
        scale = repeats[node.id]
        estimate = scale * kinds[0].seconds(cost)
        if found := max(measured.of(node), key=lambda found: found.seconds, default=None):
            then = cost
            if node.id not in views:
                then = _cost(node, _seen(inputs, found.inputs), _seen(outputs, found.outputs))
            scale = found.seconds / _kind(hardware, found.device).seconds(then)
            covered += estimate
        estimated += estimate
        seconds[node.id] = tuple([scale * kind.seconds(cost) for kind in kinds])
    return Times(seconds, covered > estimated / 2)


def _kind(hardware: Hardware, device: str) -> Kind:
    if device in hardware.index:
        return hardware.kind_named(device)
    gpu = "GPU" in device.rpartition("/")[2]
    return next((kind for kind in hardware.kinds if kind.gpu == gpu), Kind(gpu))


def _seen(specs: list[Spec], shapes: FeedShapes) -> list[Spec]:
    if len(specs) != len(shapes):
        return specs
    return [
        spec if shape is None or len(shape) != spec.rank else spec._replace(shape=shape)
        for spec, shape in zip(specs, shapes, strict=True)
    ]


def _cost(node: Node, inputs: list[Spec], outputs: list[Spec]) -> Cost:
    try:
        return node.op.cost(inputs, outputs)
    except (IndexError, TypeError, ValueError):  # A guessed shape may have the wrong rank.
        return Cost(0, sum(spec.nbytes or 0 for spec in (*inputs, *outputs)))
