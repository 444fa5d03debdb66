"""The examples' own graphs, on a `LocalCluster`."""

import functools
import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

import graphspan as gs
from benchmarks.iterative import jobs
from examples import heat
from graphspan.worker.fusion.native import loader_for

NOTEBOOK = Path(heat.__file__).with_name("kmeans.ipynb")


@contextmanager
def start(job: str, variant: str, scratch: Path) -> Iterator[jobs.Program]:
    if variant == "ON_2":  # Fills the disk cache, as any earlier run on this machine has.
        loader_for(np.dtype(np.float64 if job == "heat" else np.float32)).load()
    count = gs.placeholder(gs.int32, [])
    state, iterate = (
        heat.build(jobs.HEIGHT, jobs.WIDTH, 2, count) if job == "heat" else _kmeans(count)
    )
    level = gs.OptimizerOptions(global_jit_level=getattr(gs.OptimizerOptions, variant))
    config = gs.ConfigProto(graph_options=gs.GraphOptions(optimizer_options=level))
    cluster = gs.LocalCluster({"worker": 2})
    with cluster, gs.Session(cluster.target, config=config) as session:
        session.run(gs.global_variables_initializer())
        yield jobs.Program(lambda n: session.run(iterate, {count: n}), lambda: session.run(state))


def _kmeans(count: gs.Tensor) -> tuple[list[Any], gs.Operation]:
    names: dict[str, Any] = {"gs": gs}
    for cell in json.loads(NOTEBOOK.read_text())["cells"]:
        if "algorithm" in cell["metadata"].get("tags", ()):
            exec("".join(cell["source"]), names)
    shards = []
    for index in range(2):
        with gs.device(f"/job:worker/task:{index}"):
            rows = gs.py_func(functools.partial(jobs.points, index), [], gs.float32)
            rows.set_shape([None, jobs.FEATURES])
            shards.append(gs.Variable(rows, validate_shape=False))
    centres = gs.Variable(jobs.first_centres())
    return [centres] * 2, centres.assign(names["kmeans"](shards, centres.read_value(), count)).op
