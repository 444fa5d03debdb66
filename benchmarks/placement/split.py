"""minilm-split: MiniLM on two workers of one thread each, with `Session.map`.

The contenders take turns, and each keeps its best round. A round's time for each batch is taken
once the pipeline is full.
"""

import contextlib
import time
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import graphspan as gs
from benchmarks.placement import models, verdict
from benchmarks.workloads import require_close

BATCHES, ROUNDS = 8, 3
# The second worker begins with this layer, of six. Other cuts are far from even.
HAND_CUTS = (2, 3, 4)

# Gives the first output for each batch.
Stream = Callable[[list[dict[str, Any]]], Iterable[Any]]


def cut_before(layer: int) -> Callable[[gs.Operation], str]:
    """A device function that changes workers at the layer's first node. Weights follow."""
    task = 0

    def device(operation: gs.Operation) -> str:
        nonlocal task
        if not operation.inputs:
            return ""
        task = 1 if f"layer.{layer}/" in operation.name else task
        return f"/job:worker/task:{task}"

    return device


@contextlib.contextmanager
def ours(target: str, device: Any = "", automatic: bool = False) -> Iterator[Stream]:
    with gs.Graph().as_default() as graph, gs.device(device):
        model = gs.import_onnx(models.minilm())
    config = gs.ConfigProto(auto_placement=gs.AutoPlacement("throughput") if automatic else None)
    output = next(iter(model.outputs.values()))
    with contextlib.closing(gs.Session(target, graph, config)) as session:
        yield lambda batches: session.map(
            output, ({model.inputs[name]: batch[name] for name in batch} for batch in batches)
        )


def batch_s(stream: Stream, batches: list[dict[str, Any]]) -> float:
    """The last result is left out: by then the first stage idles, and the second speeds up."""
    arrivals = [time.perf_counter() for _ in stream(batches)][:-1]
    return (arrivals[-1] - arrivals[0]) / (len(arrivals) - 1)


def main() -> None:
    batches = [models.minilm_batch(seed) for seed in range(BATCHES)]
    peer = models.reference(models.minilm(), threads=2)
    streams: dict[str, Stream] = {"onnxruntime": lambda own: (peer.run(None, b)[0] for b in own)}
    [expected] = streams["onnxruntime"](batches[:1])
    with contextlib.ExitStack() as stack:
        target = stack.enter_context(gs.LocalCluster({"worker": gs.JobSpec(2, cpus=1)})).target
        streams["one worker"] = stack.enter_context(ours(target))
        streams["automatic"] = stack.enter_context(ours(target, automatic=True))
        for layer in HAND_CUTS:
            streams[f"cut before layer {layer}"] = stack.enter_context(
                ours(target, cut_before(layer))
            )
        for name, stream in streams.items():
            require_close(f"the result of {name}", next(iter(stream(batches[:1]))), expected, 1e-4)
        batch_s(streams["automatic"], batches)  # The workers compile their loops.
        times = {name: batch_s(stream, batches) for name, stream in streams.items()}
        hand = min((name for name in times if name.startswith("cut")), key=times.__getitem__)
        for _ in range(ROUNDS - 1):
            for name in ("onnxruntime", "one worker", "automatic", hand):
                times[name] = min(times[name], batch_s(streams[name], batches))
    print("minilm-split:", ", ".join(f"{name} {1e3 * s:.0f} ms" for name, s in times.items()))
    for name, bound in (("onnxruntime", 0.85), ("one worker", 1.6)):
        speed = times[name] / times["automatic"]
        print(
            f"minilm-split: {speed:.2f}x the speed of {name} {verdict(speed, bound, at_most=False)}"
        )
    ratio = times["automatic"] / times[hand]
    print(f"minilm-split: {ratio:.2f}x the time of the best fixed cut {verdict(ratio, 1.1)}")
