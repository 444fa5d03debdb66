"""Has TensorFlow write the files in `data/inputs`: `python write_inputs.py FOLDER`.

That includes `results.json`, with what TensorFlow gives for each of `programs`. The tests run the
same programs with graphspan.
"""

import hashlib
import json
import os
import sys

import numpy as np
from PIL import Image

COMPRESSIONS = {"": "", "GZIP": ".gz", "ZLIB": ".z"}


def examples(tf):
    """Five, of which the last has a feature with no list, and lacks another."""
    train = tf.train
    for index in range(5):
        features = {
            "label": train.Feature(int64_list=train.Int64List(value=[index - 2**40])),
            "box": train.Feature(float_list=train.FloatList(value=np.arange(4) / 3 + index)),
            "name": train.Feature(bytes_list=train.BytesList(value=[b"n\0" * index])),
            "tokens": train.Feature(int64_list=train.Int64List(value=range(2 * index % 6))),
            "tags": train.Feature(bytes_list=train.BytesList(value=[b"a\0", b"b"][: index % 3])),
        }
        if index == 4:
            features["name"] = train.Feature()
            del features["box"]
        example = train.Example(features=train.Features(feature=features))
        yield example.SerializeToString(deterministic=True)


def sequence_example(tf):
    example = tf.train.SequenceExample()
    example.context.feature["length"].int64_list.value.append(3)
    lists = example.feature_lists.feature_list
    for step in range(3):
        lists["xy"].feature.add().float_list.value.extend([step, -step])
        lists["words"].feature.add().bytes_list.value.extend([b"w"] * step)
    return example.SerializeToString()


def pixels(channels, dtype=np.uint8):
    rows, columns, planes = np.ogrid[:13, :18, :channels]
    waves = np.sin(rows / 3 + planes) * np.cos(columns / 4 - 2 * planes) / 2 + 0.5
    return (waves * np.iinfo(dtype).max).astype(dtype)


def write_files(tf):
    for compression, suffix in COMPRESSIONS.items():
        with tf.io.TFRecordWriter(f"examples.tfrecord{suffix}", compression) as writer:
            for example in examples(tf):
                writer.write(example)
    for count in (0, 1, 3, 6):
        with tf.io.TFRecordWriter(f"count-{count}.tfrecord") as writer:
            for index in range(count):
                writer.write(f"{count}.{index}")
    encoded = {
        **{f"{count}.png": tf.io.encode_png(pixels(count)) for count in (1, 2, 3, 4)},
        **{f"{count}.jpg": tf.io.encode_jpeg(pixels(count)) for count in (1, 3)},
        "deep.png": tf.io.encode_png(pixels(1, np.uint16)),
        "lines.txt": b"one\r\n\ntw\ro\n\xff three",
        "fixed.bin": b"HEAD" + bytes(range(18)) + b"END",
    }
    for name, data in encoded.items():
        tf.io.write_file(name, data)
    # TensorFlow cannot encode these.
    colours = Image.fromarray(pixels(3))
    colours.save("3.bmp")
    colours.quantize(16).save("palette.png")
    colours.quantize(16).save("clear.png", transparency=3)
    colours.quantize(16).save("two.gif", save_all=True, append_images=[colours.rotate(180)])


def _parsing_programs(tf):
    fixed, steps, ragged = tf.FixedLenFeature, tf.FixedLenSequenceFeature, tf.VarLenFeature
    batch = list(examples(tf))
    features = {
        "label": fixed([], tf.int64),
        "box": fixed([2, 2], tf.float32, [[1, 2], [3, 4]]),
        "name": fixed([], tf.string, "none"),
        "absent": fixed([1], tf.int64, [9]),
        "tokens": steps([2], tf.int64, allow_missing=True, default_value=-1),
        "tags": ragged(tf.string),
    }
    yield "batch", lambda: tf.parse_example(batch, features)
    yield "empty batch", lambda: tf.parse_example(tf.constant([], tf.string), features)
    for at in (0, 2, 4):
        yield f"single {at}", lambda at=at: tf.parse_single_example(batch[at], features)
    others = {
        "padded strings": {"tags": steps([], tf.string, allow_missing=True)},
        "required": {"box": fixed([4], tf.float32)},
        "other type": {"label": fixed([], tf.float32)},
        "other size": {"label": fixed([2], tf.int64)},
        "empty list": {"tags": fixed([], tf.string, "none")},
        "no multiple": {"tokens": steps([3], tf.int64, allow_missing=True)},
    }
    for name, own in others.items():
        yield name, lambda own=own: tf.parse_example(batch, own)
    yield "no example", lambda: tf.parse_single_example(b"\x0a\x7f", features)
    for name, dtype, gap in [("tokens", tf.int64, -5), ("tags", tf.string, "")]:

        def dense(name=name, dtype=dtype, gap=gap):
            return tf.sparse.to_dense(tf.parse_example(batch, {name: ragged(dtype)})[name], gap)

        yield f"dense {name}", dense
    parse, sequence = tf.parse_single_sequence_example, sequence_example(tf)
    lists = {
        "xy": steps([2], tf.float32),
        "words": ragged(tf.string),
        "absent": steps([], tf.int64, allow_missing=True),
    }
    yield "sequence", lambda: parse(sequence, {"length": fixed([], tf.int64)}, lists)
    yield "required list", lambda: parse(sequence, None, {"absent": steps([], tf.int64)})


