"""The page for one traced step."""

from collections import Counter

from graphspan._wording import clipped, counted, duration, percent, size
from graphspan.tracing.labels import in_order
from graphspan.tracing.records import Recording, Span, Transfer
from graphspan.tracing.report import breakdown, parts
from graphspan.tracing.report.breakdown import ACTIVITIES, Stretch, Total, is_device
from graphspan.tracing.report.chart import chart
from graphspan.tracing.report.markup import Html, join, svg, table, tag
from graphspan.tracing.report.traffic import links_of, traffic
from graphspan.tracing.report.verdict import verdict

_ROWS, _LINES = 10, 5
_SPARK_WIDTH, _SPARK_HEIGHT = 130, 22


def timeline_page(recording: Recording) -> str:
    """Return the whole document."""
    if not recording.spans or recording.duration_us <= 0:
        advice = "Run it with options=RunOptions(trace_level=RunOptions.FULL_TRACE)."
        top = parts.header("graphspan", "This step was not traced", tag("p", advice), figures={})
        return parts.page("graphspan: no trace", top)
    path = breakdown.critical_stretches(recording)
    devices = {d: spans for d, spans in breakdown.by_device(recording).items() if is_device(d)}
    times = {d: breakdown.time_by_activity(s, recording.duration_us) for d, s in devices.items()}
    nodes = breakdown.totals(
        stretch for spans in devices.values() for stretch in spans if stretch.activity == "compute"
    )
    return parts.page(
        f"graphspan: step {recording.step}",
        _header(recording, path, len(nodes), len(devices)),
        parts.section(
            "chart",
            "The step over time",
            "Lines are the longest transfers, from Send to arrival. The strip above a row shows "
            "when anything is on its way there. Hover for names; Perfetto can zoom.",
            chart(recording, path),
        ),
        _critical_path(recording, path),
        _devices(recording, times),
        _slowest_nodes(recording, nodes, path),
        _collectives(recording, path),
        parts.section(
            "traffic",
            "Bytes between devices",
            "As they were on the wire. The table also has the feeds and the fetches.",
            traffic(
                {d: f"{duration(own.get('compute', 0))} of compute" for d, own in times.items()},
                links_of(t for t in recording.transfers if t.transport or t.wire_bytes),
            ),
        ),
    )


def _header(recording: Recording, path: list[Stretch], nodes: int, devices: int) -> Html:
    step_us = recording.duration_us
    headline, explanation = verdict(recording, path)
    times = breakdown.time_by_activity(path, step_us)
    shares = {a: f"{ACTIVITIES[a]} {percent(time_us, step_us)}" for a, time_us in times.items()}
    between = [t for t in recording.transfers if breakdown.activity_of(t) == "transfer"]
    warning = "A long loop made more events than a device keeps. Its later ones are missing here."
    return parts.header(
        f"graphspan · step {recording.step:,}",
        headline,
        tag("p", explanation),
        tag("p", warning, class_="warning") if recording.truncated else "",
        parts.bar(times.items(), step_us),
        parts.legend(shares),
        figures={
            "Step time": duration(step_us),
            "Devices": f"{devices:,}",
            "Nodes run": f"{nodes:,}",
            "Sent between devices": size(sum(transfer.wire_bytes for transfer in between)),
            "Peak memory on a device": size(
                max(breakdown.peak_bytes(recording).values(), default=0)
            ),
        },
    )


def _critical_path(recording: Recording, path: list[Stretch]) -> Html:
    totals, step_us = breakdown.totals(path), recording.duration_us
    longest_us = max((total.duration_us for total in totals), default=0)
    rows = [
        [
            duration(total.start_us),
            _name(total),
            _place(total.item),
            parts.bar([(total.activity, total.duration_us)], longest_us),
            duration(total.duration_us),
            percent(total.duration_us, step_us),
        ]
        for total in sorted(totals[:_ROWS], key=lambda total: total.start_us)
    ]
    return parts.section(
        "critical-path",
        "Critical path",
        "The chain that decided when the step ended: only a saving here makes it shorter. "
        "These are its longest parts, in order.",
        table([">Starts at", "What", "Where", "", ">Time", ">Of the step"], rows),
        _remainder(totals[_ROWS:], "more part"),
    )


def _devices(recording: Recording, times: dict[str, dict[str, float]]) -> Html:
    step_us, peaks = recording.duration_us, breakdown.peak_bytes(recording)
    rows = []
    for device in in_order(times):
        own = times[device]
        waiting_us = sum(own.get(activity, 0) for activity in ("wait", "queue", "input"))
        rows.append(
            [
                parts.device_name(device),
                parts.bar((entry for entry in own.items() if entry[0] != "gap"), step_us),
                duration(own.get("compute", 0)),
                duration(own.get("transfer", 0)),
                duration(waiting_us),
                _sparkline(
                    recording.memory.get(device, []), step_us, max(peaks.values(), default=0)
                ),
                size(peaks[device]),
                size(recording.persistent_bytes.get(device, 0)),
            ]
        )
    headings = ["Device", "Share of the step", ">Compute", ">Sending", ">Waiting"]
    return parts.section(
        "devices",
        "Compute, waiting and memory on each device",
        "Peak memory counts the step's live tensors. Variables and constants are held always.",
        table([*headings, "Live tensors", ">Peak memory", ">Held"], rows),
    )


