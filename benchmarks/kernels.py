"""The chain, fuse, adam and minilm workloads at each `global_jit_level`, beside their peers.

Run it as `python -m benchmarks.kernels`. Each level has a worker of its own, with one thread. The
contenders take turns, so that a change in the machine's speed meets all alike. A wrong result ends
the run with an error; a missed target does not change the exit status.
"""

import argparse
import contextlib
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

import graphspan as gs
from benchmarks import isolation
from benchmarks.perceptron import Array
from benchmarks.placement import verdict
from benchmarks.plan import FEED
from benchmarks.timing import time_steps
from benchmarks.workloads import Program, Relay, large_value, require_close

LEVELS = ("OFF", "DEFAULT", "ON_2")
CHAIN_NODES = 10_000
ADAM_SIZE = 1 << 22
ADAM_PROBES = [0, ADAM_SIZE // 3, ADAM_SIZE - 1]
TURN_S = 0.2
# A worker compiles its loops once they would have paid, and while the steps go on.
WARM_UP_S, WARM_UP_STEPS = 3.0, 8

Step = Callable[[], Any]


class Target(NamedTuple):
    level: str
    peer: str
    must_reach: float
    aim: float | None = None


class Workload(NamedTuple):
    # Adds to the default graph, and returns the fetch and the feeds.
    build: Callable[[], tuple[gs.Tensor, dict[gs.Tensor, Array]]]
    peers: dict[str, Step]
    expected: Array
    tolerance: float
    targets: Sequence[Target]


def alternate(xp: Any, x: Any) -> Any:
    for _ in range(CHAIN_NODES // 2):
        x = xp.sin(xp.tanh(x))
    return x


@contextlib.contextmanager
def chain() -> Iterator[Workload]:
    def build() -> tuple[gs.Tensor, dict[gs.Tensor, Array]]:
        x = gs.placeholder(gs.float32, FEED.shape)
        return alternate(gs, x), {x: FEED}

    with tensorflow_chains() as peers:
        expected = alternate(np, FEED.astype(np.float64)).astype(np.float32)
        yield Workload(build, peers, expected, 2e-3, [])


@contextlib.contextmanager
def tensorflow_chains() -> Iterator[dict[str, Step]]:
    """Through a gRPC session, with its optimiser off and on."""
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "2")  # It logs a warning as each session closes.
    from benchmarks.systems import graphs
    from benchmarks.systems import tensorflow as system

    tf = system.tf
    plain, optimised = system._config(Relay(hops=2)), system._config(Relay(hops=2))
    optimised.ClearField("graph_options")
    with contextlib.ExitStack() as stack:
        target = f"grpc://{stack.enter_context(system._servers(optimised))['worker'][0]}"
        with tf.Graph().as_default() as graph, tf.device("/job:worker/task:0"):
            x = tf.placeholder(tf.float32, FEED.shape)
            endpoints = graphs.Endpoints(alternate(tf, x), [x])

        def stepping(config: Any) -> Step:
            session = stack.enter_context(contextlib.closing(tf.Session(target, graph, config)))
            made: list[Callable[..., Any]] = []

            def step() -> Any:
                if not made:  # Planning is part of the first step, as it is of ours.
                    made.append(system._callable(session, endpoints))
                return made[0](FEED)

            return step

        yield {"TensorFlow plain": stepping(plain), "TensorFlow": stepping(optimised)}


def gelu(xp: Any, x: Any) -> Any:
    return 0.5 * x * (1 + xp.tanh(0.8 * (x + 0.04 * x * x * x)))


@contextlib.contextmanager
def fuse() -> Iterator[Workload]:
    value = large_value()
    expected = np.asarray(gelu(np, value).sum(dtype=np.float64), np.float32)
    yield Workload(
        lambda: (gs.reduce_sum(gelu(gs, gs.Variable(value))), {}),
        {"NumPy": lambda: gelu(np, value).sum()},
        expected,
        1e-4,
        [Target("DEFAULT", "NumPy", 2.5, 5)],
    )


def adam_step(tf: Any, gradient: Array) -> Any:
    """How far one update moves some elements, in units of the learning rate."""
    rate, weights = 1e-3, tf.Variable(tf.zeros(gradient.shape))
    optimizer, fixed = tf.train.AdamOptimizer(rate), tf.Variable(gradient)
    before = tf.gather(weights, ADAM_PROBES)
    with tf.control_dependencies([before]):
        update = optimizer.apply_gradients([(fixed, weights)])
    with tf.control_dependencies([update]):
        return (before - tf.gather(weights, ADAM_PROBES)) / rate


@contextlib.contextmanager
def adam() -> Iterator[Workload]:
    """Under a constant gradient, Adam moves each element by the learning rate at every step."""
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "2")
    from benchmarks.systems.tensorflow import tf

    gradient = np.random.default_rng(0).choice(np.float32([-2, -1, 1, 2]), ADAM_SIZE)
    config = tf.ConfigProto(intra_op_parallelism_threads=1, inter_op_parallelism_threads=1)
    with tf.Graph().as_default() as graph:
        moved, initializer = adam_step(tf, gradient), tf.global_variables_initializer()
    with contextlib.closing(tf.Session(graph=graph, config=config)) as session:
        session.run(initializer)
        peers = {"TensorFlow": session.make_callable(moved)}
        expected = np.sign(gradient[ADAM_PROBES])
        yield Workload(lambda: (adam_step(gs, gradient), {}), peers, expected, 1e-2, [])


