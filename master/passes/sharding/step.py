"""The whole pass, for one step."""

import functools
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from typing import NamedTuple

from graphspan import errors
from graphspan.graph.node import Node
from graphspan.graph.op import Op
from graphspan.graph.types.spec import Shape
from graphspan.master.passes.narrow import initial_values
from graphspan.master.passes.sharding.accesses import keep_order_of_accesses
from graphspan.master.passes.sharding.describe import Description, describe
from graphspan.master.passes.sharding.expansion.builder import Builder
from graphspan.master.passes.sharding.expansion.convert import Converter
from graphspan.master.passes.sharding.expansion.cutting import Cutter
from graphspan.master.passes.sharding.expansion.expand import Expansion
from graphspan.master.passes.sharding.expansion.wiring import Wiring
from graphspan.master.passes.sharding.infer import ANNOTATIONS, Inference
from graphspan.master.passes.sharding.specs import StepSpecs
from graphspan.master.passes.sharding.stored import stored_parts
from graphspan.master.passes.sharding.tensor_arrays import shape_tensor_arrays
from graphspan.ops.distributed.stored import Keep, ReadStored
from graphspan.placement.rules.devices import DeviceSet
from graphspan.protocol.messages import node_error
from graphspan.protocol.partition import Feed
from graphspan.protocol.parts import StepParts
from graphspan.sharding.boxes import Box
from graphspan.sharding.mesh import Mesh, decode_sharding


class Sharded(NamedTuple):
    """A step's nodes for each device, with what the client has to know of them."""

    nodes: list[Node]
    parts: StepParts
    # Only `explain` needs this, so only that pays for it.
    describe: Callable[[], Description]


def is_annotation(node: Node) -> bool:
    """Whether the node names a mesh or an Array. A step without such a node is not sharded."""
    return isinstance(node.op, (*ANNOTATIONS, ReadStored, Keep))


def _mesh_of(op: Op) -> Mesh | None:
    if isinstance(op, ReadStored):
        return op.layout and op.layout.mesh
    encoded = op.sharding if isinstance(op, (*ANNOTATIONS, Keep)) else None
    return encoded and decode_sharding(encoded).mesh


def shard_step(
    nodes: Sequence[Node],
    fed: Mapping[int, Shape],
    devices: DeviceSet,
    host_of: Callable[[str], Hashable],
    narrows: bool,
    new_ids: Iterator[int],
) -> Sharded:
    """The result serves only for feeds of the shapes `fed`, which are by their index.

    Raises InvalidArgumentError.
    """
    meshes: dict[Mesh, list[str]] = {}
    for node in nodes:
        if (mesh := _mesh_of(node.op)) is not None:
            meshes[mesh] = meshes.get(mesh) or _full_names(mesh, devices, node)
    if narrows:
        exact = initial_values({node.id: node for node in nodes})
        nodes = [node._replace(exact=True) if node.id in exact else node for node in nodes]
    nodes = keep_order_of_accesses(nodes)
    specs = StepSpecs(nodes, fed)
    if shaped := shape_tensor_arrays(nodes, specs, new_ids):
        nodes, specs = shaped, StepSpecs(shaped, fed)
    inference = Inference(nodes, specs, new_ids)
    builder = Builder(new_ids, narrows)
    cutter = Cutter(builder, meshes.__getitem__, host_of)
    fetches = Expansion(Wiring(inference, specs, builder, Converter(builder, cutter))).fetches

    kept, feeds = builder.finish(), list[tuple[int, Box | None]]()
    for position, node in enumerate(kept):
        if isinstance(node.op, Feed):
            kept[position] = node._replace(name=f"_feed_{len(feeds)}", op=Feed(len(feeds)))
            feeds.append((node.op.index, cutter.fed_boxes.get(node.id)))
    described = functools.partial(describe, inference, specs, meshes, builder.exchanges)
    return Sharded(kept, StepParts(feeds, fetches, *stored_parts(inference, specs)), described)


def _full_names(mesh: Mesh, devices: DeviceSet, node: Node) -> list[str]:
    found: dict[str, str] = {}
    for name in mesh.devices:
        device = devices.best(devices.parse(name))
        if device is None or device in found:
            problem = (
                f"this session has no device {name}"
                if device is None
                else f"{found[device]} and {name} are both {device}"
            )
            raise node_error(
                errors.InvalidArgumentError,
                node.user_id,
                f"cannot use the mesh of {node.label}: {problem}.\n  available:  {devices}",
                remedy="give the Mesh a different one of the available devices for each place.",
            )
        found[device] = name
    return list(found)