def _decoding_programs(tf):
    raw = [[bytes(range(1, 17))], [bytes(range(40, 56))]]
    for dtype in ("uint8", "int16", "int64", "float16", "float32", "complex64"):
        for little in (True, False):
            yield f"raw {dtype} {little}", lambda d=dtype, e=little: tf.decode_raw(raw, d, e)
    yield "raw empty", lambda: tf.decode_raw(b"", tf.int32)
    yield "raw uneven", lambda: tf.decode_raw([b"a", b"bc"], tf.uint8)
    yield "raw odd", lambda: tf.decode_raw(b"abc", tf.int16)

    def decoded(decoder, name, *arguments, **options):
        def build():
            return getattr(tf.io, decoder)(tf.read_file(name), *arguments, **options)

        return f"{decoder} {name} {arguments} {options}", build

    for channels in (0, 1, 3, 4):
        for name in ("1", "2", "3", "4", "palette", "clear", "deep"):
            # TensorFlow gives that one's opaque pixels an alpha of 15, its largest index.
            if (name, channels) != ("palette", 4):
                yield decoded("decode_png", f"{name}.png", channels)
    for name in ("deep.png", "3.png"):
        yield decoded("decode_png", name, dtype="uint16")
    for name in ("1.jpg", "3.jpg"):
        for channels, ratio in [(0, 1), (1, 1), (3, 1), (3, 2), (0, 8)]:
            yield decoded("decode_jpeg", name, channels, ratio, dct_method="INTEGER_ACCURATE")
    for name in ("4.png", "3.bmp", "two.gif", "lines.txt", "absent.png"):
        yield decoded("decode_image", name)
    yield decoded("decode_image", "two.gif", expand_animations=False)
    yield decoded("decode_jpeg", "3.png")


def _dataset_programs(tf):
    data, counts = tf.data, [f"count-{count}.tfrecord" for count in (3, 0, 6, 1, 3)]
    datasets = {
        "lines": lambda: data.TextLineDataset(["lines.txt"] * 2),
        "fixed": lambda: data.FixedLengthRecordDataset("fixed.bin", 6, 4, 3),
        "not compressed": lambda: data.TFRecordDataset("examples.tfrecord", "GZIP"),
        "not records": lambda: data.TFRecordDataset("lines.txt"),
        "no file": lambda: data.TFRecordDataset("absent"),
        "names": lambda: data.TFRecordDataset(data.Dataset.list_files("count-*", shuffle=False)),
    }
    for width in (None, 2, 3, 9):
        datasets[f"width {width}"] = lambda w=width: data.TFRecordDataset(counts, None, None, w)
    for kind, suffix in COMPRESSIONS.items():
        name = f"examples.tfrecord{suffix}"
        datasets[name] = lambda name=name, kind=kind: data.TFRecordDataset(name, kind)
    for name, make in datasets.items():
        yield name, lambda make=make: data.make_one_shot_iterator(make().batch(99)).get_next()


def programs(tf):
    """Functions that build fetches, by name. They read files in the working directory."""
    return dict([*_parsing_programs(tf), *_decoding_programs(tf), *_dataset_programs(tf)])


def _described(value):
    if isinstance(value, dict):
        return {key: _described(item) for key, item in value.items()}
    if isinstance(value, tuple):
        return [_described(item) for item in value]
    array = np.array(value, object) if isinstance(value, bytes) else np.asarray(value)
    text = repr(array.tolist())
    short = text if len(text) < 200 else hashlib.sha256(text.encode()).hexdigest()[:16]
    return f"{array.dtype} {list(array.shape)} {short}"


def result(tf, build):
    """The fetched values in words, or the name of the error."""
    with tf.Graph().as_default(), tf.Session() as session:
        try:
            return _described(session.run(build()))
        except tf.errors.OpError as error:
            return type(error).__name__


if __name__ == "__main__":
    import tensorflow.compat.v1 as tensorflow

    os.makedirs(sys.argv[1], exist_ok=True)
    os.chdir(sys.argv[1])
    write_files(tensorflow)
    results = {name: result(tensorflow, build) for name, build in programs(tensorflow).items()}
    with open("results.json", "w") as file:
        print(json.dumps(results, indent=1), file=file)
