"""A run's results, as tables and as JSON."""

from collections.abc import Container
from dataclasses import asdict, dataclass, field
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table

from benchmarks.comparisons import COMPARISONS, Target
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
    """By benchmark, and then by system or variant."""

    def among(self, names: Container[str]) -> dict[str, dict[str, Outcome]]:
        return {name: outcomes for name, outcomes in self.outcomes.items() if name in names}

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
            name: (_benchmark_json if name in SUITE else _comparison_json)(name, outcomes)
            for name, outcomes in report.outcomes.items()
        },
    }


def show(report: Report, console: Console) -> None:
    for benchmark, system, failure in report.failures():
        console.print(f"{benchmark}, {system}, failed: {failure.reason}", style="red", markup=False)
        if failure.output:
            console.out(failure.output, highlight=False)
    for table in (_timings, _verdicts, _variant_timings, _comparison_verdicts):
        if (filled := table(report)).row_count:
            console.print(filled)
    for facts in (report.hardware, report.versions, asdict(report.settings)):
        line = "; ".join(f"{name}: {value}" for name, value in facts.items())
        console.print(line, markup=False, highlight=False)


def _benchmark_json(name: str, outcomes: Outcomes) -> dict[str, Any]:
    benchmark = SUITE[name]
    verdict = judge(benchmark, outcomes)
    return {
        "must_reach": benchmark.must_reach,
        "aim": benchmark.aim,
        "systems": _outcomes_json(outcomes),
        "ratios": ratios(outcomes),
        "verdict": asdict(verdict) if verdict else None,
    }


def _comparison_json(name: str, outcomes: Outcomes) -> dict[str, Any]:
    findings = COMPARISONS[name].judge(outcomes)
    return {"variants": _outcomes_json(outcomes), "targets": [asdict(each) for each in findings]}


def _outcomes_json(outcomes: Outcomes) -> dict[str, Any]:
    return {
        entrant: {"failed": isinstance(outcome, Failure), **asdict(outcome)}
        for entrant, outcome in outcomes.items()
    }


def _timings(report: Report) -> Table:
    table = Table("workload", "system", title="Time for one step", box=box.SIMPLE_HEAD)
    for heading in ("median ms", "p99 ms", "steps", "ratio"):
        table.add_column(heading, justify="right")
    table.caption = "ratio: the peer's median over graphspan's"
    for name, outcomes in report.among(SUITE).items():
        benchmark, ratio_to = SUITE[name], ratios(outcomes)
        for row, (system, outcome) in enumerate(outcomes.items()):
            label = SYSTEMS[system].label
            if isinstance(outcome, Failure):
                cells = ["[red]failed[/]"]
            else:
                p99 = _milliseconds(outcome.p99_s) if benchmark.shows_p99 else ""
                cells = [_milliseconds(outcome.median_s), p99, str(outcome.steps)]
            if system in ratio_to:
                ratio = ratio_to[system]
                cells.append(f"{ratio:.2f}x" if ratio >= 1 else f"[red]loss {ratio:.2f}x[/]")
            table.add_row("" if row else name, label, *cells)
        table.add_section()
    return table


def _verdicts(report: Report) -> Table:
    headings = ("workload", "best peer", "ratio", "must reach", "aim")
    table = Table(*headings, title="Targets", box=box.SIMPLE_HEAD)
    notes = []
    for name, outcomes in report.among(SUITE).items():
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
            _target(benchmark.must_reach, verdict.ratio, complete),
            _target(benchmark.aim, verdict.ratio, complete),
        )
    table.caption = "\n".join(notes)
    return table


def _variant_timings(report: Report) -> Table:
    table = Table("workload", "variant", title="graphspan against itself", box=box.SIMPLE_HEAD)
    for heading in ("median ms", "steps", "growth MiB"):
        table.add_column(heading, justify="right")
    for name, outcomes in report.among(COMPARISONS).items():
        for row, (variant, outcome) in enumerate(outcomes.items()):
            if isinstance(outcome, Failure):
                cells = ["[red]failed[/]"]
            else:
                growth = "" if outcome.growth_mib is None else f"{outcome.growth_mib:.0f}"
                cells = [_milliseconds(outcome.median_s), str(outcome.steps), growth]
            table.add_row("" if row else name, variant, *cells)
        table.add_section()
    return table


def _comparison_verdicts(report: Report) -> Table:
    headings = ("workload", "measure", "found", "must reach", "aim")
    table = Table(*headings, title="Targets against itself", box=box.SIMPLE_HEAD)
    for name, outcomes in report.among(COMPARISONS).items():
        for finding in COMPARISONS[name].judge(outcomes):
            target = finding.target
            table.add_row(
                name,
                target.label,
                f"{finding.value:.{2 if target.over else 0}f}{target.unit}",
                _bound(target, target.must_reach, finding.must_reach_met),
                _bound(target, target.aim, finding.aim_met),
            )
    return table


def _bound(target: Target, bound: float, met: bool) -> str:
    text = f"{'≤' if target.at_most else '≥'}{bound:g}{target.unit}"
    return f"[green]{text} met[/]" if met else f"[red]{text} missed[/]"


def _target(ratio: float | None, found: float, complete: bool) -> str:
    if ratio is None:
        return ""
    if found < ratio:
        return f"[red]{ratio:g}x missed[/]"
    return f"[green]{ratio:g}x met[/]" if complete else f"[yellow]{ratio:g}x met so far[/]"


def _milliseconds(seconds: float) -> str:
    value = seconds * 1e3
    decimals = 3 if value < 1 else 2 if value < 10 else 1
    return f"{value:.{decimals}f}"
