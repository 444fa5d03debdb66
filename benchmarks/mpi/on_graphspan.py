"""A `LocalCluster` of two workers, with the default options."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

import graphspan as gs
from benchmarks.mpi import jobs

WORKERS = ["/job:worker/task:0", "/job:worker/task:1"]


def on(rank: int, function: Any, *arguments: Any) -> Any:
    with gs.device(WORKERS[rank]):
        return function(*arguments)


def graph_loop(session: gs.Session, body: Any, data: list[jobs.Array], stride: int) -> jobs.Program:
    """Loop over a tensor for each worker that has `data`. `body` does `stride` iterations."""
    count = gs.placeholder(gs.int32, [])
    starts = [on(rank, gs.Variable, own) for rank, own in enumerate(data)]
    results = [on(rank, gs.Variable, np.zeros_like(own)) for rank, own in enumerate(data)]
    _, *last = gs.while_loop(
        lambda i, *xs: i < count,
        lambda i, *xs: (i + stride, *body(*xs)),
        (0, *[on(rank, start.read_value) for rank, start in enumerate(starts)]),
    )
    keep = [result.assign(x).op for result, x in zip(results, last, strict=True)]
    session.run(gs.global_variables_initializer())
    return jobs.Program(
        lambda n: session.run(keep, {count: n}), lambda: np.concatenate(session.run(results))
    )


def hop(session: gs.Session, x: jobs.Array) -> jobs.Program:
    return graph_loop(session, lambda x: [on(1, gs.tanh, on(0, gs.tanh, x))], [x], stride=2)


def all_reduce(session: gs.Session, vectors: jobs.Array) -> jobs.Program:
    def body(*xs: gs.Tensor) -> list[gs.Tensor]:
        terms = [on(rank, gs.multiply, x, jobs.WEIGHTS[rank]) for rank, x in enumerate(xs)]
        return gs.all_reduce(terms)

    return graph_loop(session, body, list(vectors), stride=1)


@gs.jit
def solve(b: gs.Array, count: int) -> gs.Array:
    return gs.while_loop(
        lambda i, *state: i < count,
        lambda i, *state: (i + 1, *jobs.cg_step(*state)),
        (0, *jobs.cg_start(b)),
    )[1]


def cg(session: gs.Session, data: jobs.Array) -> jobs.Program:
    b = x = session.put(data, gs.Mesh({"rows": 2}).split("rows"))

    def run(count: int) -> None:
        nonlocal x
        x = solve(b, count)
        x.block_until_ready()

    return jobs.Program(run, lambda: np.asarray(x))


@contextmanager
def start(job: str, variant: str, scratch: Path) -> Iterator[jobs.Program]:
    workload = jobs.WORKLOADS[job]
    build = {"hop": hop, "all_reduce": all_reduce, "cg": cg}[workload.loop]
    with gs.LocalCluster({"worker": 2}) as cluster, gs.Session(cluster.target) as session:
        yield build(session, workload.data())
