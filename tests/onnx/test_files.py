"""Bad files are named as such, and external data stays where it belongs."""

import os

import ml_dtypes
import numpy as np
import onnx
import pytest
from support.memory import traced_memory
from support.onnx_models import build, normal, run, save

import graphspan as gs

pytestmark = pytest.mark.usefixtures("fresh_graph")

LINEAR = "g (float[N, K] x) => (y) { y = MatMul(x, w) }"
POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:0123\nsize 90387606\n"
X, W = normal(2, 128), normal(128, 128)
LARGE = np.broadcast_to(W, (40, 8, 128, 128))


@pytest.mark.parametrize(
    ("content", "problem"),
    [
        (POINTER, "is a Git LFS pointer.*git lfs pull"),
        (b"", "is empty"),
        (b"some text\n" * 9, "is not an ONNX model"),
        (b"PK\x03\x04" + bytes(99), "is not an ONNX model: it looks like a zip"),
        (b"\n<!DOCTYPE html><p>404</p>", "is not an ONNX model: it looks like a web page"),
        (np.random.default_rng(0).bytes(5000), "is not an ONNX model"),
        (onnx.numpy_helper.from_array(W).SerializeToString(), "is not an ONNX model"),
        (onnx.numpy_helper.from_array(X).SerializeToString(), "is not an ONNX model"),
    ],
    ids=range(8),
)
def test_a_file_that_is_no_model_is_named(tmp_path, content, problem):
    (tmp_path / "it.onnx").write_bytes(content)
    with pytest.raises(ValueError, match=f"it.onnx {problem}"):
        gs.import_onnx(tmp_path / "it.onnx")


def test_a_model_that_is_cut_anywhere_is_called_truncated(tmp_path):
    small, large = build(LINEAR, w=W[:2, :2]), build(LINEAR, w=LARGE)
    del small.opset_import[1:]
    cuts = [(small, end) for end in range(2, small.ByteSize())] + [(large, large.ByteSize() - 99)]
    for model, end in cuts:
        (tmp_path / "it.onnx").write_bytes(model.SerializeToString()[:end])
        with pytest.raises(ValueError, match=r"it\.onnx is truncated"):
            gs.import_onnx(tmp_path / "it.onnx")


def test_a_missing_file_and_a_model_in_place_of_a_path(tmp_path):
    with pytest.raises(FileNotFoundError, match=r"it\.onnx"):
        gs.import_onnx(tmp_path / "it.onnx")
    with pytest.raises(TypeError, match="path"):
        gs.import_onnx(build(LINEAR, w=W))


def external(folder, location="w.bin", weight=W, **entries):
    """Write a model that says its weight is at `location`."""
    model = build(LINEAR)
    tensor = model.graph.initializer.add(name="w", dims=weight.shape, data_type=1, data_location=1)
    for key, value in {"location": location, **entries}.items():
        tensor.external_data.add(key=key, value=str(value))
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "model.onnx").write_bytes(model.SerializeToString())
    return folder / "model.onnx"


def assert_multiplies(path, weight=W):
    np.testing.assert_allclose(run(path, {"x": X})[0][0], X @ weight, 1e-4, 1e-4)


def test_external_data_is_read_at_its_offset_in_a_subfolder(tmp_path):
    (tmp_path / "data").mkdir()
    (tmp_path / "data" / "w.bin").write_bytes(b"odd" + W.tobytes() + b"more")
    assert_multiplies(external(tmp_path, "data/w.bin", offset=3, length=W.nbytes))


@pytest.mark.parametrize("inside", [False, True])
def test_importing_reads_no_large_weight(tmp_path, inside):
    path = save(build(LINEAR, w=LARGE), tmp_path / "model.onnx", save_as_external_data=not inside)
    gs.import_onnx(path)  # Loads the modules.
    with traced_memory() as traced:
        gs.import_onnx(path)
    assert traced.peak < LARGE.nbytes / 10
    assert_multiplies(path, LARGE)


@pytest.mark.parametrize("kind", ["bfloat16", "float8_e4m3fn", "int4", "uint2"])
def test_narrow_external_weights_are_widened_on_the_task(tmp_path, kind):
    weight = (abs(normal(1001, 1001)) % 4).astype(getattr(ml_dtypes, kind))
    model = build("g () => (y) { y = Cast<to = 1>(w) }", 25, w=weight)
    path = save(model, tmp_path / "model.onnx", save_as_external_data=True)
    np.testing.assert_array_equal(run(path, {})[0][0], weight.astype(np.float32), strict=True)
    with traced_memory() as traced:
        gs.import_onnx(path)
    assert traced.peak < weight.nbytes / 2


def test_a_link_to_a_large_model_works(tmp_path):
    (tmp_path / "here").mkdir()
    (tmp_path / "here" / "it.onnx").symlink_to(save(build(LINEAR, w=LARGE), tmp_path / "it.onnx"))
    assert_multiplies(tmp_path / "here" / "it.onnx", LARGE)


@pytest.mark.parametrize("folder", ["model", "models--a--b/snapshots/0abc"])
@pytest.mark.parametrize("location", ["../w.bin", "a/../../w.bin", "{}", "link", "up/w.bin"])
def test_external_data_outside_the_folder_is_refused(tmp_path, folder, location):
    home = tmp_path / folder
    outside = home.parent / "w.bin"
    path = external(home, location.format(outside))
    outside.write_bytes(W.tobytes())
    (home / "link").symlink_to(outside)
    (home / "up").symlink_to(home.parent)
    with pytest.raises(ValueError, match=r"weight 'w'.*outside the model's folder"):
        gs.import_onnx(path)


@pytest.mark.parametrize("shared", [False, True])
def test_the_links_of_a_hugging_face_cache_work(tmp_path, shared):
    def link(path, target):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.symlink_to(os.path.relpath(target, path.parent))

    blobs, snapshot = (tmp_path / "models--a--b" / part for part in ("blobs", "snapshots/0a/onnx"))
    link(snapshot / "model.onnx", external(blobs).rename(blobs / "11"))
    link(snapshot / "w.bin", blobs / "22")
    if shared:
        (tmp_path / "blobs" / "33").mkdir(parents=True)
        link(blobs / "22", tmp_path / "blobs" / "33" / "3344")
    (blobs / "22").write_bytes(W.tobytes())
    assert_multiplies(snapshot / "model.onnx")


@pytest.mark.parametrize(
    ("content", "entries", "error", "problem"),
    [
        (None, {}, FileNotFoundError, "w.bin, and there is no such file"),
        (W.tobytes()[:-1], {}, ValueError, "w.bin is truncated"),
        (POINTER, {}, ValueError, "w.bin is a Git LFS pointer"),
        (W.tobytes(), {"offset": -4}, ValueError, "bad offset"),
        (W.tobytes(), {"length": 4}, ValueError, "takes 65,536 bytes, but it has 4"),
    ],
    ids=range(5),
)
def test_bad_external_data_is_reported_at_import(tmp_path, content, entries, error, problem):
    if content:
        (tmp_path / "w.bin").write_bytes(content)
    with pytest.raises(error, match=problem):
        gs.import_onnx(external(tmp_path, **entries))
