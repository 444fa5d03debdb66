"""Run by TensorFlow: `samples.py FOLDER` writes small models in each format, with their results.

`NAME.npz` has `in/KEY` and `out/KEY` for the model `NAME`.
"""

import shutil
import sys
from pathlib import Path

import numpy as np
import tensorflow as tf
from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2

v1 = tf.compat.v1
rng = np.random.default_rng(0)


def real(*shape):
    return rng.normal(size=shape).astype(np.float32)


def write_results(path, inputs, outputs):
    named = {f"in/{key}": x for key, x in inputs.items()}
    named |= {f"out/{key}": np.asarray(y) for key, y in outputs.items()}
    np.savez(path.with_suffix(".npz"), **named)


def tidy(folder):
    """Drop what graphspan does not read, and names the machine."""
    shutil.rmtree(folder / "assets", ignore_errors=True)
    (folder / "fingerprint.pb").unlink(missing_ok=True)


def export(model, path, *inputs):
    """A Keras model, with weights and statistics that are not the initial ones."""
    for weight in model.weights:
        if len(weight.shape) == 1 and "float" in str(weight.dtype):
            is_scale = "variance" in weight.name or "gamma" in weight.name
            weight.assign(
                rng.uniform(0.7, 1.3, weight.shape) if is_scale else real(*weight.shape) / 5
            )
    return save(model, path, *inputs)


def save(model, path, *inputs):
    if type(model).__module__.startswith("keras"):
        model.export(path, verbose=False)
    else:
        model.save(path, save_format="tf")
    loaded = tf.saved_model.load(path)
    serve = loaded.signatures["serving_default"]
    fed = dict(zip(sorted(serve.structured_input_signature[1]), inputs, strict=True))
    write_results(path, fed, serve(**{key: tf.constant(x) for key, x in fed.items()}))
    tidy(path)
    return loaded


def freeze(loaded, path, *inputs):
    function = convert_variables_to_constants_v2(loaded.signatures["serving_default"])
    path.write_bytes(function.graph.as_graph_def().SerializeToString())
    fed = {x.op.name: value for x, value in zip(function.inputs, inputs, strict=True)}
    results = function(*map(tf.constant, inputs))
    write_results(
        path, fed, {y.op.name: own for y, own in zip(function.outputs, results, strict=True)}
    )


def keras_models(folder):
    import keras
    from keras import layers

    keras.utils.set_random_seed(0)
    images = keras.Input([8, 8, 3], name="images")
    x = layers.ReLU(6)(layers.BatchNormalization()(layers.Conv2D(4, 3, 2, "same")(images)))
    x += layers.Conv2D(4, 1)(layers.DepthwiseConv2D(3, padding="same", activation="relu")(x))
    y = layers.Dense(3, "softmax")(layers.Dropout(0.5)(layers.GlobalAveragePooling2D()(x)))
    export(keras.Model(images, {"classes": y}), folder / "cnn", real(2, 8, 8, 3))

    tokens = keras.Input([None], dtype="int32", name="tokens")
    x = layers.LSTM(4)(layers.Embedding(7, 3, mask_zero=True)(tokens))
    ids = np.int32([[3, 1, 6, 2], [5, 4, 0, 0]])
    loaded = export(keras.Model(tokens, layers.Dense(2)(x)), folder / "lstm", ids)
    freeze(loaded, folder / "frozen_lstm.pb", ids)


class Counter(tf.Module):
    """It has two signatures, and one changes a variable in a loop and in a branch."""

    def __init__(self):
        self.total = tf.Variable(10.0, name="total", trainable=False)
        self.scale = tf.Variable([2.0, 3.0], name="scale")

    @tf.function(input_signature=[tf.TensorSpec([], tf.int32, "count")])
    def add(self, count):
        for at in tf.range(count):
            if at % 2 == 0:
                self.total.assign_add(tf.cast(at, tf.float32))
        return {"count": count + 0, "total": self.total.read_value()}

    @tf.function(input_signature=[tf.TensorSpec([None, 2], tf.float32, "x")])
    def scaled(self, x):
        return {"y": x * self.scale + self.total}


def counter(path):
    module = Counter()
    tf.saved_model.save(module, path, {"add": module.add, "scaled": module.scaled})
    tidy(path)


