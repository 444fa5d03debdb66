"""graphspan as a user gets it: a `LocalCluster`, default options, and `Session.run`."""

from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import Any, Literal

import graphspan as gs
from benchmarks.perceptron import Array
from benchmarks.systems import graphs
from benchmarks.workloads import WORKERS, Move, Program, Workload


def start(workload: Workload, scratch: Path) -> AbstractContextManager[Program]:
    return start_over(workload, workload.transport if isinstance(workload, Move) else "auto", False)


@contextmanager
def start_over(
    workload: Workload, transport: Literal["auto", "tcp"], tls: Mapping[str, Path] | bool
) -> Iterator[Program]:
    config, jobs = gs.ConfigProto(transport=transport), {"ps": 1, "worker": WORKERS}
    with gs.LocalCluster(jobs, tls=tls) as cluster, gs.Graph().as_default():
        endpoints = graphs.build(gs, workload)
        with gs.Session(cluster.target, config=config) as session:
            session.run(gs.global_variables_initializer())

            def step(*feed: Array) -> Any:
                feed_dict = dict(zip(endpoints.placeholders, feed, strict=True))
                return session.run(endpoints.fetch, feed_dict)

            yield Program(step, lambda: session.run(endpoints.variables))
