"""What `graphspan run` takes as input, and what it answers when that is wrong."""

import os
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from support.bfloat16 import BFLOAT16
from support.memory import traced_memory
from support.onnx_models import normal

NEGATE = "m (float[batch, 3] x) => (float[batch, 3] y) { y = Neg(x) }"
SUBTRACT = "m (float[batch, 3] a, float[batch, 3] b) => (float[batch, 3] y) { y = Sub(a, b) }"
X = normal(5, 3)


@pytest.mark.parametrize("given", ["x=data.npy", "data.npy", "x=one.npz", "one.npz", "a=b.npy"])
def test_a_single_input_needs_no_name(model, run, given):
    model(NEGATE, data=X, **{"a=b": X})
    np.savez("one", X)
    assert_array_equal(run(f"--input {given}")["y"], -X, strict=True)


@pytest.mark.parametrize("savez", [np.savez, np.savez_compressed])
def test_an_npz_gives_all_inputs_and_a_named_file_overrides_it(model, run, savez):
    model(SUBTRACT, other=3 * X, a=X, b=4 * X)
    savez("all", b=2 * X, a=np.asfortranarray(X), labels=np.array([None]))
    assert_array_equal(run("-i all.npz")["y"], X - 2 * X)
    assert "ignoring 'labels' in all.npz" in run.stderr
    assert_array_equal(run("-i b=other.npy -i all.npz")["y"], X - 3 * X)
    assert_array_equal(run("-i b.npy -i a.npy")["y"], X - 4 * X)
    assert_array_equal(run("-i other.npy -i b=all.npz")["y"], 3 * X - 2 * X)


TWO_HEADS = """m (float[m, 2] b, float[n, 3] a) => (float[n, 3] y, float[m, 2] z) {
    y = Neg(a) z = Abs(b)
}"""


@pytest.mark.parametrize(
    "batches", ["", "--batch-size 2", "--batch-size 2 --batched a --batched b"]
)
@pytest.mark.parametrize(
    "given", ["-i a=x.npy", "-i x.npy", "-i a.npy -i b.npy", "-i a.npy -i x.npy", "-i all.npz"]
)
def test_only_the_inputs_of_the_fetched_outputs_are_needed(model, run, given, batches):
    model(TWO_HEADS, x=X, a=X, b=normal(7, 2))
    np.savez("all", a=X, b=normal(7, 2))
    assert_array_equal(run(f"--fetch y {given} {batches}")["y"], -X, strict=True)
    assert "warning" not in run.stderr


def test_an_input_that_a_fetched_output_needs_is_still_demanded(model, run):
    model(TWO_HEADS, a=X)
    assert "nothing is given for 'b'" in run("--fetch z -i a.npy", 2)
    assert "nothing is given for 'b'" in run("-i a.npy", 2)


@pytest.mark.parametrize("verb", ["explain", "profile"])
@pytest.mark.parametrize("other", ["", "--shape b=7,2", "--shape m=7"])
def test_an_input_that_is_not_needed_is_not_made_up(model, command, verb, other):
    model(TWO_HEADS)
    result = command(f"{verb} m.onnx --fetch y --shape a=4,3 {other}")
    assert "Inputs of one step: a float32[4, 3]\n" in result.stdout
    assert "assuming" not in result.stderr


def test_an_input_can_come_through_a_pipe(model, run):
    model(NEGATE, x=X)
    reading, writing = os.pipe()
    os.write(writing, Path("x.npy").read_bytes())
    os.close(writing)
    assert_array_equal(run(f"-i /dev/fd/{reading}")["y"], -X)
    os.close(reading)


@pytest.mark.parametrize(
    ("onnx_type", "given", "dtype"),
    [
        ("float", X.astype(np.float64) / 3, np.float32),
        ("float", np.asfortranarray(X).astype(">f4"), np.float32),
        ("float", np.array([[np.nan, -np.inf]], ">f8"), np.float32),
        ("float", np.array([[0, 255]], np.uint8), np.float32),
        ("float", np.array([[-3, 2**24]]), np.float32),
        ("int64", np.array([[-1, 2]], ">i4"), np.int64),
        ("int32", np.array([[-1, 2**31 - 1]]), np.int32),
        ("bool", np.array([[0, 1]]), np.bool_),
        ("string", np.array([["a"], ["größer"], [""]]), np.str_),
    ],
)
@pytest.mark.parametrize("flags", ["", "--batch-size 2"])
def test_safe_casts_and_layouts_work(model, run, onnx_type, given, dtype, flags):
    model(f"m ({onnx_type}[n, k] x) => ({onnx_type}[n, k] y) {{ y = Identity(x) }}", x=given)
    assert_array_equal(run(f"-i x.npy {flags}")["y"], given.astype(dtype), strict=True)


