"""Whether prefetching overlaps a producer on one task with the step on another.

Run it as `python -m benchmarks.prefetch`. The producer and the step each sleep for 20 ms, so the
figures show the overlap and its overhead on any number of cores. It exits with 1 if a step with
prefetching takes more than 25 ms.
"""

import argparse
import statistics
import sys
import time
from collections.abc import Callable, Iterator

import numpy as np

import graphspan as gs

SOURCE, TARGET = "/job:input/task:0", "/job:worker/task:0"
WORK_S = 0.020
LIMIT_MS = 25.0
ELEMENT_SHAPE = (256, 1024)  # 1 MiB of float32.
WARM_UP_STEPS = 5

Move = Callable[[gs.data.Dataset], gs.data.Dataset]

COPY = gs.data.experimental.copy_to_device(TARGET, SOURCE)
PREFETCHING: dict[str, Move] = {
    "copy_to_device, prefetch(1)": lambda dataset: dataset.apply(COPY).prefetch(1),
    "prefetch_to_device": gs.data.experimental.prefetch_to_device(TARGET),
}


def step_times_ms(target: str, transport: str, move: Move, steps: int) -> list[float]:
    """Time each step of a new session. Every step checks that it got the next element."""

    def produce() -> Iterator[np.ndarray]:
        for index in range(WARM_UP_STEPS + steps):
            time.sleep(WORK_S)
            yield np.full(ELEMENT_SHAPE, index, np.float32)

    def consume(batch: np.ndarray) -> np.float32:
        time.sleep(WORK_S)
        return np.float32(batch[-1, -1])

    times = []
    with gs.Graph().as_default():
        with gs.device(SOURCE):
            dataset = gs.data.Dataset.from_generator(produce, gs.float32, ELEMENT_SHAPE)
        with gs.device(TARGET):
            element = gs.data.make_one_shot_iterator(dataset.apply(move)).get_next()
            step = gs.py_func(consume, [element], gs.float32)
        with gs.Session(target, config=gs.ConfigProto(transport=transport)) as session:
            for index in range(WARM_UP_STEPS + steps):
                start = time.perf_counter()
                result = session.run(step)
                times.append((time.perf_counter() - start) * 1000)
                if result != index:
                    raise RuntimeError(f"step {index} got element {result}")
    return times[WARM_UP_STEPS:]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=100, help="timed steps for each row")
    steps = parser.parse_args().steps
    if steps < 1:
        parser.error("--steps must be at least 1")
    too_slow = False
    with gs.LocalCluster({"input": 1, "worker": 1}) as cluster:
        print(f"{'ms a step':<30}{'transport':<10}{'mean':>7}{'median':>8}{'max':>7}")
        for name, move in {"copy_to_device": COPY, **PREFETCHING}.items():
            for transport in ("auto", "tcp"):
                times = step_times_ms(cluster.target, transport, move, steps)
                mean, median = statistics.mean(times), statistics.median(times)
                print(f"{name:<30}{transport:<10}{mean:7.1f}{median:8.1f}{max(times):7.1f}")
                too_slow |= name in PREFETCHING and mean > LIMIT_MS
    if too_slow:
        print(f"FAILED: with prefetching, a step must take at most {LIMIT_MS:.0f} ms")
    return int(too_slow)


if __name__ == "__main__":
    sys.exit(main())
