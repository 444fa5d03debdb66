"""A weight of 1 GB on workers that may each hold 400 MB: how much every process grows.

Four workers initialise it, multiply by it, take a step of gradient descent and save it. Three
others restore it. It needs Linux, for each process's peak memory.
"""

import os
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np

import graphspan as gs
from benchmarks.placement.large import gigabytes, idle
from benchmarks.workloads import require_close

SHAPE = 16_000, 15_625
WEIGHT_MB = 1000
MEMORY_LIMIT = "400MB"
FACTOR, ALLOWANCE_MB = 1.3, 100
BATCH, RATE = 8, 1e-3


class Model:
    """The weight on a new cluster, whose processes' growth counts from when this is made."""

    def __init__(self, cluster: gs.LocalCluster, session: gs.Session) -> None:
        workers = [task.pid for task in cluster.tasks()]
        rows = gs.Mesh({"rows": len(workers)}).split("rows")
        self.weight = gs.get_variable("weight", SHAPE, sharding=rows)
        self.x = gs.placeholder(gs.float32, [BATCH, SHAPE[0]])
        self.y = self.x @ self.weight
        self.step = gs.train.GradientDescentOptimizer(RATE).minimize(gs.nn.l2_loss(self.y))
        self.saver = gs.train.Saver()
        session.list_devices()
        self._pids = {"client": [os.getpid()], "master": [cluster.master_pid], "a worker": workers}
        self._start_gb = {pid: idle(pid) for own in self._pids.values() for pid in own}
        self._share_mb = WEIGHT_MB / len(workers)
        self.is_within_bounds = True

    @contextmanager
    def stage(self, name: str) -> Iterator[None]:
        """Print the most that each kind of process is above its start, during this stage."""
        for pid in self._start_gb:
            idle(pid)
        start = time.perf_counter()
        yield
        duration_s = time.perf_counter() - start
        client, master, worker = (
            1000 * max(gigabytes(pid, "VmHWM") - self._start_gb[pid] for pid in pids)
            for pids in self._pids.values()
        )
        self.is_within_bounds &= (
            max(client, master, worker - FACTOR * self._share_mb) <= ALLOWANCE_MB
        )
        print(
            f"  {name:10} {duration_s:5.2f} s; client {client:3.0f} MB, master {master:3.0f} MB, "
            f"a worker {worker:3.0f} MB: {worker / self._share_mb:.2f}x its {self._share_mb:.0f} MB"
        )


@contextmanager
def _on_workers(count: int) -> Iterator[tuple[Model, gs.Session]]:
    cluster = gs.LocalCluster({"worker": gs.JobSpec(count, memory_limit=MEMORY_LIMIT)})
    with cluster, gs.Graph().as_default(), gs.Session(cluster.target) as session:
        yield Model(cluster, session), session


def main() -> None:
    print(f"too-big: peak growth, with a weight of {WEIGHT_MB} MB and workers of {MEMORY_LIMIT}")
    x = np.random.default_rng(0).normal(scale=0.1, size=(BATCH, SHAPE[0])).astype(np.float32)
    with tempfile.TemporaryDirectory() as folder:
        with _on_workers(4) as (first, session):
            with first.stage("initialise"):
                session.run(first.weight.initializer)
            with first.stage("multiply"):
                y = session.run(first.y, {first.x: x})
            require_close("the product", y[:, :16], x @ session.run(first.weight[:, :16]), 1e-4)
            with first.stage("update"):
                session.run(first.step, {first.x: x})
            with first.stage("save"):
                path = first.saver.save(session, Path(folder) / "model")
        with _on_workers(3) as (second, session):
            with second.stage("restore"):
                second.saver.restore(session, path)
            with second.stage("multiply"):
                restored = session.run(second.y, {second.x: x})
    require_close("the product after the update", restored, y - RATE * (x @ x.T) @ y, 1e-4)
    verdict = "met" if first.is_within_bounds and second.is_within_bounds else "missed"
    print(f"  no process may grow by over {FACTOR}x its share plus {ALLOWANCE_MB} MB: {verdict}")
