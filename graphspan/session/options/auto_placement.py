"""The option that has the master place a graph from its costs."""

import copy
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from graphspan.graph.tensor import TensorLike
from graphspan.graph.types.tensor_shape import as_shape
from graphspan.protocol.placement import Dims, Goal, NodeProfile, Profile
from graphspan.session.options.fields import Options, count, flag, one_of, option
from graphspan.tracing.cost_model import CostModel, OutputInfo


def _cost_model(value: Any) -> CostModel | None:
    if not isinstance(value, CostModel | None):
        raise TypeError("it must be a CostModel, from session.cost_model or CostModel.load(path)")
    return value


def _shapes_by_name(value: Any) -> dict[str, tuple[int | None, ...]]:
    if not isinstance(value, Mapping):
        raise TypeError("it must map tensors or their names to shapes, as {x: [64, 128]} does")
    shapes = {}
    for key, given in value.items():
        if not isinstance(key, TensorLike | str):
            raise TypeError(f"the key {key!r} must be a tensor or its name")
        name = key if isinstance(key, str) else key._as_tensor().name
        if (shape := as_shape(given)) is None:
            raise ValueError(f"the shape of {name!r} must list its dimensions")
        shapes[name if ":" in name else f"{name}:0"] = shape
    return shapes


@dataclass
class AutoPlacement(Options):
    """As `ConfigProto.auto_placement`, gives each node the best of the devices that it allows.

    objective: "latency" minimises the time of one step. "throughput" minimises the slowest stage
        of a pipeline, for `Session.map` and `Session.submit`.
    cost_model: measured costs, to use in place of estimates from the shapes.
    max_shapes: the largest shape of a tensor, by the tensor or its name, to plan memory for.
        Without one, a signature is planned for the feeds of its first run.
    max_dimension: the bound of each dimension that neither those nor the shape rules give; 0
        assumes 32.
    memory_limit: plan as if no task could hold more bytes than this; 0 leaves it to
        `JobSpec.memory_limit`, which is the only one that workers enforce.
    shard: whether to split a tensor over several devices, if it fits none of them or if that is
        clearly faster.
    """

    objective: str = option("latency", one_of("latency", "throughput"))
    cost_model: CostModel | None = option(None, _cost_model)
    max_shapes: Mapping[Any, Any] = option({}, _shapes_by_name)
    max_dimension: int = option(0, count)
    memory_limit: int = option(0, count)
    shard: bool = option(True, flag)


def optional_auto_placement(value: Any) -> AutoPlacement | None:
    """The check of `ConfigProto.auto_placement`."""
    if isinstance(value, Mapping):
        return AutoPlacement(**value)
    if not isinstance(value, AutoPlacement | None):
        raise TypeError('it must be an AutoPlacement, such as AutoPlacement(objective="latency")')
    return copy.copy(value)


def goal_of(options: AutoPlacement | None) -> Goal | None:
    """What the master is told."""
    if options is None:
        return None
    shapes = tuple(_shapes_by_name(options.max_shapes).items())
    profile = profile_of(options.cost_model)
    return Goal(
        options.objective,
        profile,
        shapes,
        options.max_dimension,
        options.memory_limit,
        options.shard,
    )


def profile_of(model: CostModel | None) -> Profile:
    """The part of a cost model that the master needs."""
    if model is None:
        return Profile()
    shapes = {node.id: tuple(map(_dims, node.output_info)) for node in model.node}
    by_port = {(source, port): s for source, own in shapes.items() for port, s in enumerate(own)}
    nodes = tuple(
        NodeProfile(
            node.name,
            node.device,
            node.compute_cost / 1e6,
            tuple(by_port.get((i.preceding_node, i.preceding_port)) for i in node.input_info),
            shapes[node.id],
            tuple(output.size for output in node.output_info),
        )
        for node in model.node
    )
    links = tuple((k.source, k.target, k.latency_us / 1e6, k.bytes_per_s) for k in model.link)
    return Profile(nodes, links)


def _dims(output: OutputInfo) -> Dims | None:
    if getattr(output.shape, "unknown_rank", False):
        return None
    dims = tuple(map(int, output.shape))
    return None if min(dims, default=0) < 0 or (not dims and not output.size) else dims
