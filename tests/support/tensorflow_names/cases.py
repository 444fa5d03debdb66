"""Each case builds tensors with the `tf` that it is given.

To record TensorFlow's results, run this with its interpreter: `python cases.py FOLDER`.
"""

import functools
import os
import sys
import zlib

import numpy as np

CASES = {}
LENGTHS = [4, 0, 2]


def drawn(name, *shape):
    return np.random.RandomState(zlib.crc32(name.encode())).uniform(-1, 1, shape).astype("float32")


def results(tf, name, device=""):
    """Variables get values that follow from their names, so a wrong name gives wrong results."""
    with tf.Graph().as_default(), tf.device(device), tf.Session() as session:
        tensors = CASES[name](tf)
        for variable in tf.global_variables():
            variable.load(drawn(variable.name, *variable.shape.as_list()), session)
        found = {key: np.asarray(value) for key, value in session.run(tensors).items()}
        dims = [dim for _, own in sorted(tensors.items()) for dim in own.shape.as_list()]
        found["known"] = np.array([dim is not None for dim in dims])
        found["variables"] = np.array(" ".join(v.name for v in tf.global_variables()).encode())
    return {f"{name}|{key}": value for key, value in found.items()}


def unknown(tf, value, *axes):
    """The value, with no static length along these axes."""
    shape = [None if axis in axes else dim for axis, dim in enumerate(np.shape(value))]
    return tf.placeholder_with_default(value, shape)


def own_cell(tf):
    class LeakyCell(tf.nn.rnn_cell.RNNCell):
        state_size = output_size = 2

        def call(self, inputs, state):
            new = tf.layers.dense(inputs, 2) + tf.layers.dense(state, 2, use_bias=False)
            new = tf.tanh(new * tf.get_variable("gain", [2]))
            return new, 0.5 * (state + new)

    return LeakyCell()


def old_cell(tf):
    class Old(tf.nn.rnn_cell.RNNCell):
        state_size = output_size = 2

        def __call__(self, inputs, state, scope=None):
            with tf.variable_scope(scope or "old"):
                new = tf.sigmoid(tf.matmul(inputs, tf.get_variable("w", [2, 2])) + state)
            return new, new

    return Old()


def stacked(tf):
    c = tf.nn.rnn_cell
    layers = [c.DropoutWrapper(c.LSTMCell(2)), c.ResidualWrapper(c.GRUCell(2)), own_cell(tf)]
    return c.MultiRNNCell(layers)


CELLS = {
    "basic": lambda tf: tf.nn.rnn_cell.BasicRNNCell(2, tf.nn.relu),
    "basic_lstm": lambda tf: tf.nn.rnn_cell.BasicLSTMCell(2, forget_bias=0.5),
    "joined": lambda tf: tf.nn.rnn_cell.MultiRNNCell(
        [tf.nn.rnn_cell.BasicLSTMCell(n, state_is_tuple=False, name="flat") for n in (1, 2)], False
    ),
    "lstm": lambda tf: tf.nn.rnn_cell.LSTMCell(3, True, 0.4, num_proj=2, proj_clip=0.1),
    "gru": lambda tf: tf.nn.rnn_cell.GRUCell(2),
    "stacked": stacked,
    "old": old_cell,
}


def dynamic(tf, cell, x):
    return tf.nn.dynamic_rnn(cell(tf), x, unknown(tf, LENGTHS, 0), dtype=tf.float32)


def time_major(tf, cell, x):
    own = cell(tf)
    state = tf.nest.map_structure(lambda s: s + 0.3, own.zero_state(tf.shape(x)[1], tf.float32))
    return tf.nn.dynamic_rnn(own, x, initial_state=state, time_major=True, scope="mine")


def static(tf, cell, x):
    steps = tf.unstack(x, 5, axis=1)
    return tf.nn.static_rnn(cell(tf), steps, dtype=tf.float32, sequence_length=LENGTHS)


def both(tf, cell, x, lengths=LENGTHS):
    return tf.nn.bidirectional_dynamic_rnn(cell(tf), cell(tf), x, lengths, dtype=tf.float32)


def static_both(tf, cell, x, lengths=LENGTHS):
    steps, options = tf.unstack(x, 5, axis=1), {"dtype": tf.float32, "sequence_length": lengths}
    return tf.nn.static_bidirectional_rnn(cell(tf), cell(tf), steps, **options)


def called(tf, cell, x):
    """Two cells in one scope, then the first again, and a third that reuses its variables."""
    outputs = []
    with tf.variable_scope("model"):
        first, second = cell(tf), cell(tf)
        for own in (first, second, first):
            outputs.append(own(x[:, len(outputs)], own.zero_state(3, tf.float32)))
    with tf.variable_scope("model", reuse=True):
        return outputs, cell(tf)(x[:, 4], outputs[0][1])


def recurrent(loop, cell, tf):
    x = unknown(tf, drawn("x", 3, 5, 2), 0, 1)
    leaves = tf.nest.flatten(loop(tf, cell, x))
    loss = tf.add_n([tf.reduce_sum(tf.sin(y + index)) for index, y in enumerate(leaves)])
    slopes = map(tf.convert_to_tensor, tf.gradients(loss, [x, *tf.trainable_variables()]))
    joined = lambda parts: tf.concat([tf.reshape(own, [-1]) for own in parts], 0)  # noqa: E731
    return {"values": joined(leaves), "gradients": joined(slopes), "first": leaves[0]}


