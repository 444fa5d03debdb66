"""Comparisons with real TensorFlow, in the interpreter that TENSORFLOW_PYTHON names."""

import json
import os
import subprocess
from pathlib import Path

import numpy as np
import pytest
from google.protobuf import descriptor_pb2
from numpy.testing import assert_array_equal
from tensorflow_files import write_checkpoints, write_inputs

import graphspan as gs
from graphspan.tensorflow.schemas.messages import FILE

PYTHON = os.environ.get("TENSORFLOW_PYTHON")
pytestmark = [pytest.mark.slow, pytest.mark.skipif(not PYTHON, reason="set TENSORFLOW_PYTHON")]


def tensorflow(*arguments):
    result = subprocess.run([PYTHON, *arguments], capture_output=True, text=True)
    assert not result.returncode, result.stderr
    return result.stdout


def test_fresh_input_files_give_tensorflows_results(tmp_path, monkeypatch):
    tensorflow(write_inputs.__file__, tmp_path)
    monkeypatch.chdir(tmp_path)
    ours = {name: write_inputs.result(gs, own) for name, own in write_inputs.programs(gs).items()}
    assert ours == json.loads(Path("results.json").read_text())


def test_a_fresh_checkpoint_has_its_values(tmp_path):
    tensorflow(write_checkpoints.__file__, tmp_path)
    for name, value in write_checkpoints.values().items():
        assert_array_equal(gs.train.load_variable(tmp_path / "named", name), value, strict=True)


LARGE = """
import sys, numpy as np, tensorflow.compat.v1 as tf
tf.disable_eager_execution()
for index in range(1500):
    tf.Variable(index, name=f"{index}/{'layer' * 40}", use_resource=False)
values = np.arange(9_000_000, dtype=np.float32).reshape(-1, 3)
tf.get_variable("table", initializer=tf.constant(values), partitioner=tf.fixed_size_partitioner(2))
with tf.Session() as session:
    session.run(tf.global_variables_initializer())
    tf.train.Saver().save(session, sys.argv[1] + "/model", write_meta_graph=False)
"""


def test_a_checkpoint_of_many_blocks_restores_on_two_workers(cluster, fresh_graph, tmp_path):
    tensorflow("-c", LARGE, tmp_path)
    assert (tmp_path / "model.index").stat().st_size > 256 << 10  # The size of a block.
    reader = gs.train.load_checkpoint(tmp_path)
    assert [reader.get_tensor(f"{at}/{'layer' * 40}") for at in range(1500)] == list(range(1500))
    columns = gs.Mesh({"x": 2}).split(None, "x")
    table = gs.Variable(gs.zeros([3_000_000, 3]), name="table", sharding=columns)
    with gs.Session(cluster.target, config=gs.ConfigProto(isolate_session_state=True)) as session:
        gs.train.Saver().restore(session, gs.train.latest_checkpoint(tmp_path))
        assert_array_equal(session.run(table).ravel(), np.arange(9_000_000))


TRAIN = """
def train(tf, folder, optimizer):
    '''Three steps on from the folder's latest checkpoint, if it has one.'''
    with tf.Graph().as_default(), tf.Session() as session:
        table = tf.get_variable("table", [6, 2], partitioner=tf.fixed_size_partitioner(2))
        loss = tf.reduce_sum(tf.square(table @ tf.get_variable("scope/weights", [2, 3]) - 1))
        step = tf.train.get_or_create_global_step()
        options = [0.9] * (optimizer == "Momentum")
        update = getattr(tf.train, optimizer + "Optimizer")(0.01, *options).minimize(loss, step)
        with tf.control_dependencies([update]):
            update = tf.train.ExponentialMovingAverage(0.9).apply(tf.trainable_variables())
        saver, latest = tf.train.Saver(), tf.train.latest_checkpoint(folder)
        saver.restore(session, latest) if latest else session.run(tf.global_variables_initializer())
        losses = [(session.run(update), float(session.run(loss)))[1] for _ in range(3)]
        if not latest:
            saver.save(session, folder + "/model", step)
        return losses
"""
OPTIMIZERS = ["Adam", "Momentum", "RMSProp", "Adagrad", "Adadelta", "Ftrl"]


def test_training_goes_on_from_tensorflows_checkpoint_as_it_does_there(tmp_path):
    main = """
import sys, tensorflow.compat.v1 as tf
for name in sys.argv[2:]:
    tf.gfile.MkDir(folder := f"{sys.argv[1]}/{name}")
    train(tf, folder, name)
    print(train(tf, folder, name))"""
    lines = tensorflow("-c", TRAIN + main, tmp_path, *OPTIMIZERS).splitlines()
    exec(TRAIN, names := {})
    for name, line in zip(OPTIMIZERS, lines, strict=True):
        losses = names["train"](gs, str(tmp_path / name), name)
        assert losses == pytest.approx(json.loads(line), rel=1e-5), name


READ = """
import sys, tensorflow as tf
for kind in "", "GZIP", "ZLIB":
    for record in tf.data.TFRecordDataset(f"{sys.argv[1]}/records{kind}", kind):
        print(tf.io.decode_png(record).numpy().tolist())
"""


def test_tensorflow_reads_our_records_and_images(sess, tmp_path):
    pictures = [write_inputs.pixels(channels) for channels in range(1, 5)]
    for kind in write_inputs.COMPRESSIONS:
        with gs.io.TFRecordWriter(tmp_path / f"records{kind}", kind) as writer:
            for picture in pictures:
                writer.write(sess.run(gs.io.encode_png(picture)))
                writer.flush()
    lines = tensorflow("-c", READ, tmp_path).splitlines()
    assert lines == [str(picture.tolist()) for picture in pictures] * 3


DESCRIBE = """
import sys, tensorflow
from google.protobuf import descriptor_pb2, descriptor_pool
from tensorflow.core.protobuf import tensor_bundle_pb2
for name in sys.argv[1:]:
    proto = descriptor_pb2.DescriptorProto()
    descriptor_pool.Default().FindMessageTypeByName("tensorflow." + name).CopyToProto(proto)
    print(proto.SerializeToString().hex())
"""


def test_every_declared_message_has_tensorflows_fields():
    lines = tensorflow("-c", DESCRIBE, *FILE.message_types_by_name).split()
    for descriptor, line in zip(FILE.message_types_by_name.values(), lines, strict=True):
        descriptor.CopyToProto(ours := descriptor_pb2.DescriptorProto())
        theirs = descriptor_pb2.DescriptorProto.FromString(bytes.fromhex(line))
        assert_within(ours, theirs)


def assert_within(ours, theirs):
    """A later TensorFlow may have more."""
    fields = [
        {(f.number, f.name, f.type, f.label, f.type_name) for f in own.field}
        for own in (ours, theirs)
    ]
    assert fields[0] <= fields[1], ours.name
    for nested in ours.nested_type:
        assert_within(nested, next(own for own in theirs.nested_type if own.name == nested.name))
