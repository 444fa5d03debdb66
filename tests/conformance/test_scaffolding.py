"""Old spellings, flags, logging, files and metrics."""

import logging
import math

import pytest
from numpy.testing import assert_allclose


def test_old_spellings(tf, local):
    v = tf.Variable([[1, 2], [3, 4]])
    local.run(tf.initialize_all_variables())
    total = tf.reduce_sum(tf.to_float(v), reduction_indices=1, keep_dims=True)
    assert local.run(total).tolist() == [[3.0], [7.0]]
    assert tf.all_variables() == [v]
    assert (tf.compat.as_str(b"\xc3\xa9"), tf.compat.as_bytes("é")) == ("é", b"\xc3\xa9")


def test_flags_are_parsed_by_run_or_on_first_use(fresh_python):
    output = fresh_python("""
        import sys
        sys.argv += ["--steps=3", "--nosync", "--mode", "b", "--hosts=x,y"]
        flags = tf.app.flags
        flags.DEFINE_integer("steps", 1, "")
        flags.DEFINE_boolean("sync", True, "")
        flags.DEFINE_enum("mode", "a", ["a", "b"], "")
        flags.DEFINE_list("hosts", [], "")
        tf.flags.DEFINE_float(flag_name="rate", default_value=0.5, docstring="")
        FLAGS = flags.FLAGS
        print(FLAGS.steps, FLAGS.sync, FLAGS.mode, FLAGS.hosts, FLAGS.rate)

        def main(argv):
            FLAGS.steps += 1
            print(argv, FLAGS.rate, FLAGS.steps, FLAGS["rate"].present)
            return 7

        try:
            tf.app.run(argv=["prog", "--rate", "2", "file", "--unknown=1"])
        except SystemExit as stop:
            print(stop.code)
    """)
    assert output.splitlines() == [
        "3 False b ['x', 'y'] 0.5",
        "['prog', 'file', '--unknown=1'] 2.0 4 1",
        "7",
    ]


def test_logging(tf, caplog):
    before = tf.get_logger().level
    try:
        tf.logging.set_verbosity(tf.logging.INFO)
        assert tf.logging.get_verbosity() == logging.INFO
        tf.logging.info("step %d", 3)
        tf.logging.debug("hidden")
    finally:
        tf.logging.set_verbosity(before)
    assert caplog.messages == ["step 3"]


def test_gfile(tf, tmp_path):
    folder = str(tmp_path / "a" / "b")
    for _ in range(2):
        tf.gfile.MakeDirs(folder)
    with tf.gfile.GFile(f"{folder}/x", "w") as file:
        file.write("é")
    tf.gfile.Copy(f"{folder}/x", f"{folder}/y")
    with pytest.raises(tf.errors.AlreadyExistsError):
        tf.gfile.Rename(f"{folder}/x", f"{folder}/y")
    tf.gfile.Remove(f"{folder}/x")
    assert tf.gfile.ListDirectory(folder) == ["y"]
    with tf.gfile.Open(tf.gfile.Glob(f"{folder}/*")[0], "rb") as file:
        assert file.read() == b"\xc3\xa9"
    tf.gfile.DeleteRecursively(folder)
    assert not tf.gfile.Exists(folder)
    with pytest.raises(tf.errors.NotFoundError):
        tf.gfile.ListDirectory(folder)


def test_print(tf, local, capfd):
    x = tf.Print(tf.constant(5), [tf.range(4), "s"], "seen ", first_n=2)
    assert [local.run(x) for _ in range(3)] == [5, 5, 5]
    assert capfd.readouterr().err.count("seen [0 1 2...][s]") == 2


def test_metrics_accumulate_in_local_variables(tf, local):
    guesses = tf.placeholder(tf.int64, [None])
    value, update = tf.metrics.accuracy([[1], [2]], guesses, updates_collections=["updates"])
    assert [v.op.name for v in tf.local_variables()] == ["accuracy/total", "accuracy/count"]
    assert (tf.global_variables(), tf.get_collection("updates")) == ([], [update])
    local.run(tf.local_variables_initializer())
    assert local.run(value) == 0
    assert [local.run(update, {guesses: fed}) for fed in ([1, 0], [1, 2])] == [0.5, 0.75]
    assert local.run(value) == 0.75


def test_weighted_metrics(tf, local):
    updates = [
        tf.metrics.mean([[1.0, 2.0], [3.0, 6.0]], [[3.0], [1.0]])[1],
        tf.metrics.mean_absolute_error([1.0, 2.0], [2.0, 5.0])[1],
        tf.metrics.mean_squared_error([1.0, 2.0], [2.0, 5.0], 2.0)[1],
    ]
    local.run(tf.local_variables_initializer())
    assert_allclose(local.run(updates), [2.25, 2, 5])


def test_more_losses(tf, local):
    losses = [
        tf.losses.huber_loss([0.0, 0.0], [1.0, -5.0], delta=2.0),
        tf.losses.log_loss([1.0, 0.0], [0.5, 0.75]),
        tf.losses.hinge_loss([1.0, 0.0], [2.0, 0.5]),
    ]
    assert_allclose(local.run(losses), [4.25, math.log(8) / 2, 0.75], 1e-5)


def test_confusion_matrix(tf, local):
    counts = tf.confusion_matrix([0, 1, 1], [1, 1, 1])
    assert local.run(counts).tolist() == [[0, 1], [0, 2]]
    weighted = tf.math.confusion_matrix([0], [0], num_classes=2, weights=[0.5], dtype=tf.float32)
    assert local.run(weighted).tolist() == [[0.5, 0], [0, 0]]
