"""The examples' own graphs, on a `LocalCluster`, with the default options."""

import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

import graphspan as gs
from benchmarks.iterative import jobs
from examples import heat

NOTEBOOK = Path(heat.__file__).with_name("kmeans.ipynb")


@contextmanager
def start(job: str, variant: str, scratch: Path) -> Iterator[jobs.Program]:
    count = gs.placeholder(gs.int32, [])
    state, iterate = build(job, count)
    halves: Callable[[jobs.Array], list[jobs.Array]] = (
        (lambda plate: np.split(plate, 2)) if job == "heat" else (lambda centres: [centres] * 2)
    )
    cluster = gs.LocalCluster({"worker": 2})
    with cluster, gs.Session(cluster.target) as session:
        session.run(gs.global_variables_initializer())
        yield jobs.Program(
            lambda n: session.run(iterate, {count: n}), lambda: halves(session.run(state))
        )


def build(job: str, count: gs.Tensor) -> tuple[gs.Variable, gs.Operation]:
    """The plate or the centres, and the operation that goes on for `count` iterations."""
    if job == "heat":
        return heat.build(jobs.HEIGHT, jobs.WIDTH, 2, count)
    names: dict[str, Any] = {"gs": gs}
    for cell in json.loads(NOTEBOOK.read_text())["cells"]:
        if "algorithm" in cell["metadata"].get("tags", ()):
            exec("".join(cell["source"]), names)
    table = np.concatenate([jobs.points(0), jobs.points(1)])
    points = gs.Variable(table, sharding=gs.Mesh({"rows": 2}).split("rows"))
    centres = gs.Variable(jobs.first_centres())
    return centres, centres.assign(names["kmeans"](points, centres.read_value(), count)).op
