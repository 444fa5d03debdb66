"""Draw the results of `python -m benchmarks --json FILE`: a panel of bars for each workload."""

import argparse
import json
import math
from pathlib import Path
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from benchmarks.systems import GRAPHSPAN, SYSTEMS

COLUMNS = 2
OURS, TUNED, STOCK = "#1f6feb", "#8c959f", "#d0d7de"


def medians_ms(results: dict[str, Any]) -> dict[str, dict[str, float]]:
    """By workload and then by system, fastest first. Failed trials are left out."""
    workloads = {}
    for name, workload in results["workloads"].items():
        outcomes = workload.get("systems", {}).items()
        timed = {
            system: 1e3 * found["median_s"] for system, found in outcomes if not found["failed"]
        }
        if timed:
            workloads[name] = dict(sorted(timed.items(), key=lambda entry: entry[1]))
    return workloads


def draw(workloads: dict[str, dict[str, float]]) -> Figure:
    rows = math.ceil(len(workloads) / COLUMNS)
    figure = Figure(figsize=(10, 0.4 + 1.7 * rows), layout="constrained")
    figure.suptitle("Median milliseconds for one step; shorter is faster")
    most = max(map(len, workloads.values()))
    for index, (name, medians) in enumerate(workloads.items(), start=1):
        _draw_panel(figure.add_subplot(rows, COLUMNS, index), name, medians, most)
    return figure


def _draw_panel(axes: Axes, name: str, medians: dict[str, float], most_bars: int) -> None:
    colours = [
        OURS if system == GRAPHSPAN else TUNED if SYSTEMS[system].tunes_malloc else STOCK
        for system in medians
    ]
    labels = [SYSTEMS[system].label for system in medians]
    bars = axes.barh(labels, list(medians.values()), color=colours)
    axes.bar_label(bars, fmt="%.3g", padding=3, fontsize=9)
    axes.set_title(name, loc="left", fontsize=11, fontweight="bold")
    axes.set(xticks=[], xlim=(0, 1.15 * max(medians.values())), ylim=(most_bars - 0.5, -0.5))
    axes.tick_params(length=0, labelsize=9)
    axes.spines[:].set_visible(False)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.chart", description=__doc__)
    parser.add_argument("results", type=Path)
    parser.add_argument("picture", type=Path, help="a .png or .svg file to write")
    options = parser.parse_args()
    try:
        workloads = medians_ms(json.loads(options.results.read_text()))
    except (OSError, ValueError, KeyError, TypeError) as error:
        parser.error(f"{options.results} holds no results of `benchmarks --json`: {error!r}")
    if not workloads:
        parser.error(f"{options.results} has no timed workload with peers")
    draw(workloads).savefig(options.picture, dpi=110, bbox_inches="tight")


if __name__ == "__main__":
    main()
