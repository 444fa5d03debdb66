"""The page for a plan."""

from collections import Counter, defaultdict

from graphspan._wording import clipped, counted, duration, size
from graphspan.tracing.labels import in_order, short_names
from graphspan.tracing.plan import NodePlacement, Plan
from graphspan.tracing.report import parts, sharded
from graphspan.tracing.report.layouts import layouts
from graphspan.tracing.report.markup import Html, join, table, tag
from graphspan.tracing.report.plan_text import basis, peak
from graphspan.tracing.report.traffic import Link, links_of, traffic, volume

_ROWS, _COLLECTIVES = 10, 30
# Longer lists start folded.
_OPEN_NODES, _OPEN_NAMES = 200, 8


def plan_page(plan: Plan) -> str:
    """Return the whole document."""
    on_device: dict[str, list[NodePlacement]] = defaultdict(list)
    for node in plan.nodes:
        on_device[node.device].append(node)
    links = links_of(plan.transfers)
    counts = Counter[str]()
    for nodes in on_device.values():
        counts.update(dict.fromkeys(nodes[0].devices, len(nodes)))
    devices = in_order([*counts, *(end for link in links for end in (link.source, link.target))])
    captions = {device: counted(counts[device], "node") for device in devices}
    unfolded = len(plan.nodes) <= _OPEN_NODES
    return parts.page(
        "graphspan: plan",
        _header(plan, links, len(devices)),
        _prediction(plan) if plan.devices else "",
        layouts(plan) if plan.layouts else "",
        _collectives(plan) if plan.collectives else "",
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
            *(_placement(d, on_device[d], unfolded) for d in in_order(on_device)),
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
        _missing_rules(plan),
        figures={
            **predicted,
            "Devices": f"{devices:,}",
            "Nodes": f"{len(plan.nodes):,}",
            "Links": f"{len(links):,}",
            "Sent between devices": volume(*links),
        },
    )


def _missing_rules(plan: Plan) -> str:
    gathers = [own for own in plan.collectives if own.no_rule]
    if not gathers:
        return ""
    first, *others = sharded.largest_collectives(plan)[0]
    more = len(gathers) - 1 - len(others)
    return tag(
        "p",
        parts.code(first.no_rule),
        " at ",
        parts.place_in_code(first.origin),
        " has no sharding rule, so its input is gathered onto one device "
        f"({sharded.sent([first, *others])}).",
        f" The table of collectives has {counted(more, 'more such gather')}." if more else "",
        class_="warning",
    )


def _collectives(plan: Plan) -> Html:
    groups = sharded.largest_collectives(plan)
    most = max(sum(own.wire_bytes or 0 for own in group) for group in groups)
    rows = []
    for group in groups[:_COLLECTIVES]:
        first, more = group[0], f"and {len(group) - 1:,} more" if group[1:] else ""
        warning = tag("div", f"{clipped(first.no_rule, 40)} has no sharding rule", class_="warning")
        rows.append(
            [
                tag("span", first.kind, class_="device"),
                join([tag("code", clipped(first.name, 80)), tag("small", more)]),
                join([tag("code", clipped(first.cause, 80)), warning if first.no_rule else ""]),
                parts.users_line(first.origin),
                parts.bar([("transfer", sum(own.wire_bytes or 0 for own in group))], most),
                sharded.sent(group),
            ]
        )
    rest = [own for group in groups[_COLLECTIVES:] for own in group]
    return parts.section(
        "collectives",
        "Collectives",
        "What all devices send, each time that it runs. Those of one kind and line share a row.",
        table(["Kind", "Tensor", "Needed by", "Made at", "", ">Bytes"], rows),
        parts.note(f"And {len(rest):,} more, with {sharded.sent(rest)}.") if rest else "",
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
    devices = nodes[0].devices
    name, full = tag("b", clipped(short_names(devices))), "a mesh" if devices[1:] else device
    summary = tag("summary", name, " ", tag("small", f"{counted(len(nodes), 'node')} · {full}"))
    listing = table(["Nodes", "Made at", "Asked for", "Why here"], rows)
    return tag("details", summary, listing, **({"open": ""} if unfolded else {}))


def _names(nodes: list[NodePlacement]) -> Html:
    names = tag("code", ", ".join(clipped(node.name) for node in nodes))
    ops = tag("small", clipped(", ".join(dict.fromkeys(node.op for node in nodes))))
    if len(nodes) <= _OPEN_NAMES:
        return join([names, ops])
    summary = tag("summary", parts.code(nodes[0].name), f" and {len(nodes) - 1:,} more")
    return join([tag("details", summary, names), ops])
