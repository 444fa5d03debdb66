import os
import sys

import numcodecs
import numpy as np
import pytest
import zarr
from support.arrays import assert_same, mesh_of, normal, shardings, transfers_of

import graphspan as gs
import graphspan.numpy as gnp
from graphspan.ops.io import formats


@pytest.fixture
def path(tmp_path, monkeypatch):
    monkeypatch.setattr(formats, "BLOCK_BYTES", 100)
    return tmp_path / "table.zarr"


@pytest.mark.parametrize(
    ("host", "chunks"),
    [
        (normal(11, 7), (3, 4)),
        (normal(11, 7, dtype="c8"), None),
        (normal(9, dtype="?"), 100),
        (np.array(3), None),
        (np.zeros((0, 2), "f2"), None),
    ],
)
def test_round_trip(session, path, host, chunks):
    for sharding in shardings(host.ndim):
        gnp.save_zarr(path, session.put(host, sharding), chunks)
        np.testing.assert_array_equal(zarr.open_array(path)[...], host, strict=True)
        array = session.load(path, sharding)
        assert_same(array, host)
        assert not host.ndim or array.sharding == sharding
        assert os.listdir(path.parent) == [path.name]


@pytest.mark.parametrize(
    "options", [{"zarr_format": 2, "order": "F", "dtype": ">f4"}, {"shards": (6, 4), "dtype": "f4"}]
)
def test_other_layouts_are_read(session, path, options):
    host = normal(11, 7, dtype="f4")
    zarr.create_array(path, shape=host.shape, chunks=(3, 2), **options)[...] = host
    assert_same(gnp.load(path), host)


@pytest.mark.parametrize("chunks", [(70, 25), (400, 25)])
@pytest.mark.parametrize("sharding", [*shardings(2), mesh_of(a=2, b=2).split("b")], ids=str)
def test_each_chunk_has_one_writer(session, path, monkeypatch, sharding, chunks):
    boxes = []
    monkeypatch.setattr(formats.Zarr, "write", lambda *args: boxes.append(args[3]))
    gnp.save_zarr(path, session.put(normal(400, 100), sharding), chunks)
    writers = np.zeros((-(-400 // chunks[0]), 4), int)
    for box in boxes:
        writers[
            tuple(slice(a // n, -(-b // n)) for (a, b), n in zip(box, chunks, strict=True))
        ] += 1
    assert (writers == 1).all()
    assert len(boxes) > 1


def test_with_default_chunks_no_data_moves(path):
    def round_trip(array):
        gnp.save_zarr(path, array)
        return gnp.load(path)

    assert sum(transfers_of(round_trip, normal(400, 300))) < 2000


def test_a_corrupt_chunk_is_reported(session, path):
    gnp.save_zarr(path, normal(8), 4)
    (path / "c" / "1").write_bytes(b"rubbish")
    with pytest.raises(gs.errors.DataLossError, match=r"table\.zarr is not a whole Zarr array"):
        session.load(path)


@pytest.mark.parametrize(
    ("make", "kind"),
    [
        (lambda path: None, FileNotFoundError),
        (lambda path: path.mkdir(), ValueError),
        (lambda path: zarr.create_group(path), ValueError),
        (lambda path: zarr.create_array(path, shape=(2,), dtype=str), TypeError),
        (
            lambda path: zarr.create_array(
                path, shape=(2,), dtype="f8", zarr_format=2, filters=[numcodecs.Pickle()]
            ),
            ValueError,
        ),
    ],
    ids=["missing", "folder", "group", "strings", "pickled"],
)
def test_what_is_no_array_of_numbers_is_named(session, path, make, kind):
    make(path)
    with pytest.raises(kind, match=r"table\.zarr"):
        session.load(path)


def test_only_an_array_is_replaced(session, path):
    zarr.create_group(path).create_array("kept", shape=(2,), dtype="f8")
    with pytest.raises(gs.errors.FailedPreconditionError, match="is no Zarr array"):
        gnp.save_zarr(path, np.ones(3))
    assert_same(session.load(path / "kept"), np.zeros(2))
    assert os.listdir(path.parent) == [path.name]


@pytest.mark.parametrize("chunks", [0, (2,), (2, -1)])
def test_bad_chunks_are_refused(path, chunks):
    with pytest.raises(ValueError, match="chunks must have a positive length"):
        gnp.save_zarr(path, np.ones((3, 3)), chunks)


def test_a_missing_library_is_named(session, path, monkeypatch):
    gnp.save_zarr(path, np.ones(3))
    monkeypatch.setitem(sys.modules, "zarr", None)
    for use in session.load, lambda path: gnp.save_zarr(path, np.ones(3)):
        with pytest.raises(gs.errors.FailedPreconditionError, match=r"graphspan\[zarr\]"):
            use(path)
