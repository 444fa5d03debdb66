"""Timing the steps of a program."""

import itertools
import time

from benchmarks.results import Timing
from benchmarks.workloads import Feed, Program

WARM_UP_S = 1.0
WARM_UP_STEPS = 5
MIN_STEPS = 10


def time_steps(program: Program, feeds: list[Feed], seconds: float, min_steps: int) -> list[float]:
    """Return the duration of each step, which includes dropping its result."""
    durations_s: list[float] = []
    deadline = time.perf_counter() + seconds
    for feed in itertools.cycle(feeds):
        start = time.perf_counter()
        program.step(*feed)
        end = time.perf_counter()
        durations_s.append(end - start)
        if end >= deadline and len(durations_s) >= min_steps:
            break
    return durations_s


def measure(program: Program, feeds: list[Feed], seconds: float) -> Timing:
    time_steps(program, feeds, WARM_UP_S, WARM_UP_STEPS)
    return Timing.of(time_steps(program, feeds, seconds, MIN_STEPS))
