"""Writing records, and pipelines that read them."""

import gzip
import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from support.datasets import drain, one_shot, outcomes
from tensorflow_files.write_inputs import COMPRESSIONS, examples, pixels

import graphspan as gs
from graphspan.tensorflow import records


@pytest.mark.parametrize(("kind", "suffix"), COMPRESSIONS.items())
def test_the_writer_writes_the_bytes_that_tensorflow_does(data, tmp_path, kind, suffix):
    theirs = data / "inputs" / f"examples.tfrecord{suffix}"
    with gs.python_io.TFRecordWriter(tmp_path / "ours", gs.io.TFRecordOptions(kind)) as writer:
        for example in examples(gs):
            writer.write(example)
    ours = list(gs.io.tf_record_iterator(tmp_path / "ours", kind))
    assert ours == list(gs.io.tf_record_iterator(theirs, kind)) == list(examples(gs))
    assert kind or (tmp_path / "ours").read_bytes() == theirs.read_bytes()


def test_a_writer_flushes_completes_its_file_when_dropped_and_refuses_misuse(tmp_path):
    writer = gs.io.TFRecordWriter(path := tmp_path / "a", gs.io.TFRecordCompressionType.GZIP)
    writer.write("é")
    writer.flush()
    assert next(gs.io.tf_record_iterator(path, "GZIP")) == "é".encode()
    with pytest.raises(TypeError, match="SerializeToString"):
        writer.write(gs.train.Example())
    del writer
    path.write_bytes(path.read_bytes() * 2)  # As `cat` joins them.
    assert list(gs.io.tf_record_iterator(path, "GZIP")) == ["é".encode()] * 2
    with pytest.raises(ValueError, match="'gzip'"):
        gs.io.TFRecordWriter(path, "gzip")
    assert path.stat().st_size
    with gs.io.TFRecordWriter(path) as writer:
        writer.close()
    with pytest.raises(gs.errors.FailedPreconditionError, match="closed"):
        writer.write(b"")
    with pytest.raises(gs.errors.NotFoundError, match="folder exists"):
        gs.io.TFRecordWriter(tmp_path / "absent" / "a")


def test_an_example_can_be_pickled():
    example = gs.train.Example.FromString(next(examples(gs)))
    assert pickle.loads(pickle.dumps(example)) == example


