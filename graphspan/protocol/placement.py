"""What travels for automatic placement and for predictions."""

from collections.abc import Sequence
from typing import Any, NamedTuple

Dims = tuple[int, ...]
# The shape of each of a step's feeds, in the order of its signature; None where it is not known.
FeedShapes = tuple[Dims | None, ...]


class TaskTraits(NamedTuple):
    """What the planner knows of a task, beyond the names of its devices."""

    # Tasks with the same host can share memory.
    host: str = ""
    # The threads that one kernel may use.
    threads: int = 1
    # `JobSpec.memory_limit`.
    memory_limit: int | None = None
    # (full device name, bytes) for each device with a memory of its own: the GPUs.
    device_memory: tuple[tuple[str, int], ...] = ()


class NodeProfile(NamedTuple):
    """One node, as it was measured on one device. A shape is None if it was not seen."""

    name: str
    device: str
    seconds: float
    inputs: FeedShapes
    outputs: FeedShapes
    output_bytes: tuple[int, ...]


class Profile(NamedTuple):
    """What placement and Recv scheduling take from a cost model."""

    nodes: Sequence[NodeProfile] = ()
    # (source device, target device, latency in seconds, bytes per second)
    links: tuple[tuple[str, str, float, float], ...] = ()


class Goal(NamedTuple):
    """An `AutoPlacement`."""

    objective: str = "latency"
    profile: Profile = Profile()
    # (tensor name, its largest shape)
    max_shapes: tuple[tuple[str, tuple[int | None, ...]], ...] = ()
    max_dimension: int = 0
    memory_limit: int = 0
    shard: bool = True


class PlannedTransfer(NamedTuple):
    """A tensor that goes between two devices. `wire_bytes` is None if its shape is not known."""

    name: str
    source: str
    target: str
    wire_bytes: int | None


class PlannedCollective(NamedTuple):
    """An exchange among the devices of a mesh. `wire_bytes` is None if a shape is not known."""

    kind: str
    # The node whose tensor is exchanged; several, with commas, if they are combined.
    name: str
    # The id of the node that needs it so.
    cause: int
    wire_bytes: int | None
    # The type of the op that needs it only because it has no sharding rule, if that is so.
    no_rule: str = ""


class PlannedLayout(NamedTuple):
    """How the first output of each of some nodes lies on a mesh."""

    nodes: Sequence[int]
    sharding: tuple[Any, ...]  # Encoded.
    devices: tuple[str, ...]
    dtype: str
    shape: tuple[int | None, ...] | None
    # Each axis that is split, with its ranges if they are known.
    ranges: tuple[tuple[int, tuple[tuple[int, int], ...] | None], ...]
    # The mesh axes along which the parts have yet to be summed.
    partial: tuple[str, ...]


class PlannedSpread(NamedTuple):
    """Nodes that run on all the devices of a mesh, for one reason."""

    nodes: Sequence[int]
    devices: Sequence[str]
    reason: str


class DeviceLoad(NamedTuple):
    """What one step asks of one device.

    weight_bytes: the variables and constants that it holds between steps.
    peak_bytes: those and the step's live tensors, at the worst moment.
    memory_limit: its own, or that of its task, which all the task's CPU devices share.
    """

    device: str
    busy_s: float
    weight_bytes: int
    peak_bytes: int
    memory_limit: int | None


class Prediction(NamedTuple):
    """What the simulator says of a step. See `Plan`."""

    step_s: float = 0.0
    interval_s: float = 0.0
    devices: Sequence[DeviceLoad] = ()
    measured: bool = False
    assumed: tuple[str, ...] = ()


class Preview(NamedTuple):
    """How the master would run a step."""

    nodes: Sequence[tuple[int, str, str]]  # (id, device, reason) of each needed node
    transfers: Sequence[PlannedTransfer]
    prediction: Prediction
    layouts: Sequence[PlannedLayout] = ()
    collectives: Sequence[PlannedCollective] = ()
    # For these nodes, it overrides what `nodes` says.
    spreads: Sequence[PlannedSpread] = ()
