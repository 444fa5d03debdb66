"""Summaries are serialized messages with tags from their scopes."""

import pytest
from numpy.testing import assert_allclose


def test_merged_summaries_hold_scalars_and_histograms(tf, local):
    assert tf.summary.merge_all() is None
    x = tf.placeholder(tf.float32)
    with tf.name_scope("layer"):
        tf.summary.scalar("average", tf.reduce_mean(x))
        tf.summary.scalar("average", 3)
        tf.summary.histogram("w:0", x, family="weights")
    tf.summary.scalar("apart", 1.0, collections=["other"])
    merged = tf.summary.merge_all()
    mean, three, histogram = tf.Summary.FromString(local.run(merged, {x: [-1, 0, 2, 2]})).value
    assert (mean.tag, mean.simple_value) == ("layer/average", 0.75)
    assert (three.tag, three.simple_value) == ("layer/average_1", 3)
    assert histogram.tag == "weights/layer/weights/w_0"
    histo = histogram.histo
    assert (histo.min, histo.max, histo.num, histo.sum, histo.sum_squares) == (-1, 2, 4, 3, 9)
    assert list(histo.bucket) == [0, 1, 0, 1, 0, 2, 0]
    assert_allclose(histo.bucket_limit[:6], [-1.009, -0.9172, 0, 1e-12, 1.966, 2.163], rtol=1e-3)
    with pytest.raises(tf.errors.InvalidArgumentError):
        local.run(merged, {x: [float("nan")]})


def test_a_writer_makes_its_folder_and_an_event_file(tf, local, tmp_path):
    summary = local.run(tf.summary.scalar("loss", 1.5))
    with tf.summary.FileWriter(str(tmp_path / "logs"), local.graph) as writer:
        writer.add_summary(summary, 1)
        writer.add_summary(tf.Summary(value=[tf.Summary.Value(tag="own", simple_value=2)]), 2)
    [file] = (tmp_path / "logs").glob("events.out.tfevents.*")
    assert summary in file.read_bytes()
    assert b"own" in file.read_bytes()
