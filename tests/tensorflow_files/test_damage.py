"""A damaged file is named with its offset, and a length in it never decides an allocation."""

import contextlib
import gzip
import re
import struct
import tracemalloc
import zlib

import numpy as np
import pytest
from fuzz.tensorflow_files import block_of, rows_of, table_of, varints

import graphspan as gs
from graphspan.tensorflow import compression, images, records, schemas, table
from graphspan.tensorflow.bundle import Bundle
from graphspan.tensorflow.encoding import Malformed, crc32c, masked


def damaged(path, offset=r"\d+"):
    words = rf"{re.escape(str(path))}.* is damaged at offset {offset}: "
    return pytest.raises(gs.errors.DataLossError, match=words)


@contextlib.contextmanager
def little_memory():
    tracemalloc.start()
    try:
        yield
        assert tracemalloc.get_traced_memory()[1] < 8 << 20
    finally:
        tracemalloc.stop()


def flipped(content, at):
    return content[:at] + bytes([content[at] ^ 4]) + content[at + 1 :]


@pytest.mark.parametrize("length", [0, 1, 2])
def test_an_index_too_short_to_show_its_format_is_named_too(data, length):
    index = data / "checkpoints/objects/ckpt-1.index"
    index.write_bytes(index.read_bytes()[:length])
    with pytest.raises(gs.errors.DataLossError, match=r"ckpt-1\.index' is cut short .* offset 0"):
        gs.train.list_variables(index.with_suffix(""))


def test_an_index_that_is_cut_or_changed_is_refused_or_means_the_same(data):
    path = data / "checkpoints/objects/ckpt-1"
    index = path.with_suffix(".index")
    content, variables = index.read_bytes(), Bundle(str(path)).variables
    for length in range(3, len(content), 9):
        index.write_bytes(content[:length])
        with damaged(index, length):
            gs.train.list_variables(path)
    refused = 0
    for at in range(len(content)):
        try:
            assert Bundle(str(path), flipped(content, at)).variables == variables
        except gs.errors.DataLossError:
            refused += 1
    assert refused > len(content) - 60  # The footer's padding and an empty block are not read.


def test_no_changed_byte_of_a_shard_goes_unnoticed(data):
    reader = Bundle(str(data / "checkpoints/named/model-7"))
    for name in ("words", "types/int16", "softmax"):
        for _, number, extent in reader.variables[name].pieces:
            shard = data / f"checkpoints/named/model-7.data-{number:05d}-of-00002"
            content = shard.read_bytes()
            for at in range(extent.start, extent.start + min(extent.size, 20)):
                shard.write_bytes(flipped(content, at))
                with damaged(shard):
                    reader.value(name)
            shard.write_bytes(content)


def test_a_short_or_missing_shard_changes_no_variable(sess, data):
    path, table = (
        data / "checkpoints/named/model-7",
        gs.Variable(gs.ones([200, 4]), name="embedding"),
    )
    saver, shard = gs.train.Saver(), path.with_suffix(".data-00001-of-00002")
    sess.run(table.initializer)
    shard.write_bytes(shard.read_bytes()[:1000])
    with damaged(shard, 1000):
        saver.restore(sess, path)
    shard.unlink()
    with pytest.raises(gs.errors.NotFoundError, match=shard.name):
        saver.restore(sess, path)
    assert sess.run(table).min() == 1


@pytest.mark.parametrize(
    ("dims", "fields", "words"),
    [
        ([1 << 40], {"size": 4 << 40, "offset": 1 << 20}, "goes on to offset"),
        ([1 << 40], {}, "has 4 bytes"),
        ([1 << 40], {"dtype": schemas.DT_STRING}, "has 4 bytes"),
        ([1 << 40] * 2, {}, "too large"),
        ([1] * 99, {}, "malformed"),
        ([-1], {}, "not a size"),
        ([], {"shard_id": 1}, "outside the shards"),
        ([], {"offset": -4}, "outside the shards"),
        ([], {}, "share their bytes"),
        ([2], {"slices": [{"extent": [{"length": 1}]}]}, "not listed"),
    ],
)
def test_an_index_with_good_checksums_may_still_lie(data, dims, fields, words):
    path, shape = data / "checkpoints/objects/ckpt-1", {"dim": [{"size": dim} for dim in dims]}
    start = Bundle(str(path)).entry("global_step").pieces[0].extent.start
    fields = {"dtype": schemas.DT_FLOAT, "size": 4, "offset": start, **fields}
    rows = rows_of(path) | {
        b"z": schemas.BundleEntryProto(shape=shape, **fields).SerializeToString()
    }
    path.with_suffix(".index").write_bytes(table_of(block_of(rows.items())))
    with damaged(path) as caught, little_memory():
        gs.train.load_variable(path, "z")
    assert words in caught.value.message


def test_a_block_may_be_compressed_but_cannot_explode():
    # A literal, and copies with offsets of one, two and four bytes. The first overlaps itself.
    packed = b"\x0e" + b"\x04ab" + b"\x0d\x02" + b"\x0a\x08\x00" + b"\x07\x03\0\0\0"
    assert table.unsnap(packed) == b"ab" + b"abababa" + b"bab" + b"ba"
    for bad in (packed[:-1], b"\x04\x01\x01", varints(1 << 40) + packed[1:]):
        with pytest.raises(Malformed):
            table.unsnap(bad)
    growing = b"".join(varints(length, 1, 0) + b"k" for length in range(20_000)) + bytes(4)
    with pytest.raises(Malformed, match="longer than its block"), little_memory():
        list(table.rows(table_of(growing)))


