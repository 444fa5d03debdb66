"""Three programs from one annotation each, against the same with the split written out.

Both versions run on one cluster, in alternating rounds, and both are checked against NumPy.
"""

import functools
import statistics
import time
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any, NamedTuple

import numpy as np
import psutil

import graphspan as gs
from benchmarks.iterative import jobs, on_graphspan
from benchmarks.perceptron import Array
from benchmarks.sharding import written_out
from benchmarks.workloads import require_close
from examples import train_digits
from graphspan.timeline import Timeline

ITERATIONS = 100
CHECKED_ITERATIONS = 20
# The workers compile their loops in the first rounds.
WARM_UP_S, TIMED_S = 4.0, 8.0
# In float32, a point that is midway between two centres can go to either.
TOLERANCES = {"heat": 1e-12, "k-means": 1e-3, "training": 1e-4}
# The peer adds its two replicas' mean gradients, with half of this rate.
RATE, MOMENTUM = 0.1, 0.9
BATCH = train_digits.WORKERS * train_digits.ROWS_PER_WORKER
SHAPES = [(64, 128), (128,), (128, 10), (10,)]


class Program(NamedTuple):
    """A job's graph. Its result is the elements of the variables `state`, one after another."""

    state: list[gs.Variable]
    step: gs.Operation
    # The feeds of the steps that make so many iterations.
    feeds: Callable[[int], list[dict[Any, Any]]]


def loop(job: str, annotated: bool) -> Program:
    count = gs.placeholder(gs.int32, [])
    if annotated:
        variable, step = on_graphspan.build(job, count)
        state = [variable]
    elif job == "heat":
        state, step = written_out.heat(jobs.HEIGHT, jobs.WIDTH, 2, count)
    else:
        shards = []
        for index in range(2):
            with gs.device(f"/job:worker/task:{index}"):
                rows = gs.py_func(functools.partial(jobs.points, index), [], gs.float32)
                rows.set_shape([None, jobs.FEATURES])
                shards.append(gs.Variable(rows, validate_shape=False))
        state = [gs.Variable(jobs.first_centres())]
        step = state[0].assign(written_out.kmeans(shards, state[0].read_value(), count)).op
    return Program(state, step, lambda iterations: [{count: iterations}])


def training(job: str, annotated: bool) -> Program:
    if annotated:
        pixels = [gs.placeholder(gs.float32, [None, 64])]
        labels = [gs.placeholder(gs.int64, [None])]
        w1, b1, w2, b2 = (gs.Variable(gs.zeros(shape)) for shape in SHAPES)
        batch = gs.shard(pixels[0], gs.Mesh({"data": 2}).split("data"))
        losses = gs.nn.sparse_softmax_cross_entropy_with_logits(
            labels=labels[0], logits=gs.nn.relu(batch @ w1 + b1) @ w2 + b2
        )
        step = gs.train.MomentumOptimizer(RATE, MOMENTUM).minimize(gs.reduce_mean(losses))
    else:
        pixels, labels, step, _ = train_digits.build_model()

    def feeds(iterations: int) -> list[dict[Any, Any]]:
        parts = [[*np.split(x, len(pixels)), *np.split(y, len(labels))] for x, y in _batches()]
        return [dict(zip([*pixels, *labels], own, strict=True)) for own in parts[:iterations]]

    return Program(gs.trainable_variables(), step, feeds)


JOBS = {"heat": loop, "k-means": loop, "training": training}


@functools.cache
def _batches() -> list[tuple[Array, Array]]:
    pixels, labels = train_digits.load_digits(return_X_y=True)
    rows = np.random.default_rng(0).integers(len(labels), size=(ITERATIONS, BATCH))
    return [((pixels[own] / 16).astype(np.float32), labels[own]) for own in rows]


def _first_weights() -> list[Array]:
    rng = np.random.default_rng(1)
    return [rng.normal(scale=0.1, size=shape).astype(np.float32) for shape in SHAPES]


def _trained() -> list[Array]:
    w1, b1, w2, b2 = weights = _first_weights()
    speeds = [np.zeros_like(weight) for weight in weights]
    for x, labels in _batches()[:CHECKED_ITERATIONS]:
        hidden = np.maximum(x @ w1 + b1, 0)
        odds = np.exp(hidden @ w2 + b2)
        dy = (odds / odds.sum(1, keepdims=True) - np.eye(10)[labels]) / BATCH
        dh = dy @ w2.T * (hidden > 0)
        gradients = x.T @ dh, dh.sum(0), hidden.T @ dy, dy.sum(0)
        for weight, speed, gradient in zip(weights, speeds, gradients, strict=True):
            speed[...] = MOMENTUM * speed + gradient
            weight -= RATE * speed
    return weights


