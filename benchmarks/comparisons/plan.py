"""The first step of a large graph: sending, placing, optimising, cutting, compiling and running."""

import time
from collections.abc import Callable
from typing import Any

import numpy as np

import graphspan as gs
from benchmarks.perceptron import Array
from benchmarks.results import Timing
from benchmarks.workloads import WORKERS, require_close

FEED = np.array([0.5, -1, 1.5, 2], np.float32)
WARM_UP_NODES = 1000
MIN_STEPS = 3

# Adds about so many nodes after a placeholder. Returns the last, and what it gives for `FEED`.
Builder = Callable[[gs.Tensor, int], tuple[gs.Tensor, Array]]


def chain(x: gs.Tensor, nodes: int) -> tuple[gs.Tensor, Array]:
    expected = FEED
    for _ in range(nodes // 2):
        x, expected = gs.sin(gs.tanh(x)), np.sin(np.tanh(expected))
    return x, expected


def fan(x: gs.Tensor, nodes: int) -> tuple[gs.Tensor, Array]:
    """The sum of `x` times many constants, which all differ, from each other and from 1."""
    factors = np.linspace(2, 3, nodes // 2, dtype=np.float32)
    expected: Array = (FEED * factors.sum(dtype=np.float64)).astype(np.float32)
    return gs.add_n([x * factor for factor in factors]), expected


FORMS: dict[str, Builder] = {"chain": chain, "fan": fan}


def measure(seconds: float, form: str, nodes: int) -> Timing:
    with gs.LocalCluster({"ps": 1, "worker": WORKERS}) as cluster:
        _first_step(cluster.target, FORMS[form], WARM_UP_NODES, count_nodes=True)
        durations_s: list[float] = []
        while len(durations_s) < MIN_STEPS or sum(durations_s) < seconds:
            durations_s.append(_first_step(cluster.target, FORMS[form], nodes))
        return Timing.of(durations_s)


def _first_step(target: str, build: Builder, nodes: int, count_nodes: bool = False) -> float:
    """Time a new graph in a new session. Neither building nor connecting counts."""
    with gs.Graph().as_default(), gs.Session(target) as session:
        session.list_devices()
        x = gs.placeholder(gs.float32, FEED.shape)
        y, expected = build(x, nodes)
        start = time.perf_counter()
        result = session.run(y, {x: FEED})
        duration_s = time.perf_counter() - start
        require_close("the result", result, expected, 1e-3)
        if count_nodes and (planned := _planned_nodes(session, y, {x: FEED})) < nodes:
            raise RuntimeError(f"the optimiser left {planned} of {nodes} nodes; use another graph")
    return duration_s


def _planned_nodes(session: gs.Session, fetch: gs.Tensor, feed_dict: dict[Any, Array]) -> int:
    metadata = gs.RunMetadata()
    session.run(fetch, feed_dict, gs.RunOptions(output_partition_graphs=True), metadata)
    return sum(len(graph.node) for graph in metadata.partition_graphs)