def _sparkline(samples: list[tuple[float, int]], step_us: float, highest_bytes: int) -> Html:
    """Each column has the most that was live in its time, so that no peak is lost."""
    columns = [0] * _SPARK_WIDTH
    ends_us = [time_us for time_us, _ in samples[1:]] + [step_us]
    for (start_us, live_bytes), end_us in zip(samples, ends_us, strict=False):
        first, last = (
            min(max(int(_SPARK_WIDTH * time_us / step_us), 0), _SPARK_WIDTH - 1)
            for time_us in (start_us, end_us)
        )
        for x in range(first, last + 1):
            columns[x] = max(columns[x], live_bytes)
    scale = (_SPARK_HEIGHT - 1) / max(highest_bytes, 1)
    outline = "".join(f"V{_SPARK_HEIGHT - 1 - scale * held:.0f}h1" for held in columns)
    area = tag("path", d=f"M0 {_SPARK_HEIGHT}{outline}V{_SPARK_HEIGHT}z", class_="solid compute")
    return tag("div", svg(_SPARK_WIDTH, _SPARK_HEIGHT, "Memory over time", area), class_="spark")


def _slowest_nodes(recording: Recording, nodes: list[Total], path: list[Stretch]) -> Html:
    critical = {breakdown.identity(stretch.item) for stretch in path}
    rows = [
        [
            _name(total),
            parts.users_line(recording.origins.get(total.item.name, "")),
            _place(total.item),
            "yes" if breakdown.identity(total.item) in critical else "no",
            duration(total.duration_us),
        ]
        for total in nodes[:_ROWS]
    ]
    return parts.section(
        "nodes",
        "Slowest nodes",
        "Kernel time, over all of a node's runs in this step.",
        table(["Node", "Made at", "Device", "Critical", ">Time"], rows),
        _remainder(nodes[_ROWS:], "more node"),
        _slowest_lines(recording, nodes) if len(nodes) > _ROWS else "",
    )


def _slowest_lines(recording: Recording, nodes: list[Total]) -> Html:
    """A line that makes a thousand quick nodes shows here, and nowhere else."""
    lines = breakdown.by_origin(nodes, recording)[:_LINES]
    rows = [
        [parts.users_line(line.origin), f"{line.nodes:,}", duration(line.duration_us)]
        for line in lines
    ]
    return table(["The same time, by the line that made the nodes", ">Nodes", ">Time"], rows)


def _collectives(recording: Recording, path: list[Stretch]) -> str:
    def row_of(transfer: Transfer) -> tuple[str, str]:
        return transfer.collective, recording.origins.get(transfer.name, "")

    counts, sizes, critical_us = (Counter[tuple[str, str]]() for _ in range(3))
    for transfer in recording.transfers:
        if transfer.collective:
            counts[row_of(transfer)] += 1
            sizes[row_of(transfer)] += transfer.wire_bytes
    if not counts:
        return ""
    for stretch in path:
        if isinstance(stretch.item, Transfer):
            critical_us[row_of(stretch.item)] += round(stretch.duration_us)
    ranked = sorted(counts, key=lambda row: (-critical_us[row], -sizes[row]))
    rows = [
        [
            row[0],
            parts.users_line(row[1]),
            f"{counts[row]:,}",
            size(sizes[row]),
            duration(critical_us[row]),
        ]
        for row in ranked[:_ROWS]
    ]
    rest = len(ranked) - len(rows)
    return parts.section(
        "collectives",
        "Collectives",
        "Their transfers, by the line that made the tensor. A large all-reduce runs as a "
        "reduce-scatter and an all-gather.",
        table(["Kind", "Tensor made at", ">Transfers", ">Bytes", ">On the critical path"], rows),
        parts.note(f"And {rest:,} more.") if rest else "",
    )


def _name(total: Total) -> Html:
    item = total.item
    if isinstance(item, Transfer):
        details = [size(item.wire_bytes) if item.wire_bytes else "a message without tensors"]
        details += [item.collective, item.wire_dtype, item.transport]
    elif item.kind == "kernel":
        details = [item.op, *(f"{out.dtype}{list(out.shape)}" for out in item.outputs[:1])]
    else:
        details = [item.op.lstrip("_") or ACTIVITIES[total.activity]]
    if total.runs > 1:
        details.append(counted(total.runs, "run"))
    return join([parts.code(item.name), tag("small", clipped(" · ".join(filter(None, details))))])


def _place(item: Span | Transfer) -> Html:
    if isinstance(item, Transfer):
        return parts.route(item.source, item.target)
    return parts.device_name(item.device)


def _remainder(totals: list[Total], noun: str) -> str:
    time_us = sum(total.duration_us for total in totals)
    return (
        parts.note(f"And {counted(len(totals), noun)}, with {duration(time_us)}.") if totals else ""
    )