@pytest.mark.parametrize("kind", ["", "GZIP", "ZLIB"])
def test_records_that_are_cut_or_changed_never_read_as_others(tmp_path, kind):
    path, written = tmp_path / "records", [b"first", b"", b"third"]
    with gs.io.TFRecordWriter(path, kind) as writer:
        for record in written:
            writer.write(record)
    content, starts = path.read_bytes(), [0, 21, 37]
    for at in range(1, len(content)):
        # In a plain file, the offset is that of the record.
        offset = r"\d+" if kind else max(start for start in starts if start <= at)
        path.write_bytes(content[:at])
        if kind or at not in starts:
            with damaged(path, offset):
                list(gs.io.tf_record_iterator(path, kind))
        path.write_bytes(flipped(content, at))
        with contextlib.suppress(gs.errors.DataLossError) if kind else damaged(path, offset):
            assert list(gs.io.tf_record_iterator(path, kind)) == written


@pytest.mark.parametrize("kind", ["", "GZIP"])
@pytest.mark.parametrize("length", [200 << 20, 1 << 40, (1 << 64) - 1])
def test_a_length_past_the_end_allocates_nothing(tmp_path, kind, length):
    header = struct.pack("<Q", length)
    content = header + struct.pack("<I", masked(crc32c(header))) + b"little"
    (path := tmp_path / "records").write_bytes(gzip.compress(content) if kind else content)
    with damaged(path), little_memory():
        next(records.tfrecords(path, kind))


def test_a_compressed_file_is_never_inflated_whole(tmp_path, monkeypatch):
    monkeypatch.setattr(compression, "MAX_INFLATED_BYTES", 1 << 20)
    (path := tmp_path / "bomb").write_bytes(zlib.compress(records.framed(bytes(32 << 20)), 1))
    for read in (records.tfrecords, records.lines):
        with damaged(path) as caught, little_memory():
            next(read(path, "ZLIB"))
        assert "longer than 1 MiB" in caught.value.message
    with little_memory():
        assert next(records.fixed_length_records(path, 4, 20 << 20, compression="ZLIB")) == bytes(4)


def test_the_wrong_compression_is_pointed_out(data):
    with pytest.raises(gs.errors.DataLossError, match='pass compression_type="GZIP"'):
        next(gs.io.tf_record_iterator(data / "inputs/examples.tfrecord.gz"))


def test_an_image_that_is_cut_or_claims_too_many_pixels_is_refused(data):
    for name in ("3.png", "3.jpg", "3.bmp", "two.gif"):
        content = (data / "inputs" / name).read_bytes()
        with pytest.raises(ValueError, match="cannot decode"):
            images.decode(content[:-60], 0, False, 1, True)
    content = images.encode(np.zeros((1, 1, 1), np.uint8), "PNG", "", {})
    for side, padding in [(5000, b""), (60_000, bytes(1 << 20))]:
        header = b"IHDR" + struct.pack(">2I5B", side, side, 8, 0, 0, 0, 0)
        content = content[:12] + header + struct.pack(">I", zlib.crc32(header)) + content[33:]
        with pytest.raises(ValueError, match=f"{side} x {side} pixels"):
            images.decode(content + padding, 0, False, 1, True)
    with pytest.raises(ValueError, match="not a JPEG"):
        images.decode(b"%!PS-Adobe-3.0 EPSF-3.0", 0, False, 1, True)


def test_a_damaged_message_is_refused_at_its_innermost_bad_field():
    content = schemas.GraphDef(node=[{"name": "a"}, {"name": "b", "op": "Add"}]).SerializeToString()
    with damaged("it", 105):
        schemas.parse_binary(schemas.GraphDef, content[:-1], "it", start=100)
    with damaged("it", 10):
        schemas.parse_binary(schemas.GraphDef, content.replace(b"Add", b"A\xffd"), "it")
    with damaged("it", 0), little_memory():
        schemas.parse_binary(schemas.GraphDef, b"\x0a" + varints(1 << 30), "it")
    with damaged("it", 7) as caught:
        schemas.parse_text(schemas.GraphDef, b"node {\n name: 5 }\n\n", "it")
    assert "line 2" in caught.value.message


@pytest.mark.parametrize("depth", [90, 110, 3000])
def test_nesting_has_a_limit_in_both_forms(depth):
    binary = b""
    for _ in range(depth):
        binary = b"\x12" + varints(len(binary)) + binary
    text = b"args {" * depth + b"}" * depth
    for parse, content in [(schemas.parse_binary, binary), (schemas.parse_text, text)]:
        refusal = pytest.raises(gs.errors.DataLossError, match="more than 100 deep")
        with refusal if depth > schemas.MAX_DEPTH else contextlib.nullcontext():
            assert parse(schemas.FullTypeDef, content, "it").SerializeToString() == binary
