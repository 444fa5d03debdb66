"""A convolutional network on scikit-learn's digits, as a classic parameter-server script.

Only the import differs from TensorFlow 1. Start a cluster with one ps task and two workers, set
GRAPHSPAN_TARGET to its target, and run this once for each task:

    python examples/digits_convnet.py --job_name=worker --task_index=0 &
    python examples/digits_convnet.py --job_name=worker --task_index=1

The data is the test set of "Optical Recognition of Handwritten Digits" by E. Alpaydin and
C. Kaynak (UCI Machine Learning Repository), as scikit-learn ships it.
"""

import numpy as np
from sklearn.datasets import load_digits

import graphspan.compat.v1 as tf

flags = tf.app.flags
flags.DEFINE_string("ps_hosts", "localhost:2222", "One host:port for each ps task, with commas.")
flags.DEFINE_string("worker_hosts", "localhost:2223,localhost:2224", "The same for the workers.")
flags.DEFINE_enum("job_name", "worker", ["ps", "worker"], "This process's job.")
flags.DEFINE_integer("task_index", 0, "Its task within the job. Worker 0 is the chief.")
flags.DEFINE_integer("train_steps", 400, "The global step at which training stops.")
flags.DEFINE_integer("batch_size", 32, "Images in one step of one worker.")
flags.DEFINE_float("learning_rate", 0.01, "Adam's learning rate.")
flags.DEFINE_boolean("sync_replicas", False, "Average one gradient of each worker for each update.")
flags.DEFINE_string("train_dir", None, "A folder for checkpoints and summaries.")
FLAGS = flags.FLAGS

HELD_OUT = 360


def load_data():
    """Return the images and labels to train on, and those to test on."""
    digits = load_digits()
    order = np.random.default_rng(0).permutation(len(digits.target))
    images, labels = digits.images[order, :, :, None] / 16, digits.target[order]
    return (images[HELD_OUT:], labels[HELD_OUT:]), (images[:HELD_OUT], labels[:HELD_OUT])


def network(images, training):
    layer = tf.layers.conv2d(images, 16, 3, padding="same", activation=tf.nn.relu)
    layer = tf.layers.max_pooling2d(layer, 2, 2)
    layer = tf.layers.conv2d(layer, 32, 3, padding="same", activation=tf.nn.relu)
    layer = tf.layers.dropout(tf.layers.flatten(layer), 0.25, training=training)
    return tf.layers.dense(layer, 10)


def main(_):
    cluster = tf.train.ClusterSpec(
        {"ps": FLAGS.ps_hosts.split(","), "worker": FLAGS.worker_hosts.split(",")}
    )
    server = tf.train.Server(cluster, job_name=FLAGS.job_name, task_index=FLAGS.task_index)
    if FLAGS.job_name == "ps":
        server.join()
        return

    is_chief = FLAGS.task_index == 0
    (train_images, train_labels), (test_images, test_labels) = load_data()
    worker = f"/job:worker/task:{FLAGS.task_index}"
    with tf.device(tf.train.replica_device_setter(worker_device=worker, cluster=cluster)):
        tf.set_random_seed(FLAGS.task_index)
        images = tf.placeholder(tf.float32, [None, 8, 8, 1])
        labels = tf.placeholder(tf.int64, [None])
        training = tf.placeholder_with_default(False, [])
        logits = network(images, training)
        loss = tf.losses.sparse_softmax_cross_entropy(labels, logits)
        accuracy = tf.reduce_mean(tf.to_float(tf.equal(tf.argmax(logits, 1), labels)))
        tf.summary.scalar("loss", loss)

        global_step = tf.train.get_or_create_global_step()
        hooks = [tf.train.StopAtStepHook(last_step=FLAGS.train_steps)]
        optimizer = tf.train.AdamOptimizer(FLAGS.learning_rate)
        if FLAGS.sync_replicas:
            optimizer = tf.train.SyncReplicasOptimizer(optimizer, cluster.num_tasks("worker"))
            hooks.append(optimizer.make_session_run_hook(is_chief, num_tokens=0))
        train_op = optimizer.minimize(loss, global_step)

    final = tf.train.FinalOpsHook(accuracy, {images: test_images, labels: test_labels})
    rng, own_steps = np.random.default_rng(FLAGS.task_index), 0
    with tf.train.MonitoredTrainingSession(
        server.target, is_chief, FLAGS.train_dir, hooks=[*hooks, final]
    ) as sess:
        while not sess.should_stop():
            rows = rng.integers(len(train_labels), size=FLAGS.batch_size)
            feeds = {images: train_images[rows], labels: train_labels[rows], training: True}
            sess.run(train_op, feeds)
            own_steps += 1
    print(f"{worker} ran {own_steps} steps. Held-out accuracy: {final.final_ops_values:.1%}")


if __name__ == "__main__":
    tf.app.run()
