"""What tracing adds to a step of the train workload. Run it as `python -m benchmarks.tracing`.

Traced and untraced steps alternate in one session, so that a change in the machine's speed meets
both alike. As in the other benchmarks, a missed target does not change the exit status.
"""

import itertools
import statistics
import time

import graphspan as gs
from benchmarks.systems import graphs
from benchmarks.workloads import WORKERS, Train

LIMIT = 1.15
WARM_UP_ROUNDS = 20
ROUNDS = 300


def main() -> None:
    workload = Train()
    endpoints = graphs.build(gs, workload)
    feeds = [dict(zip(endpoints.placeholders, feed, strict=True)) for feed in workload.feeds()]
    trace = gs.RunOptions(trace_level=gs.RunOptions.FULL_TRACE)
    metadata = gs.RunMetadata()
    times_ms: dict[bool, list[float]] = {False: [], True: []}
    with (
        gs.LocalCluster({"ps": 1, "worker": WORKERS}) as cluster,
        gs.Session(cluster.target) as session,
    ):
        session.run(gs.global_variables_initializer())
        for feed in itertools.islice(itertools.cycle(feeds), WARM_UP_ROUNDS + ROUNDS):
            for traced, times in times_ms.items():
                start = time.perf_counter()
                session.run(endpoints.fetch, feed, *((trace, metadata) if traced else ()))
                times.append(1000 * (time.perf_counter() - start))
    if len(metadata.step_stats.dev_stats) != 1 + WORKERS:
        raise RuntimeError("the traced step did not record every device")
    plain_ms, traced_ms = (statistics.median(t[WARM_UP_ROUNDS:]) for t in times_ms.values())
    ratio = traced_ms / plain_ms
    print(
        f"train: {plain_ms:.2f} ms untraced, {traced_ms:.2f} ms traced: {ratio:.2f}x "
        f"(at most {LIMIT}x: {'met' if ratio <= LIMIT else 'missed'})"
    )


if __name__ == "__main__":
    main()
