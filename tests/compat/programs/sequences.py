"""A recurrent classifier: does a padded sequence of tokens have more ones than twos?"""

import numpy as np

import graphspan.compat.v1 as tf
from graphspan.contrib import rnn

STEPS, UNITS = 5, 8


def examples(rng, count):
    lengths = rng.integers(1, STEPS + 1, count)
    tokens = rng.integers(1, 3, (count, STEPS))  # The padding is noise, which must not count.
    signs = (3 - 2 * tokens) * (np.arange(STEPS) < lengths[:, None])
    return tokens, lengths, signs.sum(1) > 0


def train(unrolled):
    """Returns the accuracy on new examples."""
    tf.set_random_seed(0)
    fed = [tf.placeholder(tf.int32, shape) for shape in ([None, STEPS], [None], [None])]
    tokens, lengths, labels = fed
    keep = tf.placeholder_with_default(1.0, [])
    x = tf.nn.embedding_lookup(tf.get_variable("embedding", [3, 4]), tokens)
    layers = [rnn.BasicLSTMCell(UNITS), tf.nn.rnn_cell.GRUCell(UNITS)]
    cell = rnn.MultiRNNCell([rnn.DropoutWrapper(own, output_keep_prob=keep) for own in layers])
    if unrolled:
        steps = tf.unstack(x, STEPS, 1)
        outputs, _ = rnn.static_rnn(cell, steps, dtype=tf.float32, sequence_length=lengths)
        outputs = tf.transpose(tf.stack(outputs), [1, 0, 2])
    else:
        outputs, _ = tf.nn.dynamic_rnn(cell, x, lengths, dtype=tf.float32)
    places = tf.range(tf.shape(outputs)[0]) * STEPS + lengths - 1
    last = tf.gather(tf.reshape(outputs, [-1, UNITS]), places)
    logits = tf.contrib.layers.fully_connected(last, 2, activation_fn=None)
    loss = tf.losses.sparse_softmax_cross_entropy(labels, logits)
    update = tf.train.AdamOptimizer(0.03).minimize(loss)
    accuracy = tf.reduce_mean(tf.to_float(tf.nn.in_top_k(logits, labels, 1)))
    rng = np.random.default_rng(0)
    with tf.Session() as sess:
        tf.global_variables_initializer().run()
        for _ in range(60):
            sess.run(update, {keep: 0.9, **dict(zip(fed, examples(rng, 32), strict=True))})
        return accuracy.eval(dict(zip(fed, examples(rng, 200), strict=True)))
