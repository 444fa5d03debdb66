"""Worker 1 folds `tanh(h @ w)` over weights that live on ps, with and without Recv scheduling."""

import math
from pathlib import Path

import numpy as np

import graphspan as gs
from benchmarks.results import Timing
from benchmarks.timing import time_steps
from benchmarks.workloads import WORKERS, Program, require_close

LAYERS, WIDTH, ROWS = 32, 2048, 256
RECEIVER = "/job:worker/task:1"
MIN_STEPS = 7


def measure(seconds: float, schedule: bool) -> Timing:
    options = gs.GraphOptions(enable_recv_scheduling=schedule)
    config = gs.ConfigProto(transport="tcp", graph_options=options)
    rng = np.random.default_rng(5)
    rows = expected = rng.standard_normal((ROWS, WIDTH), np.float32)
    with gs.LocalCluster({"ps": 1, "worker": WORKERS}) as cluster, gs.Graph().as_default():
        with gs.device("/job:ps/task:0"):
            initial = gs.placeholder(gs.float32, [WIDTH, WIDTH])
            variables = [gs.Variable(initial) for _ in range(LAYERS)]
        with gs.device(RECEIVER):
            h = fed = gs.placeholder(gs.float32, [ROWS, WIDTH])
            for variable in variables:
                h = gs.tanh(h @ variable)
        with gs.Session(cluster.target, config=config) as session:
            for variable in variables:
                weights = rng.standard_normal((WIDTH, WIDTH), np.float32) / math.sqrt(WIDTH)
                session.run(variable.initializer, {initial: weights})
                expected = np.tanh(expected @ weights)
            # The receiver has run nothing yet, so it has no pooled buffer that a step could reuse.
            memory = _PeakMemory(next(t.pid for t in cluster.tasks() if t.name == RECEIVER))
            program = Program(lambda value: session.run(h, {fed: value}))
            for _ in range(2):  # Also the warm-up.
                require_close("the last layer", program.step(rows), expected, 1e-4)
            durations_s = time_steps(program, [(rows,)], seconds, MIN_STEPS)
            return Timing.of(durations_s, memory.growth_mib())


class _PeakMemory:
    """The kernel's own record of a process's highest resident size, which misses no spike."""

    def __init__(self, pid: int | None) -> None:
        self._folder = Path(f"/proc/{pid}")
        (self._folder / "clear_refs").write_text("5")  # Forgets the peak so far.
        self._start_mib = self._mib("VmRSS")

    def growth_mib(self) -> float:
        return self._mib("VmHWM") - self._start_mib

    def _mib(self, field: str) -> float:
        lines = (self._folder / "status").read_text().splitlines()
        return next(int(line.split()[1]) for line in lines if line.startswith(field)) / 1024
