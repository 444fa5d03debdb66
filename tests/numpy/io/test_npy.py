import errno
import io
import os
import re

import numpy as np
import pytest
from support.arrays import assert_same, mesh_of, normal, shardings, transfers_of

import graphspan as gs
import graphspan.numpy as gnp
from graphspan.ops.io import formats, npy

CASES = {
    "matrix": normal(7, 5),
    "wide": normal(2, 3, 2500),
    "fortran": np.asfortranarray(normal(5, 4, 3, dtype="f4")),
    "big-endian": normal(9, dtype=">i4"),
    "rank 0": np.array(2.5),
    "empty": np.zeros((0, 3), "u1"),
    "no columns": np.zeros((5, 0)),
    "complex": normal(2, 6, dtype="c8"),
    "bool": normal(5, 2, dtype="?"),
}


def saved(array):
    np.save(file := io.BytesIO(), array)
    return file.getvalue()


@pytest.fixture
def path(tmp_path, monkeypatch):
    monkeypatch.setattr(npy, "_BLOCK_BYTES", 1024)
    monkeypatch.setattr(formats, "BLOCK_BYTES", 1024)
    return tmp_path / "table.npy"


@pytest.mark.parametrize("name", CASES)
def test_files_are_numpys(session, path, name):
    host = CASES[name]
    native = host.astype(host.dtype.newbyteorder("="))
    for sharding in [None, mesh_of(rows=2).split(), *shardings(host.ndim)]:
        path.write_bytes(saved(host))
        array = session.load(path, sharding)
        path.write_bytes(b"changed")
        assert_same(array, native)
        assert sharding is None or not host.ndim or array.sharding == sharding
        np.save(path, array)
        assert path.read_bytes() == saved(native)
        assert os.listdir(path.parent) == [path.name]


@pytest.mark.parametrize("view", [lambda a: a.T, lambda a: a[::-2, 1:], lambda a: a[2, 3] + 1])
def test_views_and_scalars_are_saved(session, path, view):
    host = normal(7, 5)
    np.save(path, view(session.put(host)))
    assert path.read_bytes() == saved(view(host))


def test_names_are_read_as_numpy_and_the_shell_read_them(session, path, monkeypatch):
    monkeypatch.setenv("HOME", str(path.parent))
    monkeypatch.chdir(path.parent)
    gnp.save("~/table", session.put(np.arange(4)))
    for name in "~/table.npy", "table.npy", b"table.npy":
        assert_same(gnp.load(name), np.arange(4))
    assert not gnp.load(path, mmap_mode="r").flags.writeable
    with pytest.raises(ValueError, match="mmap_mode"):
        gnp.load(path, "r+")


def test_no_data_passes_between_devices(path):
    def round_trip(array):
        np.save(path, array)
        return gnp.load(path), gnp.load(path, device=mesh_of(rows=4).split(None, "rows"))

    assert sum(transfers_of(round_trip, normal(400, 300))) < 2000


def test_short_runs_are_exchanged_and_not_gathered(session, path, monkeypatch):
    host, shapes, write = normal(4000, 6), [], formats.Npy.write
    monkeypatch.setattr(formats.Npy, "write", lambda *a: shapes.append(a[-1].shape) or write(*a))
    np.save(path, session.put(host, mesh_of(rows=4).split(None, "rows")))
    assert shapes == [(1000, 6)] * 4
    assert path.read_bytes() == saved(host)


def test_a_worker_reads_the_header_of_a_file_that_the_client_lacks(session, path, monkeypatch):
    np.save(path, CASES["fortran"])
    monkeypatch.setattr(os.path, "exists", lambda name: False)
    array = session.load(path)
    assert_same(array, CASES["fortran"])
    assert array.flags.f_contiguous


def _npz():
    np.savez(file := io.BytesIO(), a=np.ones(3))
    return file.getvalue()


@pytest.mark.parametrize("is_visible", [True, False])
@pytest.mark.parametrize(
    ("content", "kind", "text"),
    [
        (None, FileNotFoundError, "No such file"),
        (b"", ValueError, "not a whole"),
        (saved(np.ones(100))[:-1], ValueError, "not a whole"),
        (saved(np.ones(3)).replace(b"(3,)", b"(3,("), ValueError, "not a whole"),
        (saved(np.array([{}], object)), ValueError, "Python objects"),
        (_npz(), ValueError, r"\.npz archive"),
        (saved(np.array(["text"])), TypeError, "<U4"),
    ],
    ids=["missing", "blank", "truncated", "corrupt", "objects", "npz", "strings"],
)
def test_a_bad_file_is_named(session, path, monkeypatch, content, kind, text, is_visible):
    if content is not None:
        path.write_bytes(content)
    with monkeypatch.context() as patch, pytest.raises(kind) as caught:
        if not is_visible:
            patch.setattr(os.path, "exists", lambda name: False)
        gnp.load(path, allow_pickle=True)
    assert isinstance(caught.value, gs.errors.OpError)
    assert re.search(f"{re.escape(str(path))}.*{text}", str(caught.value))


def test_a_failed_save_leaves_the_older_file(session, path, monkeypatch):
    np.save(path, np.arange(3))
    write = formats.Npy.write

    def fill_the_disk(self, name, shape, box, part):
        if box[0][0]:
            raise OSError(errno.ENOSPC, "No space left on device")
        write(self, name, shape, box, part)

    monkeypatch.setattr(formats.Npy, "write", fill_the_disk)
    with pytest.raises(gs.errors.ResourceExhaustedError, match=r"table\.npy \(No space"):
        np.save(path, session.put(normal(8, 2)))
    assert path.read_bytes() == saved(np.arange(3))
    assert os.listdir(path.parent) == [path.name]


def test_a_missing_folder_is_named(session, path):
    with pytest.raises(FileNotFoundError, match=r"cannot write .*absent"):
        np.save(path.parent / "absent" / "x", session.put(np.ones(3)))


def test_saving_keeps_links_and_permissions(session, path):
    np.save(path, np.arange(3))
    path.chmod(0o600)
    (link := path.with_name("link.npy")).symlink_to(path)
    np.save(link, session.put(np.ones(2)))
    assert link.is_symlink()
    assert (path.read_bytes(), path.stat().st_mode & 0o777) == (saved(np.ones(2)), 0o600)


def test_open_files_pass_through_the_client(session):
    file = io.BytesIO()
    with pytest.warns(gnp.TransferWarning, match="numpy.save"):
        np.save(file, session.put(np.arange(5)))
    file.seek(0)
    assert_same(gnp.load(file), np.arange(5))


def test_a_jitted_function_saves_at_every_call(session, path):
    save = gs.jit(lambda x: np.save(path, x + 1))
    for value in 1.0, 2.0:
        save(session.put(np.full(3, value)))
        assert path.read_bytes() == saved(np.full(3, value + 1))


def test_dlpack_round_trip(session):
    host = normal(5, 3, dtype="f4")
    exported = np.from_dlpack(session.put(host).T)
    np.testing.assert_array_equal(exported, host.T, strict=True)
    assert_same(gnp.from_dlpack(exported), host.T)
