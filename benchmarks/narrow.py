"""Narrow types against float32, in this process and on one thread: single products, and MiniLM.

Run it as `python -m benchmarks.narrow`. The contenders take turns, so that a change in the
machine's speed meets all alike. A wrong result ends the run with an error; a missed target does not
change the exit status.
"""

import argparse
import functools
import statistics
import tempfile
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from huggingface_hub import hf_hub_download
from onnxruntime.transformers.float16 import convert_float_to_float16

import graphspan as gs
from benchmarks.perceptron import Array
from benchmarks.placement import models, verdict
from benchmarks.timing import time_steps
from benchmarks.workloads import Program

# A feed-forward layer of SmolLM2-360M.
OUTPUTS, INPUTS = 2560, 960
# For so many rows, how many such weights a step multiplies by. Few rows must find none in a cache.
COPIES = {1: 64, 8: 64, 128: 4, 512: 2}
# Each type's error, as a share of the result's norm.
ERRORS = {"float32": 1e-5, "bfloat16": 3e-3, "float16": 1e-3, "int8": 1e-2, "int4": 0.1}
MINILM_TARGETS = {"int8": 1.3, "float16": 0.95}
# A worker compiles its loops once they would have paid, and while the steps go on.
MINILM_WARM_UP_STEPS = 4

Steps = Mapping[str, Callable[[], Any]]


def error_of(actual: Array, expected: Array) -> float:
    return float(np.linalg.norm(actual - expected) / np.linalg.norm(expected))


def require_within(name: str, actual: Array, expected: Array, share: float) -> None:
    if not (error := error_of(actual, expected)) <= share:
        raise AssertionError(f"the result of {name} is off by {error:.2g} of its norm")


def medians_s(steps: Steps, rounds: int) -> dict[str, float]:
    times_s: dict[str, list[float]] = {name: [] for name in steps}
    for _ in range(rounds):
        for name, step in steps.items():
            times_s[name] += time_steps(Program(step), [()], 0, 1)
    return {name: statistics.median(own) for name, own in times_s.items()}


def product(kind: str, x: gs.Tensor, weights: gs.Tensor) -> gs.Tensor:
    if kind.startswith("int"):
        stored = map(gs.Variable, gs.linalg.quantize_blocks(weights, bits := int(kind[3:])))
        return gs.linalg.quantized_matmul(x, *stored, bits=bits)
    return gs.matmul(x, gs.cast(gs.Variable(gs.cast(weights, kind)), gs.float32), transpose_b=True)


def products(session: gs.Session, rounds: int) -> None:
    rng = np.random.default_rng(0)
    weights = rng.normal(size=(OUTPUTS, INPUTS)).astype(np.float32)
    x, given = gs.placeholder(gs.float32, [None, INPUTS]), gs.placeholder(gs.float32, weights.shape)
    ys = {kind: [product(kind, x, given) for _ in range(max(COPIES.values()))] for kind in ERRORS}
    session.run(gs.global_variables_initializer(), {given: weights})
    for rows, copies in COPIES.items():
        feeds, steps = {x: rng.normal(size=(rows, INPUTS)).astype(np.float32)}, {}
        for kind, share in ERRORS.items():
            require_within(kind, session.run(ys[kind][0], feeds), feeds[x] @ weights.T, share)
            steps[kind] = functools.partial(session.run, [y.op for y in ys[kind][:copies]], feeds)
            steps[kind]()
        times_s = medians_s(steps, 3 * rounds)
        plain_s = times_s.pop("float32")
        speeds = ", ".join(f"{kind} {plain_s / own_s:.2f}x" for kind, own_s in times_s.items())
        print(f"products: {rows:3} rows, float32 {1e3 * plain_s / copies:6.2f} ms, {speeds}")


def minilm(session: gs.Session, rounds: int) -> None:
    batch, steps = models.minilm_batch(0), {}
    with tempfile.TemporaryDirectory() as folder:
        paths = {
            "float32": models.minilm(),
            "int8": hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model_quantized.onnx"),
            "float16": str(Path(folder, "float16.onnx")),
        }
        halved = convert_float_to_float16(onnx.load(paths["float32"]), keep_io_types=True)
        onnx.save(halved, paths["float16"])
        [expected] = models.reference(paths["float32"], threads=1).run(None, batch)
        peer = functools.partial(models.reference(paths["int8"], threads=1).run, None, batch)
        # A last bit can round to another integer, so two right int8 results are far apart too.
        shares = {"float32": 1e-4, "int8": 1.1 * error_of(peer()[0], expected), "float16": 1e-2}
        for kind, path in paths.items():
            model = gs.import_onnx(path)
            feeds = {model.inputs[name]: value for name, value in batch.items()}
            steps[kind] = functools.partial(session.run, model.outputs["last_hidden_state"], feeds)
            for _ in range(MINILM_WARM_UP_STEPS):
                require_within(kind, steps[kind](), expected, shares[kind])
        times_s = medians_s({**steps, "onnxruntime's int8": peer}, rounds)
    for name, own_s in times_s.items():
        speed, must = times_s["float32"] / own_s, MINILM_TARGETS.get(name)
        remark = verdict(speed, must, at_most=False) if must else ""
        print(f"minilm: {name:<18} {1e3 * own_s:4.0f} ms, {speed:.2f}x float32 {remark}".rstrip())


WORKLOADS = {"products": products, "minilm": minilm}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.narrow", description=__doc__)
    parser.add_argument("workload", nargs="?", choices=WORKLOADS, help="default: both")
    parser.add_argument("--rounds", type=int, choices=range(1, 100), default=7, metavar="N")
    options = parser.parse_args()
    config = gs.ConfigProto(intra_op_parallelism_threads=1)
    for name in [options.workload] if options.workload else WORKLOADS:
        with gs.Graph().as_default(), gs.Session(config=config) as session:
            WORKLOADS[name](session, options.rounds)


if __name__ == "__main__":
    main()
