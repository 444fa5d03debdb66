"""A null step on clusters of 2, 4, 8 and 16 tasks. Its time must grow no faster than linearly.

Run it as `python -m benchmarks.scale`. In a step every task adds 1 to a scalar of its own, which is
the least that shows that it ran. A missed target does not change the exit status.
"""

import argparse
import contextlib
import os
import statistics
import time
from collections.abc import Sequence

import graphspan as gs

TASK_COUNTS = (2, 4, 8, 16)
ROUNDS = 10
ROUND_S = 0.25
WARM_UP_STEPS = 50


class NullStep:
    """A cluster, and a session that steps every one of its tasks."""

    def __init__(self, tasks: int, stack: contextlib.ExitStack) -> None:
        cluster = stack.enter_context(gs.LocalCluster({"worker": tasks}))
        with gs.Graph().as_default() as graph:
            self._counters = []
            for task in range(tasks):
                with gs.device(f"/job:worker/task:{task}"):
                    self._counters.append(gs.Variable(0, dtype=gs.int64))
            self._session = stack.enter_context(gs.Session(cluster.target, graph))
            self._session.run(gs.global_variables_initializer())
            self._step = self._session.make_callable([c.assign_add(1).op for c in self._counters])
        self._steps = 0
        self.durations_s: list[float] = []

    def measure(self, seconds: float) -> None:
        for _ in range(WARM_UP_STEPS):
            self._step()
        self._steps += WARM_UP_STEPS
        deadline = time.perf_counter() + seconds
        while (start := time.perf_counter()) < deadline:
            self._step()
            self.durations_s.append(time.perf_counter() - start)
            self._steps += 1

    def check(self) -> None:
        counts = [int(count) for count in self._session.run(self._counters)]
        if set(counts) != {self._steps}:
            raise RuntimeError(f"after {self._steps} steps the tasks have counted {counts}")


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tasks", type=int, nargs="+", default=TASK_COUNTS, metavar="COUNT")
    counts = sorted(set(parser.parse_args(argv).tasks))
    with contextlib.ExitStack() as stack:
        steps = {count: NullStep(count, stack) for count in counts}
        # The clusters take turns, so that a change in the machine's speed meets all alike.
        for _ in range(ROUNDS):
            for step in steps.values():
                step.measure(ROUND_S)
        for step in steps.values():
            step.check()
    medians_s = {count: statistics.median(step.durations_s) for count, step in steps.items()}
    least, cores = counts[0], len(os.sched_getaffinity(0))
    for count, median_s in medians_s.items():
        line = f"null step, {count} tasks on {cores} cores: {1000 * median_s:.3f} ms"
        if count != least:
            ratio, limit = median_s / medians_s[least], count / least
            verdict = "met" if ratio <= limit else "missed"
            line += f": {ratio:.1f}x that of {least} (at most {limit:g}x: {verdict})"
        print(line)


if __name__ == "__main__":
    main()