def _expected(job: str) -> list[Array]:
    if job == "training":
        return _trained()
    halves = jobs.expected(job, CHECKED_ITERATIONS)
    return halves if job == "heat" else halves[:1]


def _flat(arrays: list[Array]) -> Array:
    return np.concatenate([array.ravel() for array in arrays], dtype=np.float64)


class Entrant:
    """One version of a job, in a session of its own. Making it checks its result."""

    def __init__(self, job: str, annotated: bool, target: str, stack: ExitStack) -> None:
        with gs.Graph().as_default():
            self._program = program = JOBS[job](job, annotated)
            config = gs.ConfigProto(isolate_session_state=True)
            self._session = session = gs.Session(target, config=config)
            stack.callback(session.close)
            session.run(gs.global_variables_initializer())
        if job == "training":
            for variable, value in zip(program.state, _first_weights(), strict=True):
                variable.load(value, session)
        for feeds in program.feeds(CHECKED_ITERATIONS):
            session.run(program.step, feeds)
        result = _flat(session.run(program.state))
        require_close(job, result, _flat(_expected(job)), TOLERANCES[job])
        self._feeds = program.feeds(ITERATIONS)

    def iteration_s(self, processes: list[psutil.Process]) -> tuple[float, float]:
        """Run a round. Return an iteration's time, and the CPU time that `processes` took."""
        cpu_s, start = _cpu_s(processes), time.perf_counter()
        for feeds in self._feeds:
            self._session.run(self._program.step, feeds)
        return (time.perf_counter() - start) / ITERATIONS, (_cpu_s(processes) - cpu_s) / ITERATIONS

    def traffic(self) -> tuple[float, float]:
        """The bytes and the tensors that the tasks send each other in an iteration of a round."""
        sizes, options = [], gs.RunOptions(trace_level=gs.RunOptions.FULL_TRACE)
        for feeds in self._feeds:
            metadata = gs.RunMetadata()
            self._session.run(self._program.step, feeds, options, metadata)
            transfers = Timeline(metadata.step_stats).transfers
            sizes += [t.wire_bytes for t in transfers if t.transport not in ("", "in process")]
        return sum(sizes) / ITERATIONS, len(sizes) / ITERATIONS


def _cpu_s(processes: list[psutil.Process]) -> float:
    return sum(sum(process.cpu_times()[:2]) for process in processes)


def compare(job: str, cluster: gs.LocalCluster) -> None:
    pids = [None, cluster.master_pid, *[task.pid for task in cluster.tasks()]]
    processes = [psutil.Process(pid) for pid in pids]
    with ExitStack() as stack:
        entrants = [Entrant(job, annotated, cluster.target, stack) for annotated in (False, True)]
        for seconds in WARM_UP_S, TIMED_S:
            rounds, deadline = [], time.perf_counter() + seconds
            while time.perf_counter() < deadline:
                rounds.append([entrant.iteration_s(processes) for entrant in entrants])
        traffic = [entrant.traffic() for entrant in entrants]
    print(f"by-annotation, {job}: one iteration, over {len(rounds)} rounds of {ITERATIONS}")
    medians_s = []
    for index, name in enumerate(["written out", "one annotation"]):
        times_s, cpu_s = zip(*[own[index] for own in rounds], strict=True)
        medians_s.append(statistics.median(times_s))
        print(
            f"  {name:15} {1000 * medians_s[-1]:6.3f} ms, {1000 * statistics.mean(cpu_s):6.3f} ms "
            f"of CPU, {traffic[index][0]:,.0f} bytes in {traffic[index][1]:.1f} transfers"
        )
    ratio, moved = medians_s[0] / medians_s[1], traffic[1][0] / traffic[0][0]
    verdict = "met" if ratio >= 1 >= moved else "missed"
    print(f"  {ratio:.2f}x as fast, with {moved:.2f}x the bytes (1x, and no more bytes: {verdict})")


def main() -> None:
    with gs.LocalCluster({"ps": 1, "worker": 2}) as cluster:
        for job in JOBS:
            compare(job, cluster)
