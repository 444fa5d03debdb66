import numpy as np
import pytest
from support.onnx_models import build, normal, save
from typer.testing import CliRunner

from graphspan.cli import app


@pytest.fixture
def command(tmp_path, monkeypatch):
    """Runs a command line in this process, in an empty folder. Returns typer's result."""
    monkeypatch.chdir(tmp_path)

    def invoke(line, status=0):
        result = CliRunner().invoke(app, line.split(), catch_exceptions=False)
        assert result.exit_code == status, result.output
        return result

    return invoke


@pytest.fixture
def model(command):
    """Writes m.onnx from ONNX's text form, and NAME.npy for each keyword."""

    def write(text, **arrays):
        save(build(text), "m.onnx")
        for name, array in arrays.items():
            np.save(name, array)

    return write


@pytest.fixture
def run(command):
    """`graphspan run` on m.onnx. Returns the outputs, or the message if it is to fail."""

    def invoke(flags, status=0):
        result = command(f"run m.onnx -o out.npz {flags}", status)
        invoke.stderr = result.stderr
        if status:
            return result.stderr
        with np.load("out.npz") as outputs:
            return dict(outputs)

    return invoke


@pytest.fixture
def layers(command):
    """Writes m.onnx with four layers of 1 MiB, and x.npy. Returns the output."""
    weights = {f"w{i}": normal(512, 512, seed=i) / 22 for i in range(4)}
    body = " ".join(f"p{i} = MatMul(h{i}, w{i}) h{i + 1} = Tanh(p{i})" for i in range(4))
    save(build(f"m (float[n, 512] h0) => (float[n, 512] h4) {{ {body} }}", **weights), "m.onnx")
    np.save("x", value := normal(150, 512))
    for weight in weights.values():
        value = np.tanh(value @ weight)
    return value
