"""The commands take TensorFlow's models where they take ONNX's."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from support.tensorflow_graphs import DATA, results_of


@pytest.fixture(autouse=True)
def _samples(command):
    shutil.copytree(DATA, ".", dirs_exist_ok=True)


@pytest.mark.parametrize("model", ["cnn --batch-size 1", "lstm", "loop.pb", "loop.pbtxt"])
def test_run_gives_tensorflows_outputs(model, command):
    inputs, expected = results_of(DATA / model.split()[0])
    np.savez("inputs", **inputs)
    command(f"run {model} -i inputs.npz -o out.npz")
    with np.load("out.npz") as outputs:
        assert list(outputs) == list(expected)
        for key, y in expected.items():
            np.testing.assert_allclose(outputs[key], y, 1e-5, 1e-6)


def test_a_signature_and_an_inner_tensor_can_be_chosen(command):
    np.save("count", np.int32(5))
    command("run counter --signature add --fetch total -i count.npy -o total.npy")
    assert np.load("total.npy") == 16
    np.save("x", np.ones((2, 4), np.float32))
    assert (
        "net/Relu:0: float32[2, 5]" in command("run v1 --fetch net/Relu:0 -i x.npy -o y.npy").output
    )


def test_explain_and_profile_take_them_too(command):
    assert "images float32[4, 8, 8, 3]" in command("explain cnn --shape images=4,8,8,3").output
    command("profile v1 --shape features=2,4")
    assert Path("profile.html").exists()


def test_a_damaged_file_is_bad_input_and_a_model_is_never_overwritten(command):
    Path("cut.pb").write_bytes(Path("loop.pb").read_bytes()[:3001])
    assert "cut.pb' is damaged at offset" in command("explain cut.pb", 2).stderr
    assert "also uses" in command("explain v1 --shape features=2,4 -o v1/saved_model.pb", 2).stderr


@pytest.mark.parametrize("start", ["\ufeff", "\r\n  ", "library {}\n"])
def test_a_text_graph_is_known_by_its_content(start, command):
    inputs, expected = results_of(DATA / "loop")
    np.savez("inputs", **inputs)
    Path("text.pb").write_bytes(start.encode() + Path("loop.pbtxt").read_bytes())
    command("run text.pb --fetch y -i inputs.npz -o y.npy")
    np.testing.assert_allclose(np.load("y.npy"), expected["y"], 1e-5, 1e-6)


def test_a_checkpoint_is_not_taken_for_a_damaged_model(command):
    assert "is part of a checkpoint" in command("explain adam.index", 2).stderr
