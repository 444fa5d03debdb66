"""ONNX's own node tests, through the backend. Dtypes and shapes count, and so does every error."""

import pkgutil
import re
import runpy
import warnings
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx.backend.test.case import base, node
from support.onnx_models import build

from graphspan.onnx import backend

NUMERIC = {onnx.helper.np_dtype_to_tensor_dtype(np.dtype(code)) for code in "?bhiqBHIQefd"}
NUMERIC.add(onnx.TensorProto.BFLOAT16)
# How many cases pass, by the first letter of their op.
PASSING = {"a": 280, "bcd": 282, "efghijkl": 552, "mnopq": 229, "r": 272, "stuvwxyz": 321}
_LINES = Path(__file__).with_name("known_failures.txt").read_text().splitlines()
KNOWN = [line for line in _LINES if line and not line.startswith("#")]


def is_numeric(case):
    values = [*case.model.graph.input, *case.model.graph.output]
    return all(value.type.tensor_type.elem_type in NUMERIC for value in values)


def as_array(value):
    is_stored = isinstance(value, onnx.TensorProto)
    return onnx.numpy_helper.to_array(value) if is_stored else np.asarray(value)


def failure(case):
    try:
        for inputs, outputs in case.data_sets:
            results = backend.run_model(case.model, list(map(as_array, inputs)))
            for actual, expected in zip(results, map(as_array, outputs), strict=True):
                assert actual.dtype == expected.dtype
                rtol = case.rtol
                if expected.dtype.name == "bfloat16":  # As in onnx's own runner.
                    actual, expected, rtol = actual.astype("f4"), expected.astype("f4"), 2**-6
                np.testing.assert_allclose(actual, expected, rtol, case.atol, strict=True)
    except Exception as error:
        return f"{case.name}: {error}"
    return None


def modules_of(letters):
    prefix = f"{node.__name__}."
    modules = pkgutil.walk_packages(node.__path__, prefix)
    return [m.name for m in modules if m.name.removeprefix(prefix)[0] in letters and not m.ispkg]


def cases_of(letters, monkeypatch):
    """onnx makes an op's cases by running its module. That is slow, so run only these."""
    monkeypatch.setattr(node, "_NodeTestCases", [])
    monkeypatch.setattr(node, "_existing_names", {})
    monkeypatch.setattr(base, "process_snippet", lambda *_: None)  # Only for onnx's own manual.
    for name in modules_of(letters):
        with warnings.catch_warnings(action="ignore"):
            runpy.run_module(name)
    return list(filter(is_numeric, node._NodeTestCases))


@pytest.mark.timeout(600)
@pytest.mark.parametrize("letters", PASSING)
def test_no_fewer_node_cases_pass_than_before(letters, monkeypatch):
    cases = cases_of(letters, monkeypatch)
    failures = list(filter(None, map(failure, cases)))
    assert [text for text in failures if not re.match(f"test_({'|'.join(KNOWN)}):", text)] == []
    assert len(cases) - len(failures) >= PASSING[letters]
    # A pattern that excuses only cases which pass would hide their next failure.
    for pattern in KNOWN:
        if any(re.fullmatch(f"test_{pattern}", case.name) for case in cases):
            assert any(re.match(f"test_{pattern}:", text) for text in failures), pattern


def test_every_module_of_cases_is_in_one_part():
    modules = [name for letters in PASSING for name in modules_of(letters)]
    folder = Path(node.__path__[0])
    files = [path for path in folder.rglob("*.py") if not path.name.startswith("_")]
    expected = [".".join(path.relative_to(folder).with_suffix("").parts) for path in files]
    assert sorted(name.removeprefix(f"{node.__name__}.") for name in modules) == sorted(expected)


def test_the_backend_takes_inputs_in_every_standard_way():
    x = np.float32([1, -2])
    prepared = backend.prepare(build("g (float[N] x) => (y, z) { y = Neg(x) z = Relu(x) }"))
    for inputs in (x, [x], {"x": x}):
        outputs = prepared.run(inputs)
        assert (outputs[0].tolist(), outputs["z"].tolist()) == ([-1, 2], [1, 0])
    with pytest.raises(ValueError, match=r"inputs: \['x'\]"):
        prepared.run([x, x])
    prepared.close()
    assert backend.run_node(onnx.helper.make_node("Abs", ["x"], ["y"]), [x])[0].tolist() == [1, 2]
    assert backend.supports_device("CPU")
    assert not backend.supports_device("TPU")
