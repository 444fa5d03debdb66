"""The step time that `explain` predicts from a measured cost model, against the real one.

Measured and plain steps alternate, so that a change in the machine's speed meets both alike.
"""

import statistics
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np

import graphspan as gs
from benchmarks.placement import models, verdict
from benchmarks.systems import graphs
from benchmarks.workloads import WORKERS, Train

ROUNDS, WARM_UP_STEPS = 10, 3
LIMIT_PERCENT = 20


def compare(
    name: str, target: str, fetches: Any, feeds: dict[Any, Any], objective: str = "", burst: int = 1
) -> None:
    """With an `objective`, the graph is placed automatically, from static estimates."""
    automatic = gs.AutoPlacement(objective) if objective else None
    measuring = gs.GraphOptions(build_cost_model=1, build_cost_model_after=WARM_UP_STEPS)
    with (
        gs.Session(target, config=gs.ConfigProto(auto_placement=automatic)) as plain,
        gs.Session(
            target, config=gs.ConfigProto(auto_placement=automatic, graph_options=measuring)
        ) as measured,
    ):
        plain.run(gs.global_variables_initializer())
        estimated_s = plain.explain(fetches, feeds).predicted_step_s
        durations_s = []
        for _ in range(WARM_UP_STEPS + ROUNDS):
            for _ in range(burst):
                measured.run(fetches, feeds)
            for _ in range(burst):
                start = time.perf_counter()
                plain.run(fetches, feeds)
                durations_s.append(time.perf_counter() - start)
        plan = measured.explain(fetches, feeds)
    real_s = statistics.median(durations_s[-min(16, ROUNDS * burst) :])
    error = 100 * abs(plan.predicted_step_s / real_s - 1)
    print(
        f"predict, {name} on {len(plan.devices)} devices: {1e3 * plan.predicted_step_s:.1f} ms "
        f"predicted and {1e3 * real_s:.1f} ms real, {error:.0f}% off "
        f"{verdict(error, LIMIT_PERCENT)}; {1e3 * estimated_s:.1f} ms without the cost model"
    )


def main() -> None:
    images = {"x": np.random.default_rng(0).standard_normal((2, 3, 224, 224), np.float32)}
    with (
        tempfile.TemporaryDirectory() as folder,
        gs.LocalCluster({"ps": 1, "worker": WORKERS}) as cluster,
    ):
        for name, path, batch in (
            ("MiniLM", models.minilm(), models.minilm_batch(0)),
            ("ResNet-50", models.resnet50(Path(folder)), images),
        ):
            with gs.Graph().as_default():
                with gs.device("/job:worker"):
                    model = gs.import_onnx(path)
                feeds = {model.inputs[key]: value for key, value in batch.items()}
                compare(name, cluster.target, model.outputs, feeds, "throughput")
        with gs.Graph().as_default():
            ends = graphs.build(gs, Train())
            feeds = dict(zip(ends.placeholders, Train().feeds()[0], strict=True))
            compare("train", cluster.target, ends.fetch, feeds, burst=4)
