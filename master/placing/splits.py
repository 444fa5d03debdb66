"""The shardings that automatic placement tries for a step's constants, feeds and results."""

import types
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import NamedTuple

from graphspan.graph.device_spec import DeviceSpec
from graphspan.graph.node import Node, Ref
from graphspan.graph.types import dtypes
from graphspan.graph.types.spec import Spec
from graphspan.ops.distributed.sharded import ShardOp
from graphspan.placement.model.hardware import Hardware
from graphspan.placement.model.shapes import Shapes
from graphspan.placement.model.work import initial_constants
from graphspan.placement.rules.devices import DeviceSet
from graphspan.protocol.partition import Feed
from graphspan.sharding.mesh import Mesh, Sharding

# By the user's tensor.
Splits = Mapping[Ref, Sharding]
NO_SPLITS: Splits = types.MappingProxyType({})

_AXIS = "workers"
# The shares of a memory above which a tensor is split, first and if that is not enough.
_LARGE, _SIZEABLE = 1 / 2, 1 / 16
# For speed, the weights are split that have at least this share of the largest one's bytes.
_LIKE_LARGEST = 1 / 4
_LEAST_WEIGHT_BYTES = 1 << 20


class Room(NamedTuple):
    """The devices that a request allows. `limit` is the most that any of them can hold."""

    mesh: Mesh
    limit: float


def room_for(requests: Collection[str], devices: DeviceSet, hardware: Hardware) -> Room | None:
    """None unless the requests allow devices of one type that have memories of their own.

    The mesh has one device for each memory, of one job if that has several.
    """
    allowed = [d for d in devices.preferred if all(devices.allows(r, d) for r in requests)]
    memory_of = {name: hardware.memory_of[hardware.index[name]] for name in allowed}
    limit = max((hardware.memories[m].limit or float("inf") for m in memory_of.values()), default=0)
    specs = {name: DeviceSpec.from_string(name) for name in allowed}
    jobs = dict.fromkeys(spec.job for spec in specs.values())
    for kind in dict.fromkeys(spec.device_type for spec in specs.values()):
        for job in (*jobs, None):
            members: dict[int, str] = {}
            for name in devices.names:  # In the cluster's order, which all sessions share.
                if (
                    (spec := specs.get(name))
                    and spec.device_type == kind
                    and job in (None, spec.job)
                ):
                    members.setdefault(memory_of[name], name)
            if len(members) > 1:
                return Room(Mesh({_AXIS: len(members)}, members.values()), limit)
    return None


def along_longest_axis(mesh: Mesh, spec: Spec) -> Sharding:
    """A product with such a tensor then exchanges only what goes with its shorter axes."""
    dims = [length or 0 for length in spec.shape or ()]
    return mesh.split(*[None] * dims.index(max(dims)), _AXIS)


def annotated(
    nodes: Sequence[Node], feeds: Sequence[Ref], splits: Splits, new_ids: Iterator[int]
) -> list[Node]:
    """The nodes, as if the user had passed each of those tensors through `shard`."""
    result, renamed = [], dict[Ref, Ref]()
    for node in nodes:
        result.append(node._replace(inputs=tuple([renamed.get(r, r) for r in node.inputs])))
        for index, spec in enumerate(node.outputs):
            if (ref := _users_ref(node, index, feeds)) in splits:
                op, own = ShardOp(splits[ref]._encoded()), (node.id, index)
                name = f"{node.name}/_shard_{index}"
                shard = Node(next(new_ids), name, op, (own,), (), (spec,), node.device)
                result.append(shard._replace(exact=node.exact, part_of=ref[0]))
                renamed[own] = shard.id, 0
    return result


def _users_ref(node: Node, index: int, feeds: Sequence[Ref]) -> Ref:
    return feeds[node.op.index] if isinstance(node.op, Feed) else (node.id, index)


class _Tensor(NamedTuple):
    node: Node
    spec: Spec
    nbytes: int
    room: Room


class Candidates:
    """Ways to shard one step, the least drastic first."""

    def __init__(
        self,
        needed: Sequence[Node],
        feeds: Sequence[Ref],
        shapes: Shapes,
        devices: DeviceSet,
        hardware: Hardware,
    ) -> None:
        """`shapes` are those of the unsharded step."""
        rooms = {r: room_for([r], devices, hardware) for r in {node.device for node in needed}}
        initial = initial_constants(needed)
        # What the user has annotated stays as they said.
        given = {node.inputs[0] for node in needed if isinstance(node.op, ShardOp)}
        self._tensors: dict[Ref, _Tensor] = {}
        for node in needed:
            op, room = node.op, rooms[node.device]
            if op.is_variable or op.variable_inputs or op.is_identity or node.id in initial:
                continue
            for index, static in enumerate(node.outputs if node.region is None else ()):
                own = node.id, index
                if room and static.shape and static.dtype is not dtypes.string and own not in given:
                    tensor = _Tensor(node, shapes.specs[own], shapes.nbytes(own), room)
                    self._tensors[_users_ref(node, index, feeds)] = tensor

    def for_memory(self) -> list[Splits]:
        """For a step that fits nowhere."""
        large, sizeable = self._weights(self._above(_LARGE)), self._weights(self._above(_SIZEABLE))
        batch = self._batch()
        results = _longest(self._above(_LARGE))
        found = [large, large | batch, sizeable, sizeable | results, sizeable | batch]
        found.append(_longest(self._above(_SIZEABLE)))
        return [own for index, own in enumerate(found) if own and own not in found[:index]]

    def for_speed(self) -> list[Splits]:
        """The batch, and the largest weights."""
        sizes = (own.nbytes for own in self._tensors.values() if own.node.op.is_constant)
        least = max(_LIKE_LARGEST * max(sizes, default=0), _LEAST_WEIGHT_BYTES)
        large = {ref: own for ref, own in self._tensors.items() if own.nbytes >= least}
        return [own for own in (self._batch(), self._weights(large)) if own]

    def _above(self, share: float) -> dict[Ref, _Tensor]:
        return {r: own for r, own in self._tensors.items() if own.nbytes > share * own.room.limit}

    def _weights(self, tensors: Mapping[Ref, _Tensor]) -> dict[Ref, Sharding]:
        return _longest({ref: own for ref, own in tensors.items() if own.node.op.is_constant})

    def _batch(self) -> dict[Ref, Sharding]:
        """The first axis of the largest feed, and of the others that are as long."""
        fed = {ref: own for ref, own in self._tensors.items() if isinstance(own.node.op, Feed)}
        lengths = {ref: (own.spec.shape or (0,))[0] or 0 for ref, own in fed.items()}
        rows = lengths[max(fed, key=lambda ref: fed[ref].nbytes)] if fed else 0
        return {r: own.room.mesh.split(_AXIS) for r, own in fed.items() if lengths[r] == rows > 1}


def _longest(tensors: Mapping[Ref, _Tensor]) -> dict[Ref, Sharding]:
    return {ref: along_longest_axis(own.room.mesh, own.spec) for ref, own in tensors.items()}
