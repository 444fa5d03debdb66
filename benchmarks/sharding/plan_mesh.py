"""Planning a graph of 1,000 nodes for a mesh of 8 devices, and for one of 64.

The devices are this process's, so the time is that of a first step less that of a second: it takes
in every pass of the master, and compiling each partition.
"""

import statistics
import time

import numpy as np

import graphspan as gs
from benchmarks.workloads import require_close

NODES = 1000
SMALL, LARGE = 8, 64
ROUNDS = 3
LIMIT = 10
ROWS, WIDTH = 256, 16
# Every so many layers end by subtracting the mean over the split axis, which is an all-reduce.
LAYERS_FOR_EACH_SUM = 4


def _plan_s(devices: int) -> float:
    rng = np.random.default_rng(0)
    expected = feed = rng.normal(size=(ROWS, WIDTH))
    mesh = gs.Mesh({"rows": devices}, [f"/cpu:{index}" for index in range(devices)])
    config = gs.ConfigProto(device_count={"CPU": devices})
    with gs.Graph().as_default() as graph, gs.Session(config=config) as session:
        x = gs.placeholder(gs.float64, feed.shape)
        y = gs.shard(x, mesh.split("rows"))
        while len(graph.get_operations()) < NODES:
            for _ in range(LAYERS_FOR_EACH_SUM):
                weights, bias = rng.normal(size=(WIDTH, WIDTH)) / WIDTH, rng.normal(size=WIDTH)
                y += gs.tanh(y @ weights + bias)
                expected = expected + np.tanh(expected @ weights + bias)
            y, expected = y - gs.reduce_mean(y, 0), expected - expected.mean(0)
        durations_s = []
        for _ in range(2):
            start = time.process_time()
            result = session.run(y, {x: feed})
            durations_s.append(time.process_time() - start)
            require_close("the result", result, expected, 1e-6)
    return durations_s[0] - durations_s[1]


def main() -> None:
    _plan_s(2)  # The first plan imports modules.
    rounds = [(_plan_s(SMALL), _plan_s(LARGE)) for _ in range(ROUNDS)]
    small_s, large_s = map(statistics.median, zip(*rounds, strict=True))
    ratio = large_s / small_s
    print(
        f"plan-mesh: {small_s:.2f} s of CPU for {SMALL} devices, {large_s:.2f} s for {LARGE}: "
        f"{ratio:.1f}x (at most {LIMIT}x: {'met' if ratio <= LIMIT else 'missed'})"
    )
