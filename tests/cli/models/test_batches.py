"""`--batch-size`, and the output file."""

import errno
import os
import signal
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from support.onnx_models import normal

from graphspan.cli.models import results

NEGATE = "m (float[batch, 3] x) => (float[batch, 3] y) { y = Neg(x) }"
X = normal(10, 3)


@pytest.mark.parametrize("rows", [0, 1, 4, 8, 10])
@pytest.mark.parametrize("batch", ["batch", "n", "?", "unk__7", "4"])
def test_any_number_of_rows_gives_the_whole_result(model, run, batch, rows):
    model(NEGATE.replace("batch", batch), x=X[:rows])
    assert_array_equal(run("-i x.npy --batch-size 4")["y"], -X[:rows], strict=True)
    assert "warning" not in run.stderr


def test_progress_is_a_bar_on_a_terminal_and_lines_elsewhere(model, run, monkeypatch):
    model(NEGATE, x=X)
    run("-i x.npy --batch-size 4")
    assert run.stderr == "4/10 rows (40%)\n8/10 rows (80%)\n10/10 rows (100%)\n"
    monkeypatch.setenv("FORCE_COLOR", "1")
    monkeypatch.setenv("TERM", "xterm")
    run("-i x.npy --batch-size 4")
    assert "━" in run.stderr and "10/10" in run.stderr


def test_a_fixed_batch_says_which_size_to_pass(model, run):
    model(NEGATE.replace("batch", "1"), x=X)
    for flags in ("", "--batch-size 4"):
        assert "pass --batch-size 1" in run(f"-i x.npy {flags}", 2)
    assert_array_equal(run("-i x.npy --batch-size 1")["y"], -X)


def test_inputs_without_a_batch_axis_go_whole_to_each_step(model, run):
    table, bias = normal(10, 3, seed=1), normal(10, seed=2)  # As long as the batch axis.
    model(
        """m (float[n, 3] x, float[k, 3] table, float[10] bias, float scale) => (float[n, k] y) {
        p = Gemm<transB = 1>(x, table, bias)  y = Mul(p, scale) }""",
        **{"x": X, "table": table, "bias": bias, "scale": 2.0},
    )
    y = run("-i x.npy -i table.npy -i bias.npy -i scale.npy --batch-size 4")["y"]
    assert_allclose(y, 2 * (X @ table.T + bias), atol=1e-5)
    assert "every batch gets all of 'table'" in run.stderr


def test_batched_names_the_inputs_to_cut(model, run):
    model("m (float[?, 3] a, float[?, 3] b) => (float[?, 3] y) { y = Add(a, b) }", a=X, b=X[:1])
    flags = "-i a.npy -i b.npy --batch-size 4"
    assert "--batched" in run(flags, 2)
    assert_array_equal(run(f"{flags} --batched a")["y"], X + X[:1])
    assert "no input 'c'" in run(f"{flags} --batched c", 2)
    assert "needs --batch-size" in run("-i a.npy -i b.npy --batched a", 2)


def test_the_batch_need_not_be_the_first_axis(model, run):
    x = normal(2, 5, 3)
    model(
        """m (float[time, batch, 3] x) => (float[3, time, batch] y, float[batch, time, 3] z) {
        y = Transpose<perm = [2, 0, 1]>(x)  z = Transpose<perm = [1, 0, 2]>(x) }""",
        x=x,
    )
    outputs = run("-i x.npy --batch-size 2")
    assert_array_equal(outputs["y"], x.transpose(2, 0, 1))
    assert_array_equal(outputs["z"], x.transpose(1, 0, 2))


@pytest.mark.parametrize(
    "other",
    [
        "(float z) { z = ReduceSum<keepdims = 0>(x)",
        "(float[3] z) <int64[1] axes = {0}> { z = ReduceSum<keepdims = 0>(x, axes)",
        "(float[n, n] z) { z = Gemm<transB = 1>(x, x)",
        "(int64[2, ?] z) { z = NonZero(x)",
        "(float[?, 3] z) { z = Concat<axis = 0>(x, x)",
    ],
)
def test_an_output_without_a_batch_axis_is_never_joined(model, run, other):
    model(f"m (float[n, 3] x) => (float[n, 3] y, {other[1:]} y = Neg(x) }}", x=X[:9])
    message = run("-i x.npy --batch-size 3", 2)
    assert "the output 'z'" in message and "--fetch" in message
    assert list(run("-i x.npy --batch-size 3 --fetch y")) == ["y"]
    assert list(run("-i x.npy --batch-size 9")) == ["y", "z"]
    assert "it has 'y', 'z'" in run("-i x.npy --fetch w", 2)


def test_a_model_without_inputs_runs_once(model, run):
    model("m () => (float y) { y = Constant<value_float = 2.0>() }")
    assert_array_equal(run("--batch-size 2")["y"], np.float32(2), strict=True)
    assert "--batch-size has no effect" in run.stderr


@pytest.mark.parametrize(
    ("output", "problem"),
    [("gone/y.npz", "there is no folder"), (".", "is a folder"), ("pipe", "not a regular file")],
)
def test_a_bad_output_is_reported_before_the_model_is_read(command, output, problem):
    os.mkfifo("pipe")
    for name in ("run", "explain", "profile"):
        assert problem in command(f"{name} missing.onnx -o {output}", 2).stderr


def test_an_unwritable_folder_is_reported_before_the_model_is_read(command, monkeypatch):
    def refuse(**options):  # File modes do not stop root.
        raise PermissionError(errno.EACCES, "Permission denied")

    monkeypatch.setattr("tempfile.TemporaryFile", refuse)
    message = command("run missing.onnx -o y.npz", 2).stderr
    assert message == "error: cannot write y.npz: Permission denied\n"


def test_the_output_never_replaces_an_input_and_keeps_a_link_and_its_mode(model, command):
    model(NEGATE, x=X, old=X)
    for file in ("x.npy", "m.onnx"):
        assert "also uses" in command(f"run m.onnx -i x.npy -o {file}", 2).stderr
    Path("old.npy").chmod(0o600)
    Path("link.npy").symlink_to("old.npy")
    assert "y: float32[10, 3]" in command("run m.onnx -i x.npy -o link.npy").stdout
    assert_array_equal(np.load("old.npy"), -X)
    assert Path("old.npy").stat().st_mode & 0o777 == 0o600


def _fill_the_disk():
    raise OSError(errno.ENOSPC, "No space left on device")


@pytest.mark.parametrize("during", ["append", "write"])
@pytest.mark.parametrize(
    ("accident", "status", "message"),
    [
        (lambda: signal.raise_signal(signal.SIGINT), 130, "interrupted"),
        (lambda: signal.raise_signal(signal.SIGTERM), 143, ""),
        (_fill_the_disk, 1, "out.npz: No space left"),
    ],
)
def test_a_run_that_is_cut_short_leaves_the_old_file(
    model, run, monkeypatch, during, accident, status, message
):
    model(NEGATE, x=X)
    Path("out.npz").write_text("old")
    original = getattr(results.Joined, during)
    monkeypatch.setattr(results.Joined, during, lambda *args: (original(*args), accident()))
    # A test runner in the background may have been told to ignore Ctrl-C.
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        assert message in run("-i x.npy --batch-size 2", status)
    finally:
        signal.signal(signal.SIGINT, previous)
    assert sorted(os.listdir()) == ["m.onnx", "out.npz", "x.npy"]
    assert Path("out.npz").read_text() == "old"
