"""A GPU through graphspan, against the same lines in plain CuPy and in PyTorch, if installed.

Run it as `python -m benchmarks.gpu`. It exits with 1 if a training step takes more than 1.05 times
as long as CuPy's, or if a copy to the GPU reaches less than 80% of the rate from pinned memory.
"""

import argparse
import contextlib
import importlib.util
import statistics
import sys
import time
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

import graphspan as gs
from graphspan.worker.gpu.driver.loading import load_cupy

MAX_STEP_RATIO = 1.05
MIN_COPY_SHARE = 0.8
LAYERS = 4
RATE = 0.1
WARM_UP_STEPS = 5

# Takes a batch from the host, makes one step of SGD on the mean square of the output, and returns
# that loss. All wait for the updates to end.
Train = Callable[[np.ndarray], float]


def graphspan_training(initial: list[np.ndarray], cleanup: contextlib.ExitStack) -> Train:
    with gs.Graph().as_default(), gs.device("/gpu:0"):
        hidden = x = gs.placeholder(gs.float32, [None, len(initial[0])])
        for weights in initial:
            hidden = gs.nn.relu(hidden @ gs.Variable(weights))
        loss = gs.reduce_mean(gs.square(hidden))
        update = gs.train.GradientDescentOptimizer(RATE).minimize(loss)
        session = cleanup.enter_context(gs.Session())
        session.run(gs.global_variables_initializer())
    return lambda batch: float(session.run([loss, update], {x: batch})[0])


def cupy_training(initial: list[np.ndarray], cupy: Any) -> Train:
    layers = [cupy.asarray(weights) for weights in initial]

    def step(batch: np.ndarray) -> float:
        values = [cupy.asarray(batch)]
        for weights in layers:
            values.append(cupy.maximum(values[-1] @ weights, 0))
        loss = cupy.square(values[-1]).mean()
        slope = values[-1] * (2 / values[-1].size)
        for index in reversed(range(len(layers))):
            slope = slope * (values[index + 1] > 0)
            change = values[index].T @ slope
            if index:
                slope = slope @ layers[index].T
            layers[index] -= RATE * change
        return float(loss)

    return step


def torch_training(initial: list[np.ndarray]) -> Train:
    import torch

    layers = [torch.tensor(weights, device="cuda", requires_grad=True) for weights in initial]
    optimizer = torch.optim.SGD(layers, RATE)

    def step(batch: np.ndarray) -> float:
        hidden = torch.from_numpy(batch).cuda()
        for weights in layers:
            hidden = torch.relu(hidden @ weights)
        loss = hidden.square().mean()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        return loss.item()

    return step


def torch_has_a_gpu() -> bool:
    if importlib.util.find_spec("torch") is None:
        return False
    return bool(importlib.import_module("torch").cuda.is_available())


def median_times_s(programs: Mapping[str, Callable[[int], float]], steps: int) -> dict[str, float]:
    """The programs take turns, so that all see the same clock speed. Their results must agree."""
    times: dict[str, list[float]] = {name: [] for name in programs}
    for step in range(WARM_UP_STEPS + steps):
        results = {}
        for name, program in programs.items():
            start = time.perf_counter()
            results[name] = program(step)
            times[name].append(time.perf_counter() - start)
        if not np.allclose(list(results.values()), next(iter(results.values())), 1e-3, 0):
            raise RuntimeError(f"step {step} gave different results: {results}")
    return {name: statistics.median(own[WARM_UP_STEPS:]) for name, own in times.items()}


def compare_training(cupy: Any, width: int, rows: int, steps: int) -> bool:
    rng = np.random.default_rng(0)
    scale = np.float32((2 / width) ** 0.5)
    initial = [rng.standard_normal((width, width), np.float32) * scale for _ in range(LAYERS)]
    batches = rng.standard_normal((2, rows, width), np.float32)
    with contextlib.ExitStack() as cleanup:
        systems = {
            "CuPy": cupy_training(initial, cupy),
            "graphspan": graphspan_training(initial, cleanup),
        }
        if torch_has_a_gpu():
            systems["PyTorch eager"] = torch_training(initial)
        times = median_times_s(
            {name: lambda n, f=train: f(batches[n % 2]) for name, train in systems.items()}, steps
        )
    print(f"A training step of {LAYERS} layers, {width} wide, on {rows} fed rows")
    for name, seconds in times.items():
        target = f"  (at most {MAX_STEP_RATIO}x)" if name == "graphspan" else ""
        print(f"  {name:<28}{seconds * 1000:9.2f} ms{seconds / times['CuPy']:7.2f}x{target}")
    return times["graphspan"] <= MAX_STEP_RATIO * times["CuPy"]


def compare_copies(cupy: Any, mebibytes: int, steps: int) -> bool:
    """Each program copies the whole array, and reads its last element back."""
    host = np.random.default_rng(0).random(mebibytes << 18, np.float32)
    pinned = np.frombuffer(cupy.cuda.alloc_pinned_memory(host.nbytes), np.float32, host.size)
    pinned[...] = host
    target = cupy.empty(host.shape, np.float32)

    def from_pinned(step: int) -> float:
        target.set(pinned)
        return float(target[-1])

    with gs.Graph().as_default(), gs.Session() as session:
        with gs.device("/cpu:0"):
            variable = gs.Variable(host)
        with gs.device("/gpu:0"):
            fed = gs.placeholder(gs.float32, host.shape)
            of_variable, of_feed = gs.identity(variable)[-1], fed[-1]
        session.run(variable.initializer)
        ours = {
            "graphspan, a CPU's variable": lambda step: float(session.run(of_variable)),
            "graphspan, a fed array": lambda step: float(session.run(of_feed, {fed: host})),
        }
        peers = {
            "CuPy, from pinned memory": from_pinned,
            "CuPy, from a NumPy array": lambda step: float(cupy.asarray(host)[-1]),
        }
        times = median_times_s(peers | ours, steps)
    shares = {name: times["CuPy, from pinned memory"] / seconds for name, seconds in times.items()}
    print(f"Copying {mebibytes} MiB to the GPU")
    for name, seconds in times.items():
        goal = f"  (at least {MIN_COPY_SHARE:.0%})" if name in ours else ""
        print(f"  {name:<28}{host.nbytes / seconds / 1e9:7.2f} GB/s{shares[name]:8.0%}{goal}")
    return all(shares[name] >= MIN_COPY_SHARE for name in ours)


def main(argv: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--width", type=int, default=4096, help="of each layer")
    parser.add_argument("--rows", type=int, default=2048, help="in each batch")
    parser.add_argument("--copy-mib", type=int, default=256, help="size of the copied array")
    parser.add_argument("--steps", type=int, default=30, help="timed steps for each row")
    options = parser.parse_args(argv)
    if min(vars(options).values()) < 1:
        parser.error("every option must be at least 1")
    if not gs.config.list_logical_devices("GPU"):
        print("Nothing was measured: this needs a GPU and CuPy.", file=sys.stderr)
        return 2
    cupy = load_cupy()
    met = [
        compare_training(cupy, options.width, options.rows, options.steps),
        compare_copies(cupy, options.copy_mib, options.steps),
    ]
    if not all(met):
        print("FAILED: a target was missed")
    return int(not all(met))


if __name__ == "__main__":
    sys.exit(main())
