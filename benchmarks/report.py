"""A run's results, as tables and as JSON."""

from dataclasses import asdict, dataclass, field
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table

from benchmarks.results import Failure, Outcome, Outcomes, judge, ratios
from benchmarks.runner import Settings
from benchmarks.suite import SUITE
from benchmarks.systems import SYSTEMS


@dataclass(frozen=True)
class Report:
    hardware: dict[str, str]
    versions: dict[str, str]
    settings: Settings
    outcomes: dict[str, dict[str, Outcome]] = field(default_factory=dict)
    """By benchmark, and then by system."""

    def failures(self) -> list[tuple[str, str, Failure]]:
        return [
            (benchmark, system, outcome)
            for benchmark, outcomes in self.outcomes.items()
            for system, outcome in outcomes.items()
            if isinstance(outcome, Failure)
        ]


def to_json(report: Report) -> dict[str, Any]:
    return {
        "hardware": report.hardware,
        "versions": report.versions,
        "settings": asdict(report.settings),
        "workloads": {
            name: _benchmark_json(name, outcomes) for name, outcomes in report.outcomes.items()
        },
    }


def show(report: Report, console: Console) -> None:
    for benchmark, system, failure in report.failures():
        console.print(
            f"{benchmark} on {system} failed: {failure.reason}", style="red", markup=False
        )
        if failure.output:
            console.out(failure.output, highlight=False)
    console.print(_timings(report))
    verdicts = _verdicts(report)
    if verdicts.row_count:
        console.print(verdicts)
    for facts in (report.hardware, report.versions, asdict(report.settings)):
        line = "; ".join(f"{name}: {value}" for name, value in facts.items())
        console.print(line, markup=False, highlight=False)


def _benchmark_json(name: str, outcomes: Outcomes) -> dict[str, Any]:
    benchmark = SUITE[name]
    verdict = judge(benchmark, outcomes)
    return {
        "must_reach": benchmark.must_reach,
        "aim": benchmark.aim,
        "reference_peers": benchmark.reference_peers,
        "systems": {
            system: {"failed": isinstance(outcome, Failure), **asdict(outcome)}
            for system, outcome in outcomes.items()
        },
        "ratios": ratios(outcomes),
        "verdict": asdict(verdict) if verdict else None,
    }


def _timings(report: Report) -> Table:
    table = Table("workload", "system", title="Time for one step", box=box.SIMPLE_HEAD)
    for heading in ("median ms", "p99 ms", "steps", "ratio"):
        table.add_column(heading, justify="right")
    notes = {}
    for name, outcomes in report.outcomes.items():
        benchmark, ratio_to = SUITE[name], ratios(outcomes)
        for row, (system, outcome) in enumerate(outcomes.items()):
            label = SYSTEMS[system].label
            if system in benchmark.further_peers:
                label += " *"
                notes["*"] = "shown for comparison, and not judged against"
            if isinstance(outcome, Failure):
                cells = ["[red]failed[/]"]
            else:
                p99 = _milliseconds(outcome.p99_s) if benchmark.shows_p99 else ""
                cells = [_milliseconds(outcome.median_s), p99, str(outcome.steps)]
            if system in ratio_to:
                ratio = ratio_to[system]
                cells.append(f"{ratio:.2f}x" if ratio >= 1 else f"[red]loss {ratio:.2f}x[/]")
                notes["ratio"] = "the peer's median over graphspan's"
            table.add_row("" if row else name, label, *cells)
        table.add_section()
    table.caption = "\n".join(f"{mark}: {note}" for mark, note in notes.items())
    return table


def _verdicts(report: Report) -> Table:
    headings = ("workload", "best peer", "ratio", "must reach", "aim")
    table = Table(*headings, title="Targets", box=box.SIMPLE_HEAD)
    notes = []
    for name, outcomes in report.outcomes.items():
        benchmark = SUITE[name]
        verdict = judge(benchmark, outcomes)
        if verdict is None:
            continue
        complete = not verdict.absent_peers
        if not complete:
            notes.append(f"{name}: no time for {', '.join(verdict.absent_peers)}")
        table.add_row(
            name,
            SYSTEMS[verdict.best_peer].label,
            f"{verdict.ratio:.2f}x",
            _target(benchmark.must_reach, verdict.must_reach_met, complete),
            _target(benchmark.aim, verdict.aim_met, complete),
        )
    table.caption = "\n".join(notes)
    return table


def _target(ratio: float, met: bool, complete: bool) -> str:
    if not met:
        return f"[red]{ratio:g}x missed[/]"
    return f"[green]{ratio:g}x met[/]" if complete else f"[yellow]{ratio:g}x met so far[/]"


def _milliseconds(seconds: float) -> str:
    value = seconds * 1e3
    decimals = 3 if value < 1 else 2 if value < 10 else 1
    return f"{value:.{decimals}f}"
