"""Models of one `ai.onnx.ml` node, and comparing their results with onnxruntime's."""

import contextlib

import numpy as np
import onnx
from onnx import helper
from support.onnx_models import reference

from graphspan.onnx import backend

ML = "ai.onnx.ml"
_CLASSIFIERS = "LinearClassifier", "SVMClassifier", "TreeEnsembleClassifier"


def strings(*rows):
    return np.array(rows, object)


def _element_type(values):
    dtype = np.asarray(values).dtype
    return onnx.TensorProto.STRING if dtype.kind == "U" else helper.np_dtype_to_tensor_dtype(dtype)


def _declared(name, value):
    if not isinstance(value, dict):
        shape = [1 if len(value) == 1 and value.ndim > 1 else None, *value.shape[1:]]
        return helper.make_tensor_value_info(name, _element_type(value), shape)
    values = helper.make_tensor_type_proto(_element_type(list(value.values())), [])
    return helper.make_value_info(name, helper.make_map_type_proto(_element_type([*value]), values))


def _attribute(value):
    return value.tolist() if isinstance(value, np.ndarray) else value


def model_of(op_type, inputs, domain=ML, version=3, **attributes):
    """Its inputs are `x0`, `x1` and so on. The first length is open, except in a single row."""
    declared = [_declared(f"x{index}", value) for index, value in enumerate(inputs)]
    outputs = ["label", "y"] if op_type in _CLASSIFIERS else ["y"]
    attributes = {name: _attribute(v) for name, v in attributes.items() if v is not None}
    node = helper.make_node(op_type, [i.name for i in declared], outputs, "node", **attributes)
    node.domain = domain
    results = list(map(helper.make_empty_tensor_value_info, outputs))
    opsets = {"": 18, ML: version, "com.microsoft": 1}
    return helper.make_model(
        helper.make_graph([node], "g", declared, results),
        ir_version=10,
        opset_imports=[helper.make_opsetid(*opset) for opset in opsets.items()],
    )


def run_op(op_type, *inputs, **attributes):
    with contextlib.closing(backend.prepare(model_of(op_type, inputs, **attributes))) as prepared:
        return prepared.run(inputs)


def assert_same(actual, expected):
    if isinstance(expected, list):
        assert actual == expected
    elif expected.dtype.kind == "f":
        np.testing.assert_allclose(actual, expected, 1e-4, 2e-5, strict=True)
    else:
        np.testing.assert_array_equal(actual, expected, strict=True)


def assert_op_agrees(op_type, *inputs, **attributes):
    model = model_of(op_type, inputs, **attributes)
    feeds = {f"x{index}": value for index, value in enumerate(inputs)}
    (theirs,) = reference(model.SerializeToString(), feeds)
    for actual, expected in zip(run_op(op_type, *inputs, **attributes), theirs, strict=True):
        assert_same(actual, expected)
