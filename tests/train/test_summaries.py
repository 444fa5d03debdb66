"""TensorBoard's own reader finds what was written."""

import sys

import numpy as np
import pytest
import tensorboard.compat
from support.clusters import WORKER1, wait_until
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import graphspan as gs


@pytest.fixture(autouse=True)
def without_tensorflow(monkeypatch):
    """TensorBoard's switch for its own reader, which otherwise loads TensorFlow if it is there."""
    monkeypatch.setattr(tensorboard.compat, "notf", True, raising=False)


def read(folder):
    return EventAccumulator(str(folder), {"histograms": 0, "scalars": 0}).Reload()


def points(folder, tag):
    return [(event.step, event.value) for event in read(folder).Scalars(tag)]


def test_scalars_histograms_and_the_graph_of_a_clusters_steps(cluster_session, tmp_path):
    values = np.random.default_rng(0).normal(size=(50, 20))
    x = gs.placeholder(gs.float64, name="x")
    with gs.device(WORKER1):
        gs.summary.scalar("size in all", gs.size(x))
        gs.summary.histogram("x", x)
    merged = gs.summary.merge_all()
    with gs.summary.FileWriter(tmp_path, cluster_session.graph) as writer:
        for step in (1, 50):
            writer.add_summary(cluster_session.run(merged, {x: values[:step]}), np.int64(step))
    assert points(tmp_path, "size_in_all") == [(1, 20), (50, 1000)]
    histogram = read(tmp_path).Histograms("x_1")[1].histogram_value
    assert (histogram.min, histogram.max, histogram.num) == (values.min(), values.max(), 1000)
    below = [(values < limit).sum() for limit in histogram.bucket_limit]
    assert np.cumsum(histogram.bucket).tolist() == below
    nodes = {node.name: node for node in read(tmp_path).Graph().node}
    assert (nodes["x_1"].op, list(nodes["x_1"].input)) == ("HistogramSummary", ["x"])


def test_events_appear_unasked_and_a_reopened_writer_loses_none(tmp_path):
    def own(value):
        return gs.Summary(value=[gs.Summary.Value(tag="own", simple_value=value)])

    writer = gs.summary.FileWriter(tmp_path, flush_secs=0.01)
    writer.add_summary(own(1), 1)
    wait_until(lambda: read(tmp_path).Tags()["scalars"])
    writer.close()
    with pytest.warns(UserWarning, match="closed"):
        writer.add_summary(own(2), 2)
    writer.reopen()
    with writer:
        writer.add_summary(own(3), 3)
        with pytest.raises(TypeError, match=r"Session\.run"):
            writer.add_summary(1.5)
    assert points(tmp_path, "own") == [(1, 1), (3, 3)]


def train(folder, steps):
    with gs.Graph().as_default():
        step, x = gs.train.get_or_create_global_step(), gs.placeholder(gs.int64, [])
        gs.summary.scalar("fed", x)
        increment = step.assign_add(1)
        with gs.train.MonitoredTrainingSession(
            checkpoint_dir=folder, save_summaries_steps=2, log_step_count_steps=2
        ) as session:
            for count in range(steps):
                session.run(increment, {x: 10 * count})


def test_a_training_session_writes_its_summaries_and_its_speed(tmp_path):
    train(tmp_path, 5)
    assert points(tmp_path, "fed") == [(1, 0), (3, 20), (5, 40)]
    assert [step for step, rate in points(tmp_path, "global_step/sec") if rate > 0] == [3, 5]
    train(tmp_path, 1)
    assert points(tmp_path, "fed") == [(1, 0), (3, 20), (5, 40), (6, 0)]


def test_without_the_extra_training_warns_and_a_writer_says_what_to_install(tmp_path, monkeypatch):
    for name in [name for name in sys.modules if name.startswith("tensorboardX")]:
        monkeypatch.delitem(sys.modules, name)
    monkeypatch.setitem(sys.modules, "tensorboardX", None)
    with pytest.warns(UserWarning, match=r"graphspan\[summaries\]"):
        train(tmp_path, 2)
    assert gs.train.load_variable(tmp_path, "global_step") == 2
    with pytest.raises(ImportError, match=r"graphspan\[summaries\]"):
        gs.summary.FileWriter(tmp_path)


def test_what_cannot_be_summarised_is_an_error(sess):
    with pytest.raises(TypeError, match="name first"):
        gs.summary.scalar(gs.constant(1.0), "loss")
    with pytest.raises(TypeError, match="cast"):
        gs.summary.histogram("flags", [True])
    with pytest.raises(gs.errors.InvalidArgumentError, match=r"'losses' has the shape \[2\]"):
        sess.run(gs.summary.scalar("losses", [1.0, 2.0]))
