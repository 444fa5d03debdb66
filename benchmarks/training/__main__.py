"""Time a training step with AdamW on two workers, against PyTorch's DistributedDataParallel.

`minilm` and `resnet` keep a copy of the weights on each worker. `fsdp` splits MiniLM's variables
and slots instead, and is compared with graphspan's `minilm`. It needs Linux, for peak memory.
"""

import argparse
import os
import statistics
import sys
import tempfile
import time
from collections.abc import Callable, Collection, Mapping
from contextlib import ExitStack
from pathlib import Path

import numpy as np

import graphspan as gs
from benchmarks import isolation
from benchmarks.placement.large import gigabytes, idle
from benchmarks.runner import exit_on_signals
from benchmarks.training import jobs, on_graphspan, on_torch
from benchmarks.workloads import require_close

JOBS = (*jobs.MODELS, "fsdp")
TITLES = {
    "minilm": f"MiniLM on {jobs.ROWS}x{jobs.TOKENS} tokens",
    "resnet": f"ResNet-18 on {jobs.ROWS}x{jobs.PIXELS}x{jobs.PIXELS} pixels",
}
OURS, SPLIT, PEER = "graphspan", "graphspan, split", "PyTorch DDP"
MUST = {"minilm": 1.0, "resnet": 0.8}
MOST_MEMORY, MOST_TIME = 0.7, 1.3
# Workers compile their loops in this time.
WARM_UP_STEPS = 8
TOLERANCE = 2e-3


def _first_losses(step: Callable[[], float]) -> list[float]:
    return [step() for _ in range(jobs.CHECKED_STEPS)]


def _require_losses(entrant: str, losses: list[float], expected: list[float]) -> None:
    require_close(f"the loss of {entrant}", losses, np.array(expected), TOLERANCE)


def _medians_s(
    steps: Mapping[str, Callable[[], object]], rounds: int, count: int
) -> dict[str, float]:
    """The entrants take turns. A turn's first step fills the caches, and is not timed."""
    durations_s: dict[str, list[float]] = {name: [] for name in steps}
    for _ in range(rounds):
        for name, step in steps.items():
            step()
            for _ in range(count):
                start = time.perf_counter()
                step()
                durations_s[name].append(time.perf_counter() - start)
    return {name: statistics.median(own) for name, own in durations_s.items()}


def _verdict(is_met: bool) -> str:
    return "met" if is_met else "missed"


def compare(model: str, entrants: Collection[str], rounds: int, count: int) -> None:
    """Raises DisagreementError if the first losses are not those of plain PyTorch."""
    print(f"{TITLES[model]}: the median time of a step", flush=True)
    with ExitStack() as stack:
        steps: dict[str, Callable[[], object]] = {}
        pids, losses, idle_gb = {}, {}, {}
        for name in (own for own in (OURS, SPLIT) if own in entrants):
            cluster = stack.enter_context(gs.LocalCluster({"worker": 2}))
            pids[name] = [task.pid for task in cluster.tasks()]
            idle_gb[name] = min(map(idle, pids[name]))
            step = stack.enter_context(on_graphspan.start(cluster, model, name == SPLIT))
            steps[name], losses[name] = step, _first_losses(step)
            for _ in range(WARM_UP_STEPS):
                step()
        if SPLIT in entrants:  # Both draw the same dropout masks.
            _require_losses(SPLIT, losses[SPLIT], losses[OURS])
        if PEER in entrants:
            if model == "minilm":
                with (
                    gs.LocalCluster({"worker": 2}) as other,
                    on_graphspan.start(other, model, dropout=False) as step,
                ):
                    losses[OURS] = _first_losses(step)
            _require_losses(OURS, losses[OURS], jobs.expected_losses(model, parts=1))
            scratch = Path(stack.enter_context(tempfile.TemporaryDirectory()))
            peer = stack.enter_context(on_torch.start(model, scratch))
            _require_losses(PEER, peer.result().mean(0), jobs.expected_losses(model, parts=2))
            steps[PEER] = lambda: peer.run(1)
        for own in pids.values():
            for pid in own:
                idle(pid)
        times_s = _medians_s(steps, rounds, count)
        peaks_gb = {name: [gigabytes(pid, "VmHWM") for pid in own] for name, own in pids.items()}
    _report(model, times_s, peaks_gb, idle_gb)


def _report(
    model: str,
    times_s: Mapping[str, float],
    peaks_gb: Mapping[str, list[float]],
    idle_gb: Mapping[str, float],
) -> None:
    for name, time_s in times_s.items():
        peaks = " and ".join(f"{1000 * own:.0f}" for own in peaks_gb.get(name, ()))
        print(f"  {name:18} {1000 * time_s:6.0f} ms{peaks and f'; workers peak at {peaks} MB'}")
    if PEER in times_s:
        ratio, must = times_s[PEER] / times_s[OURS], MUST[model]
        print(
            f"  ddp: graphspan is {ratio:.2f}x as fast as {PEER} "
            f"(must reach {must:g}x: {_verdict(ratio >= must)})"
        )
    if SPLIT in times_s:
        memory = max(peaks_gb[SPLIT]) / max(peaks_gb[OURS])
        duration = times_s[SPLIT] / times_s[OURS]
        verdict = _verdict(memory <= MOST_MEMORY and duration <= MOST_TIME)
        print(
            f"  fsdp: {memory:.3f} of the memory in {duration:.2f}x the time "
            f"(at most {MOST_MEMORY} in {MOST_TIME}x: {verdict})"
        )
        split, whole = (max(peaks_gb[name]) - idle_gb[name] for name in (SPLIT, OURS))
        print(f"  above an idle worker's {1000 * idle_gb[OURS]:.0f} MB, it is {split / whole:.2f}")


def main() -> None:
    parser = argparse.ArgumentParser(prog=f"python -m {__package__}", description=__doc__)
    parser.add_argument("--jobs", nargs="+", choices=JOBS, default=JOBS)
    parser.add_argument("--rounds", type=int, choices=range(1, 100), metavar="N", default=3)
    parser.add_argument(
        "--steps", type=int, choices=range(1, 100), metavar="N", default=4, help="in each round"
    )
    options = parser.parse_args()
    if not isolation.has_only_loopback() and isolation.can_isolate():
        # gloo has no authentication. The model has to be fetched while there is a network.
        if set(options.jobs) != {"resnet"}:
            jobs.build("minilm")
        command = isolation.isolated([sys.executable, "-m", __package__, *sys.argv[1:]])
        os.execvpe(command[0], command, os.environ | {"HF_HUB_OFFLINE": "1"})
    exit_on_signals()
    for model in jobs.MODELS:
        others = [PEER] * (model in options.jobs)
        others += [SPLIT] * (model == "minilm" and "fsdp" in options.jobs)
        if others:
            compare(model, [OURS, *others], options.rounds, options.steps)


if __name__ == "__main__":
    main()
