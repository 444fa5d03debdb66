"""Where a step's nodes would run, and why."""

from collections.abc import Iterable
from typing import NamedTuple


class NodePlacement(NamedTuple):
    """One node of a `Plan`. `requested` is empty if it asked for no device."""

    name: str
    op: str
    requested: str
    device: str
    reason: str
    origin: str  # "file:line"

    def __str__(self) -> str:
        asked = self.requested or "any device"
        return f"{self.name}: ({self.op}): {self.device}  [asked for {asked}; {self.reason}]"


class PlannedTransfer(NamedTuple):
    """A tensor that goes between two devices. `wire_bytes` is None if its shape is not known."""

    name: str
    source: str
    target: str
    wire_bytes: int | None


class Plan:
    """What `Session.explain` returns. Print it for a line on each node that the step needs."""

    def __init__(
        self, nodes: Iterable[NodePlacement], transfers: Iterable[PlannedTransfer]
    ) -> None:
        self.nodes = list(nodes)
        self.transfers = list(transfers)

    @property
    def placement(self) -> dict[str, str]:
        """The full device name for each node name."""
        return {node.name: node.device for node in self.nodes}

    def to_html(self) -> str:
        """A self-contained page with each node's device and reason, and the bytes between them."""
        from graphspan.tracing.report.plan_page import plan_page

        return plan_page(self)

    def _repr_html_(self) -> str:
        from graphspan.tracing.report.parts import framed

        return framed(self.to_html())

    def __str__(self) -> str:
        return "\n".join(map(str, self.nodes))

    def __repr__(self) -> str:
        return f"<Plan of {len(self.nodes)} nodes on {len({n.device for n in self.nodes})} devices>"
