"""Reading tensors of safetensors files on the tasks."""

import json

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_array_equal
from safetensors.numpy import save_file
from support import meshes
from support.op_checks import sample

import graphspan as gs

TENSORS = {
    "table": sample(7, 5, dtype=ml_dtypes.bfloat16),
    "scalar": np.array(3, np.int64),
    "flags": np.array([True, False]),
    "empty": np.zeros((0, 3), np.float16),
}


@pytest.fixture
def path(tmp_path, fresh_graph):
    save_file(TENSORS, tmp_path / "model.safetensors", metadata={"format": "pt"})
    return tmp_path / "model.safetensors"


def test_every_tensor_is_listed_and_read(path):
    assert sorted(gs.list_safetensors(path)) == sorted(TENSORS)
    with gs.Session() as session:
        for key, value in TENSORS.items():
            assert_array_equal(session.run(gs.load_safetensor(path, key)), value, strict=True)


@pytest.mark.parametrize("axes", [("a",), (None, "a"), ("b", "a")])
def test_each_device_reads_its_own_part(path, axes):
    sharding = meshes.mesh_of(a=3, b=2).split(*axes)
    table = gs.Variable(gs.load_safetensor(path, "table"), sharding=sharding)
    with meshes.session() as session:
        assert not session.explain(table.initializer).transfers
        session.run(table.initializer)
        assert_array_equal(session.run(table), TENSORS["table"], strict=True)


def described(entry):
    text = json.dumps({"x": entry}).encode()
    return len(text).to_bytes(8, "little") + text + bytes(8)


@pytest.mark.parametrize(
    ("content", "match"),
    [
        (b"", "not a safetensors file"),
        (b"\xff" * 64, "not a safetensors file"),
        (b"\2\0\0\0\0\0\0\0[]", "names no tensors"),
        (b"version https://git-lfs", "Git LFS pointer"),
        (b"\2\0\0\0\0\0\0\0{}", "has no tensor 'x'"),
        (described({"dtype": "F8_E4M3", "shape": [8], "data_offsets": [0, 8]}), "no such dtype"),
        (described({"dtype": "F32", "shape": [3], "data_offsets": [0, 12]}), "truncated"),
        (described({"dtype": "F32", "shape": [3], "data_offsets": [0, 8]}), "damaged"),
        (described({"dtype": "F32", "shape": [2], "data_offsets": [-8, 0]}), "damaged"),
        (described([1]), "damaged"),
    ],
)
def test_a_bad_file_is_refused_at_once(path, content, match):
    path.write_bytes(content)
    with pytest.raises(ValueError, match=match):
        gs.load_safetensor(path, "x")


def test_a_file_that_changes_or_goes_fails_the_step(path):
    table = gs.load_safetensor(path, "table")
    with gs.Session() as session:
        save_file({"table": np.zeros(3)}, path)
        with pytest.raises(gs.errors.DataLossError, match="now holds"):
            session.run(table)
        path.unlink()
        with pytest.raises(gs.errors.NotFoundError, match="under the same path"):
            session.run(table)