LOOPS = {
    dynamic: CELLS,
    time_major: ["stacked"],
    static: ["stacked", "old"],
    both: ["basic_lstm"],
    static_both: ["gru"],
    called: ["gru"],
}
for loop, names in LOOPS.items():
    for name in names:
        CASES[f"rnn-{loop.__name__}-{name}"] = functools.partial(recurrent, loop, CELLS[name])
for loop in (both, static_both):
    whole = functools.partial(loop, lengths=None)
    CASES[f"rnn-{loop.__name__}-whole"] = functools.partial(recurrent, whole, CELLS["basic"])


def picture(*shape, dtype="float32"):
    values = (drawn("picture", *shape) + 1) / 2
    values[..., 0, 0, :] = 0.5  # Grey and black have no hue.
    values[..., 1, 0, :] = 0
    return (values * 255).astype(dtype) if dtype == "uint8" else values


def colours(tf, dtype, shape):
    x, image = tf.constant(picture(*shape, dtype=dtype)), tf.image
    found = {
        "brightness": image.adjust_brightness(x, 0.3),
        "contrast": image.adjust_contrast(x, 1.7),
        "gamma": image.adjust_gamma(x, 2.0, 0.9),
        "hue": image.adjust_hue(x, -0.3),
        "saturation": image.adjust_saturation(x, 1.6),
        "standardized": image.per_image_standardization(x),
        "plain": image.per_image_standardization(x * 0),
        "grey": image.grayscale_to_rgb(image.rgb_to_grayscale(x)),
        "uint16": image.convert_image_dtype(x, tf.uint16),
        "int8": image.convert_image_dtype(x, tf.int8),
        "float64": image.convert_image_dtype(x, tf.float64),
    }
    if dtype == "float32":
        found |= {"hsv": image.rgb_to_hsv(x), "rgb": image.hsv_to_rgb(x)}
        found["saturated"] = image.convert_image_dtype(3 * x - 1, tf.uint8, saturate=True)
    return found


def geometry(tf, shape, axes):
    x, image = unknown(tf, picture(*shape, dtype="uint8"), *axes), tf.image
    return {
        "crop": image.crop_to_bounding_box(x, 1, 2, 3, 2),
        "pad": image.pad_to_bounding_box(x, 1, 2, 7, 9),
        "crop or pad": image.resize_image_with_crop_or_pad(x, 2, 9),
        "pad or crop": image.resize_image_with_crop_or_pad(x, 8, 3),
        "central": image.central_crop(x, 0.5),
        "left right": image.flip_left_right(x),
        "up down": image.flip_up_down(x),
        "transposed": image.transpose_image(x),
        "whole": tf.random_crop(x, shape),
        **{f"turned {k}": image.rot90(x, k) for k in (1, 2, -1) if not axes},
    }


def resizes(tf, size, axes):
    x, image = unknown(tf, picture(1, 5, 6, 1, dtype="uint8"), *axes), tf.image
    found = {"fitted": image.resize_images(x[0], size, preserve_aspect_ratio=True)}
    for method in range(4):
        for corners in (False, True):
            found[f"{method} {corners}"] = image.resize_images(x, size, method, corners)
    for name in ("bilinear", "nearest_neighbor", "bicubic"):
        found[name] = getattr(image, f"resize_{name}")(x, size, half_pixel_centers=True)
    real = tf.cast(x, tf.float32)
    [slope] = tf.gradients(tf.sin(image.resize_bilinear(real, size) / 255), real)
    return found | {"gradient": tf.reshape(slope, [5, 6]) * 255}


for dtype, shape in (("float32", (2, 3, 2, 3)), ("uint8", (4, 5, 3))):
    CASES[f"image-colours-{dtype}"] = functools.partial(colours, dtype=dtype, shape=shape)
CASES["image-geometry"] = functools.partial(geometry, shape=(5, 6, 1), axes=())
CASES["image-geometry-unknown"] = functools.partial(geometry, shape=(2, 5, 6, 1), axes=(0, 1, 2))
CASES["image-resize"] = functools.partial(resizes, size=[3, 11], axes=())
CASES["image-resize-unknown"] = functools.partial(resizes, size=[8, 1], axes=(1, 2))


def classifier(tf):
    """The logits of a model whose checkpoint TensorFlow wrote."""
    cells = tf.nn.rnn_cell
    cell = cells.MultiRNNCell([cells.LSTMCell(3, use_peepholes=True), cells.GRUCell(2)])
    x = tf.constant(drawn("x", 3, 5, 2))
    outputs, _ = tf.nn.bidirectional_dynamic_rnn(cell, cells.BasicLSTMCell(2), x, dtype=tf.float32)
    return tf.layers.dense(tf.concat(outputs, 2)[:, -1], 4)


def record(folder):
    os.environ["TF_USE_LEGACY_KERAS"] = "1"
    import tensorflow.compat.v1 as tf

    tf.disable_v2_behavior()
    found = {key: value for name in CASES for key, value in results(tf, name).items()}
    with tf.Graph().as_default(), tf.Session() as session:
        tf.set_random_seed(0)
        logits = classifier(tf)
        session.run(tf.global_variables_initializer())
        found["classifier"] = session.run(logits)
        prefix = os.path.join(folder, "classifier")
        tf.train.Saver().save(session, prefix, write_meta_graph=False, write_state=False)
    np.savez_compressed(os.path.join(folder, "results.npz"), **found)


if __name__ == "__main__":
    record(sys.argv[1])
