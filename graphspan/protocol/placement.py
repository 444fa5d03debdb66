"""What travels for automatic placement and for predictions."""

from collections.abc import Sequence
from typing import Any, NamedTuple

Dims = tuple[int, ...]
# The shape of each of a step's feeds, in the order of its signature; None where it is not known.
FeedShapes = tuple[Dims | None, ...]

# How many shared variables the master can locate. It forgets the oldest.
MAX_LOCATIONS = 100_000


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


class VariableLocation(NamedTuple):
    """A shared variable that a task holds, as the graph that last assigned it declares it."""

    container: str
    name: str
    dtype: str
    shape: tuple[int | None, ...] | None
    device: str
    # When that step was planned, by the master's clock. It tells which of two copies is stale.
    planned_ns: int


class Profile(NamedTuple):
    """What placement takes from a cost model."""

    # (name, device, seconds, input shapes, output shapes); a shape is None if it was not seen.
    nodes: tuple[tuple[str, str, float, FeedShapes, FeedShapes], ...] = ()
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


class Forecast(NamedTuple):
    """What the simulator says of a step."""

    step_s: float
    interval_s: float
    # (device, busy seconds, bytes of weights, bytes at the peak, limit or None)
    devices: tuple[tuple[str, float, int, int, int | None], ...]
    # Whether most of the time is from a cost model.
    measured: bool
    # The names of the nodes whose shapes had to be assumed.
    assumed: tuple[str, ...]


class Preview(NamedTuple):
    """How the master would run a step."""

    nodes: Sequence[Any]  # (id, device, reason) of each needed node
    transfers: Sequence[Any]  # The fields of each `PlannedTransfer`.
    forecast: Forecast
