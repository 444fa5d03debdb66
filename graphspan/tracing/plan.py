"""Where a step's nodes would run and why, and what that would cost."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

from graphspan.graph.types.dtypes import as_dtype
from graphspan.graph.types.spec import Spec
from graphspan.protocol.placement import PlannedTransfer, Prediction
from graphspan.sharding.mesh import Sharding
from graphspan.tracing.labels import short_names


class NodePlacement(NamedTuple):
    """One node of a `Plan`. `requested` is empty if it asked for no device.

    For a node that runs on a mesh, `device` has the names of all its devices, with commas.
    """

    name: str
    op: str
    requested: str
    device: str
    reason: str
    origin: str  # "file:line"

    @property
    def devices(self) -> list[str]:
        """Each device on which it runs."""
        return self.device.split(", ")

    def __str__(self) -> str:
        asked = self.requested or "any device"
        where = short_names(self.devices) if ", " in self.device else self.device
        return f"{self.name}: ({self.op}): {where}  [asked for {asked}; {self.reason}]"


class TensorLayout(NamedTuple):
    """How the first output of the node `name` lies on a mesh.

    ranges: for each axis that is split, the start and stop at each place along its mesh axis; None
        if only the step's data decides the length.
    partial: the mesh axes along which the devices hold terms that have yet to be summed.
    devices: the full names of the mesh's devices.
    origin: the file and line that made the node.
    """

    name: str
    sharding: Sharding
    dtype: str
    shape: tuple[int | None, ...] | None
    ranges: Mapping[int, tuple[tuple[int, int], ...] | None]
    partial: tuple[str, ...]
    devices: tuple[str, ...]
    origin: str

    @property
    def nbytes(self) -> int | None:
        """The size of the whole tensor, if its shape is known."""
        return Spec(as_dtype(self.dtype), self.shape).nbytes


class Collective(NamedTuple):
    """An exchange among the devices of a mesh.

    kind: "all-reduce", "all-gather", "reduce-scatter", "all-to-all" or "halo exchange".
    name: the node whose tensor is exchanged; several, with commas, if they travel together.
    wire_bytes: what all devices send, or None if a shape is not known.
    cause: the node that needs the exchange.
    origin: the file and line that made that node.
    no_rule: the op's type, if it gathers only because it has no sharding rule; or else empty.
    """

    kind: str
    name: str
    wire_bytes: int | None
    cause: str
    origin: str
    no_rule: str = ""


_NO_PREDICTION = Prediction()


class Plan:
    """What `Session.explain` returns. Print it for the prediction, the cuts and each node.

    transfers: the cuts.
    layouts: how each tensor that is on a mesh lies there.
    collectives: the exchanges among a mesh's devices, whose messages are among the transfers.
    predicted_step_s: the time of one step on its own.
    predicted_interval_s: the time between results when steps are pipelined: the slowest stage.
    devices: the time and memory of each device that the step uses.
    measured: whether the times come from a cost model, and not from estimates.
    assumed_shapes: the nodes whose shapes nothing gave, so that the figures rest on a guess.
    """

    def __init__(
        self,
        nodes: Iterable[NodePlacement],
        transfers: Iterable[PlannedTransfer],
        prediction: Prediction = _NO_PREDICTION,
        layouts: Iterable[TensorLayout] = (),
        collectives: Iterable[Collective] = (),
    ) -> None:
        self.nodes = list(nodes)
        self.transfers = list(transfers)
        self.layouts = list(layouts)
        self.collectives = list(collectives)
        self.predicted_step_s = prediction.step_s
        self.predicted_interval_s = prediction.interval_s
        self.devices = list(prediction.devices)
        self.measured = prediction.measured
        self.assumed_shapes = list(prediction.assumed)

    @property
    def placement(self) -> dict[str, str]:
        """The full device name for each node name. See `NodePlacement` for a node on a mesh."""
        return {node.name: node.device for node in self.nodes}

    @property
    def shardings(self) -> dict[str, Sharding]:
        """The sharding of each node that is on a mesh, by its name."""
        return {layout.name: layout.sharding for layout in self.layouts}

    @property
    def predicted_peak_bytes(self) -> dict[str, int]:
        """The most memory that each device needs, for weights and live tensors."""
        return {load.device: load.peak_bytes for load in self.devices}

    def summary(self) -> str:
        """The predicted time, each device's time and memory, the layouts, collectives and cuts."""
        from graphspan.tracing.report.plan_text import plan_summary

        return plan_summary(self)

    def to_html(self) -> str:
        """A self-contained page with the prediction, layouts and cuts, and each node's device."""
        from graphspan.tracing.report.plan_page import plan_page

        return plan_page(self)

    def _repr_html_(self) -> str:
        from graphspan.tracing.report.parts import framed

        return framed(self.to_html())

    def __str__(self) -> str:
        return "\n".join([self.summary(), "", *map(str, self.nodes)])

    def __repr__(self) -> str:
        places = {node.device: node for node in self.nodes}.values()
        devices = {device for node in places for device in node.devices}
        return f"<Plan of {len(self.nodes)} nodes on {len(devices)} devices>"
