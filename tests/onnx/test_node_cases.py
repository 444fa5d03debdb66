"""ONNX's own node tests, through the backend. Dtypes and shapes count, and so does every error."""

import pkgutil
import re
import runpy
import string
import warnings
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx.backend.test.case import base, node
from support.onnx_models import build

from graphspan.onnx import backend

NUMERIC = {onnx.helper.np_dtype_to_tensor_dtype(np.dtype(code)) for code in "?bhiqBHIQefd"}
# How many cases pass, by the first letter of their op.
PASSING = {"a": 266, "bcd": 272, "efghijkl": 538, "mnopq": 228, "r": 269, "stuvwxyz": 313}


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
                np.testing.assert_allclose(actual, expected, case.rtol, case.atol, strict=True)
    except Exception as error:
        return f"{case.name}: {error}"
    return None


def cases_of(letters, monkeypatch):
    """onnx makes an op's cases by running its module. That is slow, so run only these."""
    monkeypatch.setattr(node, "_NodeTestCases", [])
    monkeypatch.setattr(node, "_existing_names", {})
    monkeypatch.setattr(base, "process_snippet", lambda *_: None)  # Only for onnx's own manual.
    for module in pkgutil.walk_packages(node.__path__, f"{node.__name__}."):
        if module.name.removeprefix(f"{node.__name__}.")[0] in letters and not module.ispkg:
            with warnings.catch_warnings(action="ignore"):
                runpy.run_module(module.name)
    return list(filter(is_numeric, node._NodeTestCases))


@pytest.mark.timeout(600)
@pytest.mark.parametrize("letters", PASSING)
def test_no_fewer_node_cases_pass_than_before(letters, monkeypatch):
    cases = cases_of(letters, monkeypatch)
    failures = list(filter(None, map(failure, cases)))
    lines = Path(__file__).with_name("known_failures.txt").read_text().splitlines()
    known = "|".join(line for line in lines if line and not line.startswith("#"))
    assert [text for text in failures if not re.match(f"test_({known}):", text)] == []
    assert len(cases) - len(failures) >= PASSING[letters]


def test_the_parts_cover_every_op_and_add_up():
    assert "".join(PASSING) == string.ascii_lowercase
    assert sum(PASSING.values()) >= 1886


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