@contextlib.contextmanager
def minilm() -> Iterator[Workload]:
    from benchmarks.placement import models

    path, batch = models.minilm(), models.minilm_batch(0)

    def build() -> tuple[gs.Tensor, dict[gs.Tensor, Array]]:
        model = gs.import_onnx(path)
        return model.outputs["last_hidden_state"], {model.inputs[n]: batch[n] for n in batch}

    [expected] = models.reference(path, threads=1).run(None, batch)
    peer = models.reference(path, threads=1)
    targets = [Target("DEFAULT", "onnxruntime", 1, 1.3)]
    yield Workload(
        build, {"onnxruntime": lambda: peer.run(None, batch)[0]}, expected, 1e-4, targets
    )


WORKLOADS = {"chain": chain, "fuse": fuse, "adam": adam, "minilm": minilm}


@contextlib.contextmanager
def ours(workload: Workload, target: str, level: str) -> Iterator[Step]:
    config = gs.ConfigProto()
    config.graph_options.optimizer_options.global_jit_level = getattr(gs.OptimizerOptions, level)
    with gs.Graph().as_default() as graph, gs.device(f"/job:worker/task:{LEVELS.index(level)}"):
        fetch, feeds = workload.build()
        initializer = gs.global_variables_initializer()
    with contextlib.closing(gs.Session(target, graph, config)) as session:
        if initializer.control_inputs:
            session.run(initializer)
        yield lambda: session.run(fetch, feeds)


def measure(name: str, rounds: int) -> None:
    with contextlib.ExitStack() as stack:
        # Before the cluster and its threads, since TensorFlow's servers are forked.
        workload = stack.enter_context(WORKLOADS[name]())
        cluster = stack.enter_context(gs.LocalCluster({"worker": gs.JobSpec(len(LEVELS), cpus=1)}))
        steps = dict(workload.peers)
        for level in LEVELS:
            steps[level] = stack.enter_context(ours(workload, cluster.target, level))

        def checked_s(who: str) -> float:
            start = time.perf_counter()
            result = steps[who]()
            elapsed_s = time.perf_counter() - start
            require_close(f"the result of {who}", result, workload.expected, workload.tolerance)
            return elapsed_s

        first_s = {who: checked_s(who) for who in steps}
        for level in LEVELS[1:]:
            time_steps(Program(steps[level]), [()], WARM_UP_S, WARM_UP_STEPS)
        times_s: dict[str, list[float]] = {who: [] for who in steps}
        for who in steps:
            checked_s(who)
        for _ in range(rounds):
            for who, step in steps.items():
                times_s[who] += time_steps(Program(step), [()], TURN_S, 1)
        for who in steps:
            checked_s(who)
    report(name, workload, first_s, {who: statistics.median(own) for who, own in times_s.items()})


def report(
    name: str, workload: Workload, first_s: dict[str, float], median_s: dict[str, float]
) -> None:
    for who, step_s in median_s.items():
        speeds = "".join(
            f", {median_s[peer] / step_s:.2f}x {peer}" for peer in workload.peers if who in LEVELS
        )
        print(f"{name}: {who:<16} {1e3 * step_s:8.2f} ms, first step {first_s[who]:.2f} s{speeds}")
    for level, peer, must_reach, aim in workload.targets:
        speed = median_s[peer] / median_s[level]
        print(
            f"{name}: {level} has {speed:.2f}x the speed of {peer} "
            f"{verdict(speed, must_reach, at_most=False)}{f'; the aim is {aim:g}x' if aim else ''}"
        )


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.kernels", description=__doc__)
    parser.add_argument("workloads", nargs="*", help=f"of {', '.join(WORKLOADS)} (default: all)")
    parser.add_argument("--rounds", type=int, choices=range(1, 100), default=7, metavar="N")
    options = parser.parse_args()
    if unknown := [name for name in options.workloads if name not in WORKLOADS]:
        parser.error(f"no workload named {', '.join(unknown)}; choose from {', '.join(WORKLOADS)}")
    names = options.workloads or list(WORKLOADS)
    # TensorFlow's servers accept anyone on every interface, so they get a network of their own.
    exposed = not isolation.has_only_loopback()
    if "chain" in names and exposed and not isolation.can_isolate():
        parser.error("chain needs `unshare --map-root-user --net --mount true` to succeed")
    if len(names) == 1 and not (names == ["chain"] and exposed):
        measure(names[0], options.rounds)
        return 0
    failed = False
    for name in names:
        command = [sys.executable, "-m", "benchmarks.kernels", name, f"--rounds={options.rounds}"]
        private = name == "chain" and exposed
        failed |= (
            subprocess.run(isolation.isolated(command) if private else command).returncode != 0
        )
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
