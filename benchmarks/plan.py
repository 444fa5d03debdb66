"""The first step of a large graph: sending, placing, optimising, cutting, compiling and running.

Run it as `python -m benchmarks.plan`. The two sizes alternate on one cluster, so that a change in
the machine's speed meets both alike. A missed target does not change the exit status.
"""

import statistics
import time
from collections.abc import Callable
from typing import Any

import numpy as np

import graphspan as gs
from benchmarks.perceptron import Array
from benchmarks.workloads import WORKERS, require_close

FEED = np.array([0.5, -1, 1.5, 2], np.float32)
WARM_UP_NODES = 1000
SMALL, LARGE = 10_000, 100_000
SIZES = [SMALL, SMALL, LARGE] * 3
LIMIT = 13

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


def main() -> None:
    with gs.LocalCluster({"ps": 1, "worker": WORKERS}) as cluster:
        for form, build in FORMS.items():
            _first_step(cluster.target, build, WARM_UP_NODES, count_nodes=True)
            durations_s: dict[int, list[float]] = {SMALL: [], LARGE: []}
            for nodes in SIZES:
                durations_s[nodes].append(_first_step(cluster.target, build, nodes))
            small_s, large_s = map(statistics.median, durations_s.values())
            ratio = large_s / small_s
            print(
                f"plan, {form}: {small_s:.2f} s for {SMALL} nodes, {large_s:.2f} s for {LARGE}: "
                f"{ratio:.1f}x (at most {LIMIT}x: {'met' if ratio <= LIMIT else 'missed'})"
            )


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


if __name__ == "__main__":
    main()
