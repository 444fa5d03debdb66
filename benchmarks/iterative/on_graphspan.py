"""The examples' own graphs, on a `LocalCluster`, with the default options."""

import functools
import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import graphspan as gs
from benchmarks.iterative import jobs
from examples import heat

NOTEBOOK = Path(heat.__file__).with_name("kmeans.ipynb")


@contextmanager
def start(job: str, variant: str, scratch: Path) -> Iterator[jobs.Program]:
    count = gs.placeholder(gs.int32, [])
    state, iterate = (
        heat.build(jobs.HEIGHT, jobs.WIDTH, 2, count) if job == "heat" else _kmeans(count)
    )
    cluster = gs.LocalCluster({"worker": 2})
    with cluster, gs.Session(cluster.target) as session:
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
