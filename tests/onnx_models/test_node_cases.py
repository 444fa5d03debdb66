"""ONNX's own node tests, through the backend. Dtypes and shapes count, and so does every error."""

import re
import warnings
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx.backend.test.loader import load_model_tests
from support.onnx_models import build

from graphspan.onnx import backend

NUMERIC = {onnx.helper.np_dtype_to_tensor_dtype(np.dtype(code)) for code in "?bhiqBHIQefd"}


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


@pytest.mark.timeout(600)
def test_no_fewer_node_cases_pass_than_before():
    with warnings.catch_warnings(action="ignore"):
        cases = list(filter(is_numeric, load_model_tests(kind="node")))
    failures = list(filter(None, map(failure, cases)))
    lines = Path(__file__).with_name("known_failures.txt").read_text().splitlines()
    known = "|".join(line for line in lines if line and not line.startswith("#"))
    assert [text for text in failures if not re.match(f"test_({known}):", text)] == []
    assert len(cases) - len(failures) >= 1886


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
