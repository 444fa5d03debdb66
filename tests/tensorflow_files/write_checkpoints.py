"""Has TensorFlow write the checkpoints in `data/checkpoints`: `python write_checkpoints.py FOLDER`.

The tests import `values` to know what is in them.
"""

import os
import sys

import ml_dtypes
import numpy as np

NUMBERS = """
    bool int8 int16 int32 int64 uint8 uint16 uint32 uint64 float16 bfloat16 float32 float64
    complex64 complex128"""


def values():
    """By the name of the variable."""
    counts = np.arange(6).reshape(2, 3) * 7 % 5
    kinds = {name: getattr(ml_dtypes, name, None) or name for name in NUMBERS.split()}
    return {
        **{f"types/{name}": counts.astype(kind) for name, kind in kinds.items()},
        "words": np.array([[b"", b"\0\xff"], [b"long" * 40, "é".encode()]], object),
        "empty": np.zeros((0, 3), np.float32),
        "global_step": np.array(7),
        "dense/kernel": np.sin(np.arange(35, dtype=np.float32).reshape(7, 5)).round(3),
        # Partitioned, by rows and by columns. Offsets from 64 take two bytes in a part's key.
        "embedding": np.arange(800, dtype=np.float32).reshape(200, 4) / 8,
        "softmax": np.arange(30, dtype=np.float64).reshape(3, 10),
    }


def write_named(tf):
    """Two saves, each with a shard for each of two devices."""
    partitioners = {
        "embedding": tf.fixed_size_partitioner(3),
        "softmax": tf.fixed_size_partitioner(4, axis=1),
    }
    with tf.Graph().as_default():
        for index, (name, value) in enumerate(values().items()):

            def initial(shape, dtype=None, partition_info=None, value=value):
                starts = partition_info.var_offset if partition_info else [0] * len(shape)
                spans = (slice(at, at + size) for at, size in zip(starts, shape, strict=True))
                return tf.constant(value[(*spans, ...)], dtype)

            with tf.device(f"/cpu:{index % 2}"):
                dtype = tf.as_dtype(value.dtype)
                partitioner = partitioners.get(name)
                tf.get_variable(
                    name, value.shape, dtype, initial, trainable=False, partitioner=partitioner
                )
        saver = tf.train.Saver(sharded=True, save_relative_paths=True)
        with tf.Session(config=tf.ConfigProto(device_count={"CPU": 2})) as session:
            session.run(tf.global_variables_initializer())
            for name in ("modèle-3", "model-7"):
                saver.save(session, f"named/{name}", write_meta_graph=False)


def write_objects(tf):
    """Two variables share a name, and an iterator's state is of a type that only TensorFlow has."""
    known = values()
    layer = tf.Module()
    layer.kernel = tf.Variable(known["dense/kernel"], name="dense/kernel")
    layer.twins = [tf.Variable(1.0, name="twin"), tf.Variable(2.0, name="twin")]
    step = tf.Variable(known["global_step"], name="global_step")
    root = tf.train.Checkpoint(layer=layer, step=step, input=iter(tf.data.Dataset.range(3)))
    tf.train.CheckpointManager(root, "objects", max_to_keep=1).save()


if __name__ == "__main__":
    import tensorflow

    os.makedirs(os.path.join(sys.argv[1], "named"), exist_ok=True)
    os.chdir(sys.argv[1])
    tensorflow.config.set_logical_device_configuration(
        tensorflow.config.list_physical_devices("CPU")[0],
        [tensorflow.config.LogicalDeviceConfiguration()] * 2,
    )
    write_named(tensorflow.compat.v1)
    write_objects(tensorflow)
