"""Run by TensorFlow: `training_graphs.py FOLDER` writes meta graphs, and the losses that follow."""

import os
import sys
from pathlib import Path

os.environ["TF_USE_LEGACY_KERAS"] = "1"  # For the layers and cells of TensorFlow 1.

import samples
import tensorflow as tf
from samples import real, v1

folder = Path(sys.argv[1])
v1.disable_v2_behavior()
for use_resource in (False, True):
    optimizers = [
        v1.train.GradientDescentOptimizer(0.1),
        v1.train.AdamOptimizer(0.05),
        v1.train.MomentumOptimizer(0.05, 0.9, use_nesterov=True),
        v1.train.AdagradOptimizer(0.1),
        v1.train.AdadeltaOptimizer(1.0),
        v1.train.RMSPropOptimizer(0.01, momentum=0.5),
        v1.train.RMSPropOptimizer(0.01, centered=True),
        v1.train.FtrlOptimizer(0.1, l1_regularization_strength=0.01),
        v1.train.FtrlOptimizer(0.1, l2_shrinkage_regularization_strength=0.1),
    ]
    samples.training(folder / f"optimizers_{use_resource}", optimizers, use_resource)

# A dynamic RNN, with batch normalisation and dropout behind a switch.
with tf.Graph().as_default(), v1.Session() as session:
    v1.set_random_seed(0)
    x, labels = (
        v1.placeholder(tf.float32, [None, None, 3], "x"),
        v1.placeholder(tf.int64, [None], "labels"),
    )
    is_training = v1.placeholder_with_default(True, [], "is_training")
    outputs, _ = v1.nn.dynamic_rnn(v1.nn.rnn_cell.LSTMCell(4), x, labels + 2, dtype=tf.float32)
    # A bias here would have a gradient of rounding errors, which Adam would magnify.
    y = v1.layers.conv2d(outputs[..., None], 3, 2, use_bias=False)
    y = v1.layers.batch_normalization(y, training=is_training)
    y = v1.layers.dropout(y, 1e-9, training=is_training)
    costs = tf.nn.sparse_softmax_cross_entropy_with_logits(labels, tf.reduce_mean(y, [1, 2]))
    loss = tf.reduce_mean(costs, name="loss")
    with tf.control_dependencies(v1.get_collection("update_ops")):
        update = v1.train.AdamOptimizer(0.05).minimize(loss)
    fed = {"x": real(6, 4, 3), "labels": samples.rng.integers(0, 3, 6)}
    feeds = {x: fed["x"], labels: fed["labels"]}
    session.run(v1.global_variables_initializer())
    v1.train.Saver().save(session, str(folder / "rnn"))
    losses = [(session.run(update, feeds), session.run(loss, feeds))[1] for _ in range(3)]
    results = {"losses": losses, "test_loss": session.run(loss, feeds | {is_training: False})}
    samples.write_results(folder / "rnn", fed, results)
