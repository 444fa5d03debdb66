"""The answer at the top of a step's page: what took the time, and what to try."""

from typing import NamedTuple

from graphspan._wording import clipped, counted, duration, percent, size
from graphspan.tracing.records import Recording, Span, Transfer
from graphspan.tracing.report.breakdown import Stretch, Total, time_by_activity, totals
from graphspan.tracing.report.markup import Html, join
from graphspan.tracing.report.parts import code, device_name, place_in_code, route

_SUBJECTS = {
    "compute": "Compute takes",
    "transfer": "Transfers between devices take",
    "session": "The client, the master and their messages take",
    "queue": "Waiting for a busy device takes",
    "input": "Waiting for input takes",
    "plan": "Planning takes",
    "gap": "Time outside the recorded events takes",
}

# With less than this in a message, its size hardly matters to its time.
_LARGE_BYTES = 256_000
# Several times what a small message takes within one host, if its receiver is ready for it.
_LATE_US = 250


class Verdict(NamedTuple):
    """A headline, and the sentences under it."""

    headline: str
    explanation: Html


def verdict(recording: Recording, path: list[Stretch]) -> Verdict:
    """Blame the activity with most of the critical path, or its node if that has half of it."""
    step_us = recording.duration_us
    times = time_by_activity(path, step_us)
    activity = max(times, key=times.__getitem__)
    subject, blamed_us = _SUBJECTS[activity], times[activity]
    stretches = [stretch for stretch in path if stretch.activity == activity]
    sentences = [_advice(recording, activity, stretches)]
    if activity in ("compute", "transfer", "session"):
        longest = totals(stretches)[0]
        sentences.insert(0, _introduction(longest, recording))
        if activity == "compute" and longest.duration_us >= blamed_us / 2:
            subject = f"One node, {clipped(longest.item.name, 60)}, takes"
            blamed_us = longest.duration_us
            sentences[1] = "Make it cheaper, split it across devices, or give it a faster device."
    headline = f"{subject} {percent(blamed_us, step_us)} of this {duration(step_us)} step"
    return Verdict(headline, join(sentences))


def _introduction(total: Total, recording: Recording) -> Html:
    item = total.item
    words: list[str] = ["The largest part is ", code(item.name)]
    if isinstance(item, Transfer):
        words += [" (", route(item.source, item.target), f", {size(item.wire_bytes)}"]
        if item.collective:
            origin = place_in_code(recording.origins.get(item.name, ""))
            words += [f", in the {item.collective} of a tensor made at ", origin]
        words.append(")")
    else:
        words += [f" ({clipped(item.op)} on " if item.op else " (", device_name(item.device)]
        if made_at := recording.origins.get(item.name):
            words += [", made at ", place_in_code(made_at)]
        words.append(")")
    runs = f" in {counted(total.runs, 'run')}" if total.runs > 1 else ""
    return join([*words, f", with {duration(total.duration_us)}{runs}. "])


def _advice(recording: Recording, activity: str, stretches: list[Stretch]) -> str:
    messages = [stretch for stretch in stretches if isinstance(stretch.item, Transfer)]
    large = [
        stretch
        for stretch in messages
        if isinstance(stretch.item, Transfer) and stretch.item.wire_bytes >= _LARGE_BYTES
    ]
    bulky = 2 * sum(s.duration_us for s in large) > sum(s.duration_us for s in messages)
    match activity:
        case "compute":
            nodes = {s.item.name for s in stretches if isinstance(s.item, Span)}
            return (
                f"No one node dominates: {counted(len(nodes), 'node')} run one after the other. "
                "Put independent ones on different devices, or use fewer and larger ops."
            )
        case "transfer" if bulky and all(_is_collective(stretch.item) for stretch in large):
            return (
                "Session.explain lists each collective with the line that needs it. Split the "
                "tensors there along another axis, or give each device more work between them."
            )
        case "transfer" if bulky:
            advice = "Put the nodes at both ends of the large tensors on one device"
            if any(_could_be_narrowed(stretch.item) for stretch in large):
                return f"{advice}, or halve their bytes with enable_bfloat16_sendrecv."
            return f"{advice}."
        case "transfer" if 2 * sum(map(_late_us, messages)) > sum(s.duration_us for s in messages):
            return (
                "That is slow for small tensors within one host, so a task was probably "
                "busy or waiting for a core. Give each task a core, or do more work in each step."
            )
        case "transfer":
            return (
                f"The critical path has {counted(len(messages), 'transfer')}. The time goes to "
                "small tensors, so it is latency and not bandwidth: cross between devices less "
                "often, or do more work in each step."
            )
        case "session" if bulky:
            return "Feeds or fetches are large. Keep that data in variables, or fetch less."
        case "session":
            return (
                "The graph has little to do beside starting and ending the step. Do more work in "
                "each step, or keep several steps in flight."
            )
        case "queue":
            return "Other work held the device's thread. Trace a step that runs alone to compare."
        case "input":
            return (
                "The dataset is slower than the step. Add prefetch, or num_parallel_calls to map."
            )
        case "plan":
            return "Only the first step with these feeds and fetches is planned. Trace a later one."
    if recording.truncated:
        return "That is where the missing events were. Trace a step with fewer loop iterations."
    return "A process may have been waiting for a core. See whether another step shows the same."


def _late_us(stretch: Stretch) -> float:
    """The time of a small message that neither its size nor a network explains; else 0."""
    item = stretch.item
    if isinstance(item, Span) or item.transport == "tcp" or item.wire_bytes >= _LARGE_BYTES:
        return 0
    return stretch.duration_us if stretch.duration_us > _LATE_US else 0


def _is_collective(item: Span | Transfer) -> bool:
    return isinstance(item, Transfer) and bool(item.collective)


def _could_be_narrowed(item: Span | Transfer) -> bool:
    if isinstance(item, Span):
        return False
    return item.wire_dtype == "float32" and item.transport != "in process"
