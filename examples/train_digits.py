"""Train a network on scikit-learn's digits: variables on ps, and one replica on each worker.

The data is the test set of "Optical Recognition of Handwritten Digits" by E. Alpaydin and
C. Kaynak (UCI Machine Learning Repository), as scikit-learn ships it.
"""

import argparse
import collections
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from rich.console import Console
from rich.progress import track
from rich.table import Table
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

import graphspan as gs
from graphspan.timeline import Timeline

WORKERS = 2
ROWS_PER_WORKER = 64
STEPS = 2000
TRACED_STEPS = 21
REQUIRED_ACCURACY = 0.95


class Model(NamedTuple):
    pixels: list[gs.Tensor]  # One for each worker.
    labels: list[gs.Tensor]
    train: gs.Operation
    predictions: gs.Tensor  # For pixels[0].


def network(pixels: gs.Tensor) -> gs.Tensor:
    """Return the logits. Every call shares the same variables."""
    layer = pixels
    for name, width in [("hidden", 128), ("output", 10)]:
        with gs.variable_scope(name, reuse=gs.AUTO_REUSE):
            with gs.device("/job:ps/task:0"):
                weights = gs.get_variable("weights", [layer.shape[1], width])
                bias = gs.get_variable("bias", [width], initializer=gs.zeros_initializer())
            layer = layer @ weights + bias
            if name == "hidden":
                layer = gs.nn.relu(layer)
    return layer


def build_model() -> Model:
    gs.set_random_seed(0)
    optimizer = gs.train.MomentumOptimizer(0.05, momentum=0.9)
    pixels, labels, logits, gradients = [], [], [], []
    for task in range(WORKERS):
        with gs.device(f"/job:worker/task:{task}"):
            pixels.append(gs.placeholder(gs.float32, [None, 64], name="pixels"))
            labels.append(gs.placeholder(gs.int64, [None], name="labels"))
            logits.append(network(pixels[-1]))
            losses = gs.nn.sparse_softmax_cross_entropy_with_logits(
                labels=labels[-1], logits=logits[-1]
            )
            gradients.append(gs.gradients(gs.reduce_mean(losses), gs.trainable_variables()))
    with gs.device("/job:ps/task:0"):
        summed = [gs.add_n(parts) for parts in zip(*gradients, strict=True)]
        train = optimizer.apply_gradients(zip(summed, gs.trainable_variables(), strict=True))
    return Model(pixels, labels, train, gs.argmax(logits[0], axis=1))


def who_ran_what(cluster: gs.LocalCluster, metadata: gs.RunMetadata) -> Table:
    pids = {task.name: task.pid for task in cluster.tasks()}
    table = Table("task", "process", "nodes in one training step", box=None)
    for graph in sorted(metadata.partition_graphs, key=lambda graph: graph.node[0].device):
        device = gs.DeviceSpec.from_string(graph.node[0].device)
        task = f"/job:{device.job}/task:{device.task}"
        counts = collections.Counter(node.op.lstrip("_") for node in graph.node)
        table.add_row(
            task, str(pids[task]), ", ".join(f"{n} {op}" for op, n in counts.most_common())
        )
    table.add_row(
        "master", str(cluster.master_pid), "none: it starts each step and gathers results"
    )
    return table


def trace(session: gs.Session, fetch: gs.Operation, feeds: dict[gs.Tensor, np.ndarray]) -> Timeline:
    metadata = gs.RunMetadata()
    session.run(fetch, feeds, gs.RunOptions(trace_level=gs.RunOptions.FULL_TRACE), metadata)
    return Timeline(metadata.step_stats)


def bytes_between_tasks(timeline: Timeline) -> int:
    """What the tasks sent to each other, as it was on the wire. Feeds and fetches do not count."""
    return sum(
        transfer.wire_bytes
        for transfer in timeline.transfers
        if transfer.transport not in ("", "in process")
    )


def write_report(timeline: Timeline, path: Path | None) -> Path:
    path = path or Path(tempfile.mkdtemp(prefix="graphspan-")) / "report.html"
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(timeline.to_html())
    return path.resolve()


def parse_arguments(argv: Sequence[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--bfloat16", action="store_true", help="send float32 tensors between tasks as bfloat16"
    )
    parser.add_argument(
        "--report",
        type=Path,
        metavar="FILE",
        help="where to write the page about one traced step (default: a new temporary folder)",
    )
    arguments = parser.parse_args(argv)
    if arguments.report and arguments.report.is_dir():
        arguments.report /= "report.html"
    return arguments


def main(argv: Sequence[str] | None = None) -> int:
    arguments = parse_arguments(argv)
    config = gs.ConfigProto(
        graph_options=gs.GraphOptions(enable_bfloat16_sendrecv=arguments.bfloat16)
    )
    console = Console(highlight=False)
    pixels, labels = load_digits(return_X_y=True)
    train_pixels, test_pixels, train_labels, test_labels = train_test_split(
        (pixels / 16).astype(np.float32), labels, test_size=0.2, random_state=0, stratify=labels
    )
    model = build_model()
    random = np.random.default_rng(0)

    def next_batch() -> dict[gs.Tensor, np.ndarray]:
        feeds = {}
        for task in range(WORKERS):
            rows = random.integers(len(train_labels), size=ROWS_PER_WORKER)
            feeds[model.pixels[task]] = train_pixels[rows]
            feeds[model.labels[task]] = train_labels[rows]
        return feeds

    console.print(f"Starting a local cluster: 1 ps task and {WORKERS} workers ...")
    with (
        gs.LocalCluster({"ps": 1, "worker": WORKERS}) as cluster,
        gs.Session(cluster.target, config=config) as session,
    ):
        session.run(gs.global_variables_initializer())
        metadata = gs.RunMetadata()
        session.run(
            model.train, next_batch(), gs.RunOptions(output_partition_graphs=True), metadata
        )

        start = time.perf_counter()
        for _ in track(range(STEPS), "Training", console=console):
            session.run(model.train, next_batch())
        elapsed_s = time.perf_counter() - start

        # Any one step may be unlucky, so look at the middle one of several.
        timelines = [trace(session, model.train, next_batch()) for _ in range(TRACED_STEPS)]
        timeline = sorted(timelines, key=lambda timeline: timeline.duration_us)[TRACED_STEPS // 2]

        predictions = session.run(model.predictions, {model.pixels[0]: test_pixels})
        accuracy = float(np.mean(predictions == test_labels))
        console.print(f"\nHeld-out accuracy: {accuracy:.1%} of {len(test_labels)} digits")
        console.print(f"Speed: {STEPS / elapsed_s:.0f} steps per second")
        console.print(f"Sent between tasks: {bytes_between_tasks(timeline):,} bytes in one step\n")
        console.print(who_ran_what(cluster, metadata))

    report = write_report(timeline, arguments.report)
    print(f"\nWhere one step's time went: {report}")
    if accuracy < REQUIRED_ACCURACY:
        console.print(f"FAILED: the accuracy is below {REQUIRED_ACCURACY:.0%}")
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(main())