@pytest.mark.parametrize(
    ("onnx_type", "given", "problem"),
    [
        ("int64", [1.5], "is float64, but must be int64"),
        ("int32", [1, 2**31], "cannot hold its value 2147483648"),
        ("uint64", [-1], "cannot hold its value -1"),
        ("int64", np.uint64([2**63]), "cannot hold its value 9223372036854775808"),
        ("float", [1e300], "cannot hold its value 1e+300"),
        ("float", [2**24 + 1], "cannot hold its value 16777217"),
        ("double", [2**53 + 1], "cannot hold its value 9007199254740993"),
        ("bool", [2], "cannot hold its value 2"),
        ("float", [1j], "is complex128"),
        ("float", ["1"], "must be float32"),
        ("string", [1], "must be string"),
    ],
)
def test_lossy_casts_are_refused(model, run, onnx_type, given, problem):
    model(f"m ({onnx_type}[n] x) => ({onnx_type}[n] y) {{ y = Identity(x) }}", x=given)
    message = run("-i x.npy", 2)
    assert problem in message and "The model expects:\n  x: " in message


@pytest.mark.parametrize(
    ("flags", "problem"),
    [
        ("", "nothing is given for 'a', 'b'"),
        ("-i a=x.npy", "nothing is given for 'b'"),
        ("-i c=x.npy", "no input 'c'"),
        ("-i a=", "needs a file"),
        ("-i x.npy", "cannot tell which input x.npy is"),
        ("-i two.npz", "holds the arrays 'p', 'q'"),
        ("-i a=two.npz", "none for the input 'a'"),
        ("-i a=x.npy -i b=wide.npy", "has the shape [5, 4], but must have [batch, 3]"),
        ("-i a=wide.npy -i b=wide.npy --batch-size 2", "has the shape [5, 4]"),
        ("-i a=x.npy -i b=row.npy", "add a first axis"),
        ("-i a=x.npy -i b=short.npy", "'batch' is 5 in 'a' but 4 in 'b'"),
        ("-i a=x.npy -i b=short.npy --batch-size 2", "'a' has 5, 'b' has 4"),
    ],
)
def test_a_wrong_input_is_answered_with_what_the_model_expects(model, run, flags, problem):
    model(SUBTRACT, x=X, wide=normal(5, 4), row=X[0], short=X[:4])
    np.savez("two", p=X, q=X)
    message = run(flags, 2)
    assert problem in message and "created at" not in message
    assert message.endswith("The model expects:\n  a: float32[batch, 3]\n  b: float32[batch, 3]\n")
    assert not Path("out.npz").exists()


def test_an_input_given_twice_is_refused(model, run):
    model(NEGATE, x=X)
    np.savez("all", x=X)
    assert "given twice" in run("-i x=x.npy -i x=x.npy", 2)
    assert "given twice" in run("-i x.npy -i all.npz", 2)


class _MakesAFolder:
    def __reduce__(self):
        return os.mkdir, ("unpickled",)


def test_objects_are_never_unpickled(model, run):
    model(NEGATE, x=np.array([_MakesAFolder()]))
    np.savez("all", x=np.array([_MakesAFolder()]))
    for file in ("x.npy", "all.npz"):
        assert "Python objects" in run(f"-i {file}", 2)
    assert not Path("unpickled").exists()


def test_bad_files_are_named(model, run):
    model(NEGATE, x=X)
    np.savez("all", x=X)
    npy, npz = Path("x.npy").read_bytes(), Path("all.npz").read_bytes()
    for content, problem in [
        (b"", "is empty"),
        (b"1,2,3\n", "is not a .npy or .npz file"),
        (b"version https://git-lfs.github.com/spec/v1\n", "is a Git LFS pointer"),
        (npy[:-1], "is truncated or damaged"),
        (npy[:20], "is truncated or damaged"),
        (npz[:-30], "is truncated or damaged"),
        (npz.replace(X.tobytes(), (-X).tobytes()), "is truncated or damaged"),
    ]:
        Path("bad").write_bytes(content)
        assert f"bad {problem}" in run("-i bad", 2)
    assert "gone.npy: No such file" in run("-i x=gone.npy", 1)


@pytest.mark.parametrize("file", ["x.npy", "all.npz"])
def test_neither_inputs_nor_outputs_are_held_in_memory(model, command, file):
    x = np.arange(2048 * 4096, dtype=np.float64).reshape(2048, 4096)
    model("m (float[n, 4096] x) => (float[n, 4096] y) { y = Neg(x) }", small=x[:1])
    command("run m.onnx -i small.npy -o y.npy")  # The imports.
    np.save("x", x) if file == "x.npy" else np.savez("all", x=x)
    with traced_memory() as traced:
        command(f"run m.onnx -i {file} -o y.npy --batch-size 32")
    assert np.array_equal(np.load("y.npy"), -x)
    assert traced.peak < Path("y.npy").stat().st_size / 2


@pytest.mark.parametrize("flags", ["-i wide.npy", "-i narrow.npy", "-i narrow.npy --batch-size 2"])
def test_bfloat16_is_read_from_floats_or_its_own_bytes_and_written_as_float32(model, run, flags):
    model(NEGATE.replace("float", "bfloat16"), wide=X, narrow=X.astype(BFLOAT16))
    assert_array_equal(run(flags)["y"], -X.astype(BFLOAT16).astype(np.float32), strict=True)