def vocabulary(path):
    module, words = tf.Module(), np.array([b"cat", b"emu", b"ant"])
    pairs = tf.lookup.KeyValueTensorInitializer(["dog", "cat", "ant"], [5, 6, 6])
    module.table = tf.lookup.StaticHashTable(pairs, -1)
    look_up = tf.function(
        lambda words: {"ids": module.table.lookup(words)},
        input_signature=[tf.TensorSpec([None], tf.string, "words")],
    )
    tf.saved_model.save(module, path, look_up)
    write_results(path, {"words": words}, look_up(words))
    tidy(path)


def frozen_loop(folder):
    """Nested loops and a branch as frames, with two devices, in binary and as text."""
    with tf.Graph().as_default() as graph, v1.Session() as session:
        x, steps = v1.placeholder(tf.float32, [None, 3], "x"), v1.placeholder(tf.int32, [], "steps")
        weights = v1.get_variable("weights", initializer=real(3, 3))

        def outer(at, y):
            with tf.device("/job:localhost/task:0"):
                y = tf.while_loop(lambda n, _: n < at, lambda n, z: (n + 1, z * 0.5 + x), (0, y))[1]
            with tf.device("/cpu:0"):
                y = tf.tanh(tf.matmul(y, weights))
            return at + 1, tf.cond(at % 2 > 0, lambda: -y, lambda: y + 1)

        y = tf.identity(tf.while_loop(lambda at, _: at < steps, outer, (0, x))[1], "y")
        session.run(v1.global_variables_initializer())
        frozen = v1.graph_util.convert_variables_to_constants(session, graph.as_graph_def(), ["y"])
        fed = {"x": real(2, 3), "steps": np.int32(4)}
        results = {"y": session.run(y, {x: fed["x"], steps: fed["steps"]})}
    (folder / "loop.pb").write_bytes(frozen.SerializeToString())
    (folder / "loop.pbtxt").write_text(str(frozen))
    write_results(folder / "loop", fed, results)


def classifier(use_resource):
    x, labels = (
        v1.placeholder(tf.float32, [None, 4], "x"),
        v1.placeholder(tf.int64, [None], "labels"),
    )
    with v1.variable_scope("net", use_resource=use_resource):
        parts = v1.fixed_size_partitioner(2)
        hidden = tf.nn.relu(tf.matmul(x, v1.get_variable("w", [4, 5], partitioner=parts)))
        logits = tf.matmul(hidden, v1.get_variable("v", [5, 3])) + v1.get_variable("b", [3])
    return x, labels, tf.identity(logits, "logits")


def saved_model_v1(path):
    with tf.Graph().as_default(), v1.Session() as session:
        v1.set_random_seed(0)
        x, _, logits = classifier(use_resource=False)
        session.run(v1.global_variables_initializer())
        v1.saved_model.simple_save(session, str(path), {"features": x}, {"scores": logits})
        fed = real(3, 4)
        write_results(path, {"features": fed}, {"scores": session.run(logits, {x: fed})})


def training(path, optimizers, use_resource):
    """A checkpoint after two steps, and the losses of the next three."""
    with tf.Graph().as_default(), v1.Session() as session:
        v1.set_random_seed(0)
        x, labels, logits = classifier(use_resource)
        table = v1.get_variable("table", [3, 3], use_resource=use_resource)
        logits += tf.gather(table, (labels + 1) % 3)
        loss = tf.reduce_mean(
            tf.nn.sparse_softmax_cross_entropy_with_logits(labels, logits), name="loss"
        )
        step = v1.train.get_or_create_global_step()
        updates = [own.minimize(loss, step) for own in optimizers]
        v1.summary.scalar("loss", loss)
        v1.add_to_collection("losses", loss)
        v1.add_to_collection("sizes", 4)
        fed = {"x": real(6, 4), "labels": rng.integers(0, 3, 6)}
        feeds = {x: fed["x"], labels: fed["labels"]}

        def train():
            for update in updates:
                session.run(update, feeds)
            return session.run(loss, feeds)

        session.run(v1.global_variables_initializer())
        train(), train()
        v1.train.Saver().save(session, str(path), write_state=False, strip_default_attrs=True)
        write_results(path, fed, {"losses": [train() for _ in range(3)]})


def main(folder):
    keras_models(folder)
    counter(folder / "counter")
    vocabulary(folder / "vocabulary")
    v1.disable_v2_behavior()
    frozen_loop(folder)
    saved_model_v1(folder / "v1")
    training(folder / "adam", [v1.train.AdamOptimizer(0.1)], use_resource=False)
    training(folder / "momentum", [v1.train.MomentumOptimizer(0.1, 0.9)], use_resource=True)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
