"""graphspan as a user gets it: a `LocalCluster`, default options, and `Session.run`."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import graphspan as gs
from benchmarks.perceptron import Array
from benchmarks.systems import graphs
from benchmarks.workloads import WORKERS, Move, Program, Workload


@contextmanager
def start(workload: Workload, scratch: Path) -> Iterator[Program]:
    config = gs.ConfigProto(transport=workload.transport if isinstance(workload, Move) else "auto")
    with gs.LocalCluster({"ps": 1, "worker": WORKERS}) as cluster, gs.Graph().as_default():
        endpoints = graphs.build(gs, workload)
        with gs.Session(cluster.target, config=config) as session:
            session.run(gs.global_variables_initializer())

            def step(*feed: Array) -> Any:
                feed_dict = dict(zip(endpoints.placeholders, feed, strict=True))
                return session.run(endpoints.fetch, feed_dict)

            yield Program(step, lambda: session.run(endpoints.variables))
