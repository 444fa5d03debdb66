"""Readers give each record of the files that a queue names, once."""

import pytest
from support.queues import BRIEF, drained

import graphspan as gs
from graphspan import errors


def names_of(*paths):
    return gs.train.string_input_producer(paths, 1, shuffle=False)


def test_lines_skip_each_header(sess, tmp_path):
    for name, text in {"a": b"h\none\r\n\ntwo", "b": b"h\n", "c": b"h\nthree\n"}.items():
        (tmp_path / name).write_bytes(text)
    reader = gs.TextLineReader(skip_header_lines=1)
    found = gs.train.match_filenames_once(str(tmp_path / "*"))
    records = drained(sess, reader.read(gs.train.string_input_producer(found, 1, shuffle=False)))
    assert [(key.rpartition(b"/")[2], value) for key, value in records] == [
        (b"a:2", b"one"),
        (b"a:3", b""),
        (b"a:4", b"two"),
        (b"c:2", b"three"),
    ]
    assert sess.run([reader.num_records_produced(), reader.num_work_units_completed()]) == [4, 3]


def test_fixed_records_and_whole_files(sess, tmp_path):
    (path := tmp_path / "data").write_bytes(b"Haa\0\0ccFF")
    reader = gs.FixedLengthRecordReader(2, header_bytes=1, footer_bytes=2)
    _, values = reader.read_up_to(names_of(path, path), 2)
    whole = gs.WholeFileReader().read(names_of(*[path] * 9))
    results = drained(sess, [values, whole])
    assert [own.tolist() for own, _ in results] == [[b"aa", b"\0\0"], [b"cc"]] * 2
    assert results[0][1] == (bytes(path), path.read_bytes())


@pytest.mark.parametrize("compression", [None, "GZIP"])
def test_threads_share_the_records_of_tfrecord_files(sess, tmp_path, compression):
    options, records = gs.io.TFRecordOptions(compression), [b"%03d" % n for n in range(300)]
    with gs.io.TFRecordWriter(str(tmp_path / "data"), options) as writer:
        for record in records:
            writer.write(record)
    record = gs.TFRecordReader(options=options).read(names_of(tmp_path / "data"))
    batches = drained(sess, gs.train.batch(record, 100, num_threads=4))
    found = sorted(pair for batch in batches for pair in zip(*reversed(batch), strict=True))
    assert [value for value, _ in found] == records
    assert found[2][1].endswith(b"data:38")


def test_a_bad_file_fails_after_its_good_records_and_the_next_is_read(sess, tmp_path):
    (tmp_path / "short").write_bytes(b"aab")
    (tmp_path / "good").write_bytes(b"cc")
    queue = gs.FIFOQueue(3, gs.string)
    _, value = gs.FixedLengthRecordReader(2).read(queue)
    with pytest.raises(errors.DeadlineExceededError):
        sess.run(value, options=BRIEF)
    sess.run(queue.enqueue_many([[str(tmp_path / name) for name in ("short", "absent", "good")]]))
    assert sess.run(value) == b"aa"
    for error, name in ((errors.DataLossError, "short"), (errors.NotFoundError, "absent")):
        with pytest.raises(error, match=name):
            sess.run(value)
    assert sess.run(value) == b"cc"


def test_a_reader_needs_a_queue_of_names(fresh_graph):
    with pytest.raises(TypeError, match="string_input_producer"):
        gs.WholeFileReader().read(["a.txt"])
