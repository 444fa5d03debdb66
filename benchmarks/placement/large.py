"""A generated 3 GB model with external data, on three workers of 1.3 GB each.

The model is written, and onnxruntime runs it, in another process, so that neither counts as the
client's memory. Peaks are the kernel's own high-water marks, which only Linux reports.
"""

import multiprocessing
import os
import re
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np

import graphspan as gs
from benchmarks.perceptron import Array
from benchmarks.placement import models, verdict
from benchmarks.workloads import require_close

LAYERS, WIDTH, ROWS, BATCHES = 45, 4096, 16, 4
MEMORY_LIMIT = 1_300_000_000
GROWTH_GB = 0.5


def prepare(folder: Path, batches: list[Array]) -> tuple[Path, list[Array]]:
    path = models.deep_perceptron(folder, LAYERS, WIDTH)
    peer = models.reference(path, threads=2)
    return path, [peer.run(None, {"x": batch})[0] for batch in batches]


def gigabytes(pid: int | None, field: str) -> float:
    found = re.search(rf"{field}:\s+(\d+)", Path(f"/proc/{pid}/status").read_text())
    assert found is not None
    return int(found[1]) * 1024 / 1e9


def idle(pid: int | None) -> float:
    """The process's memory now, from which its high-water mark starts again."""
    Path(f"/proc/{pid}/clear_refs").write_text("5")
    return gigabytes(pid, "VmRSS")


def main() -> None:
    batches = list(np.random.default_rng(0).standard_normal((BATCHES, ROWS, WIDTH), np.float32))
    job = gs.JobSpec(tasks=3, memory_limit=MEMORY_LIMIT)
    with tempfile.TemporaryDirectory() as folder:
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as other:
            path, expected = other.submit(prepare, Path(folder), batches).result()
        with gs.LocalCluster({"worker": job}) as cluster, gs.Graph().as_default():
            pids = {"client": os.getpid(), "master": cluster.master_pid}
            watched = pids | {task.name: task.pid for task in cluster.tasks()}
            before = {name: idle(pid) for name, pid in watched.items()}
            model = gs.import_onnx(path)
            [output] = model.outputs.values()
            config = gs.ConfigProto(auto_placement=gs.AutoPlacement("throughput"))
            with gs.Session(cluster.target, config=config) as session:
                results = session.map(output, ({model.inputs["x"]: batch} for batch in batches))
                for result, wanted in zip(results, expected, strict=True):
                    require_close("the output", result, wanted, 1e-3)
                peaks = session.explain(
                    output, {model.inputs["x"]: batches[0]}
                ).predicted_peak_bytes
            growth = {name: gigabytes(pid, "VmHWM") - before[name] for name, pid in watched.items()}
    print(f"large: {4 * LAYERS * WIDTH**2 / 1e9:.2f} GB of weights; the results match onnxruntime")
    for name in pids:
        grown = growth.pop(name)
        print(f"large: the {name}'s peak is {grown:.2f} GB above idle {verdict(grown, GROWTH_GB)}")
    real = ", ".join(f"{value:.2f}" for value in growth.values())
    predicted = ", ".join(f"{value / 1e9:.2f}" for value in peaks.values())
    print(f"large: the workers' peaks are {real} GB above idle, and were predicted as {predicted}")