def test_a_worker_reads_and_decodes_by_the_clients_relative_paths(
    cluster_session, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    pictures = [pixels(3) + np.uint8(index) for index in range(4)]
    for index, png in enumerate(cluster_session.run([gs.io.encode_png(p) for p in pictures])):
        (tmp_path / f"{index}.png").write_bytes(png)
        with gs.io.TFRecordWriter(f"{index}.tfrecord") as writer:
            feature = {"file": {"bytes_list": {"value": [b"%d.png" % index]}}}
            writer.write(gs.train.Example(features={"feature": feature}).SerializeToString())

    def load(record):
        file = gs.parse_single_example(record, {"file": gs.FixedLenFeature([], gs.string)})["file"]
        return gs.io.decode_png(gs.read_file(file), channels=3)

    with gs.device("/job:worker/task:1"):
        files = gs.data.Dataset.list_files("*.tfrecord", shuffle=False)
        batch = one_shot(gs.data.TFRecordDataset(files).map(load, 2).batch(4))
    assert batch.shape.as_list() == [None, None, None, 3]
    assert_array_equal(cluster_session.run(batch), pictures, strict=True)


def test_a_bad_file_is_one_error_and_the_next_file_follows(sess, data):
    good, cut = data / "inputs/count-1.tfrecord", data / "inputs/count-3.tfrecord"
    cut.write_bytes(cut.read_bytes()[:-1])
    names = gs.placeholder(gs.string)
    iterator = gs.data.TFRecordDataset(names).make_initializable_iterator()
    sess.run(iterator.initializer, {names: [str(cut), "absent", "gs://bucket/a", str(good)]})
    errors = gs.errors
    assert outcomes(sess, iterator.get_next(), 7) == [
        *(b"3.0", b"3.1", errors.DataLossError, errors.NotFoundError, errors.UnimplementedError),
        *(b"1.0", errors.OutOfRangeError),
    ]


def test_files_are_listed_in_a_new_order_for_each_pass(sess, data):
    pattern = data / "inputs" / "*.png"
    names = sess.run(gs.matching_files(pattern)).tolist()
    assert names == sorted(map(bytes, pattern.parent.glob("*.png")))
    first, second = drain(
        sess, one_shot(gs.data.Dataset.list_files(pattern, seed=1).batch(99).repeat(2))
    )
    assert first != second and sorted(first) == sorted(second) == names
    with pytest.raises(gs.errors.NotFoundError, match="no file matches"):
        sess.run(one_shot(gs.data.Dataset.list_files(data / "*.absent")))


@pytest.mark.parametrize("kind", ["", "GZIP"])
def test_fixed_length_records_may_overlap_or_leave_gaps_but_not_be_cut(tmp_path, kind):
    content, path = bytes(range(23)), tmp_path / "fixed"
    path.write_bytes(gzip.compress(content) if kind else content)
    for hop in (1, 2, 5, 9):
        expected = [content[at : at + 4] for at in range(2, 23 - 3 - 4 + 1, hop)]
        assert list(records.fixed_length_records(path, 4, 2, 3, hop, kind)) == expected
    with pytest.raises(gs.errors.DataLossError, match=r"offset 18: .* only 2 of 4 bytes"):
        list(records.fixed_length_records(path, 4, 2, 3, compression=kind))
    with pytest.raises(gs.errors.DataLossError, match="shorter than its header"):
        list(records.fixed_length_records(path, 4, 21, 3, compression=kind))


def test_variable_lengths_pass_through_a_pipeline_but_are_not_stacked(sess, data):
    source, features = (
        gs.data.TFRecordDataset(data / "inputs/examples.tfrecord"),
        {"tokens": gs.VarLenFeature(gs.int64)},
    )
    parsed = source.map(lambda record: gs.parse_single_example(record, features))
    counts = parsed.map(lambda row: gs.size(row["tokens"].values))
    assert drain(sess, one_shot(counts)) == [0, 2, 4, 0, 2]
    with pytest.raises(TypeError, match="batch the records"):
        parsed.batch(2)
    batch = sess.run(one_shot(source.batch(3).map(lambda own: gs.parse_example(own, features))))
    assert batch["tokens"].dense_shape.tolist() == [3, 4]


def test_raw_strings_are_cut_or_padded_to_a_fixed_length(sess):
    numbers = gs.io.decode_raw([b"\1", b"\1\2\3\4\5"], gs.uint16, fixed_length=4)
    assert numbers.shape == (2, 2)
    assert sess.run(numbers).tolist() == [[1, 0], [0x201, 0x403]]


def test_encoded_images_decode_to_their_pixels(sess):
    for image in (*map(pixels, range(1, 5)), pixels(1, np.uint16)):
        decoded = gs.io.decode_png(gs.io.encode_png(image), dtype=image.dtype)
        assert_array_equal(sess.run(decoded), image, strict=True)
    jpeg = gs.io.encode_jpeg(pixels(3), quality=100, chroma_downsampling=False)
    assert_allclose(
        sess.run(gs.io.decode_image(jpeg, dtype=gs.float32)), pixels(3) / 255, atol=0.02
    )
    grey = gs.io.decode_jpeg(gs.io.encode_jpeg(pixels(3), "grayscale"))
    assert sess.run(grey).shape == (13, 18, 1)


def parsing(feature, serialized=b""):
    return gs.parse_single_example(serialized, {"a": feature})


@pytest.mark.parametrize(
    ("build", "words"),
    [
        (lambda: parsing(gs.FixedLenFeature([None], gs.int64)), "must be known"),
        (lambda: parsing(gs.FixedLenFeature([], gs.int32)), "not int32"),
        (lambda: parsing(gs.FixedLenFeature([2], gs.int64, 0)), "must have 2 values"),
        (lambda: parsing(gs.FixedLenSequenceFeature([], gs.int64)), "allow_missing"),
        (lambda: parsing(gs.int64), "FixedLenFeature"),
        (lambda: parsing(gs.VarLenFeature(gs.int64), [b"", b""]), "one string"),
        (lambda: gs.parse_example([b""], {}), "at least one feature"),
        (lambda: gs.data.TFRecordDataset([1]), "must be strings"),
        (lambda: gs.data.TextLineDataset("a", "zip"), "GZIP"),
        (lambda: gs.io.decode_png(b"", channels=5), "from 0 to 4"),
        (lambda: gs.io.encode_jpeg(pixels(4)), "channels"),
        (lambda: gs.decode_raw(b"", gs.int32, fixed_length=6), "whole number"),
    ],
)
def test_a_bad_argument_is_refused_when_the_graph_is_built(fresh_graph, build, words):
    with pytest.raises((TypeError, ValueError), match=words):
        build()
