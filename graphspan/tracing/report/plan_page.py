"""The page for a plan."""

from collections import defaultdict

from graphspan._wording import clipped, counted, duration, size
from graphspan.tracing.labels import in_order, short_name
from graphspan.tracing.plan import NodePlacement, Plan
from graphspan.tracing.report import parts
from graphspan.tracing.report.markup import Html, join, table, tag
from graphspan.tracing.report.plan_text import basis, peak
from graphspan.tracing.report.traffic import Link, links_of, traffic, volume

_ROWS = 10
# Longer lists start folded.
_OPEN_NODES, _OPEN_NAMES = 200, 8


def plan_page(plan: Plan) -> str:
    """Return the whole document."""
    on_device: dict[str, list[NodePlacement]] = defaultdict(list)
    for node in plan.nodes:
        on_device[node.device].append(node)
    links = links_of(plan.transfers)
    devices = in_order([*on_device, *(end for link in links for end in (link.source, link.target))])
    captions = {device: counted(len(on_device[device]), "node") for device in devices}
    unfolded = len(plan.nodes) <= _OPEN_NODES
    return parts.page(
        "graphspan: plan",
        _header(plan, links, len(devices)),
        _prediction(plan) if plan.devices else "",
        parts.section(
            "traffic",
            "Bytes between devices",
            "From the feeds' shapes. A dashed arrow also has tensors of unknown size.",
            traffic(captions, links),
        ),
        _largest_transfers(plan) if plan.transfers else "",
        parts.section(
            "placement",
            "Each node's device, and why",
            "Nodes that one line made, and that are on a device for the same reason, share a row.",
            *(_placement(d, on_device[d], unfolded) for d in devices if on_device[d]),
        ),
    )


def _header(plan: Plan, links: list[Link], devices: int) -> Html:
    headline = f"{counted(len(plan.nodes), 'node')} on {counted(devices, 'device')}"
    explanation: list[str] = ["Nothing passes between devices."]
    if links:
        headline += f", with {counted(len(plan.transfers), 'transfer')} between them"
        explanation = []
    if links and links[0].known_bytes:
        busiest = links[0]
        ends = parts.route(busiest.source, busiest.target)
        explanation = ["The busiest link is ", ends, f", with {volume(busiest)}. "]
    if unknown := sum(link.unknown for link in links):
        explanation.append(
            f"Only a traced step can tell the size of {counted(unknown, 'transfer')}."
        )
    predicted = {}
    if plan.devices:
        predicted = {
            "Predicted step time": duration(1e6 * plan.predicted_step_s),
            "Peak memory": size(max(plan.predicted_peak_bytes.values())),
        }
    return parts.header(
        "graphspan · plan",
        headline,
        tag("p", *explanation),
        figures={
            **predicted,
            "Devices": f"{devices:,}",
            "Nodes": f"{len(plan.nodes):,}",
            "Links": f"{len(links):,}",
            "Sent between devices": volume(*links),
        },
    )


def _prediction(plan: Plan) -> Html:
    rows = [
        [
            parts.device_name(load.device),
            duration(1e6 * load.busy_s),
            parts.bar([("compute", load.busy_s)], plan.predicted_step_s),
            size(load.weight_bytes),
            peak(load),
        ]
        for load in plan.devices
    ]
    return parts.section(
        "prediction",
        "Predicted time and memory",
        f"A step takes {duration(1e6 * plan.predicted_step_s)}. Pipelined, a result comes every "
        f"{duration(1e6 * plan.predicted_interval_s)}. {basis(plan)}",
        table(["Device", ">Busy", "Share of the step", ">Weights", ">Peak memory"], rows),
    )


def _largest_transfers(plan: Plan) -> Html:
    ranked = sorted(plan.transfers, key=lambda transfer: -(transfer.wire_bytes or 0))
    known = [transfer for transfer in ranked if transfer.wire_bytes is not None]
    # These have a batch dimension as a rule, so they may well be the largest.
    unknown = [transfer for transfer in ranked if transfer.wire_bytes is None]
    shown = known[:_ROWS] + unknown[:_ROWS]
    rows = [
        [
            parts.code(transfer.name),
            parts.route(transfer.source, transfer.target),
            "unknown" if transfer.wire_bytes is None else size(transfer.wire_bytes),
        ]
        for transfer in shown
    ]
    rest = len(ranked) - len(shown)
    return parts.section(
        "transfers",
        "Largest transfers",
        "These are the cuts. A tensor goes once to each device that uses it.",
        table(["Tensor", "Link", ">Bytes"], rows),
        parts.note(f"And {counted(rest, 'more transfer')}.") if rest else "",
    )


def _placement(device: str, nodes: list[NodePlacement], unfolded: bool) -> Html:
    groups: dict[tuple[str, str, str], list[NodePlacement]] = defaultdict(list)
    for node in nodes:
        groups[node.origin, node.requested, node.reason].append(node)
    rows = [
        [
            _names(group),
            parts.place_in_code(origin),
            clipped(requested) or "any device",
            clipped(reason, 300),
        ]
        for (origin, requested, reason), group in groups.items()
    ]
    name = tag("b", clipped(short_name(device)))
    summary = tag("summary", name, " ", tag("small", f"{counted(len(nodes), 'node')} · {device}"))
    listing = table(["Nodes", "Made at", "Asked for", "Why here"], rows)
    return tag("details", summary, listing, **({"open": ""} if unfolded else {}))


def _names(nodes: list[NodePlacement]) -> Html:
    names = tag("code", ", ".join(clipped(node.name) for node in nodes))
    ops = tag("small", clipped(", ".join(dict.fromkeys(node.op for node in nodes))))
    if len(nodes) <= _OPEN_NAMES:
        return join([names, ops])
    summary = tag("summary", parts.code(nodes[0].name), f" and {len(nodes) - 1:,} more")
    return join([tag("details", summary, names), ops])
