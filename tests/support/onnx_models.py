"""Writing small ONNX models, and running them on graphspan and on onnxruntime."""

import numpy as np
import onnx
import onnxruntime

import graphspan as gs


def build(text, opset=18, **weights):
    """The model for a graph, and any functions, in ONNX's text form. `own` is a domain."""
    header = f'<ir_version: 10, opset_import: ["": {opset}, "own": 1, "com.microsoft": 1]>'
    model = onnx.parser.parse_model(f"{header}\n{text}")
    for name, value in weights.items():
        model.graph.initializer.append(onnx.numpy_helper.from_array(np.asarray(value), name))
    return model


def save(model, path, **options):
    onnx.save(model, path, **options)
    return path


def normal(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape).astype(np.float32)


def feeds_for(model, inputs):
    return {model.inputs[name]: value for name, value in inputs.items()}


def run(path, *all_inputs):
    """The outputs for each dict of inputs, from one import and one session."""
    with gs.Graph().as_default(), gs.Session() as session:
        model = gs.import_onnx(path)
        outputs = list(model.outputs.values())
        return [session.run(outputs, feeds_for(model, inputs)) for inputs in all_inputs]


def reference(path, *all_inputs):
    """What onnxruntime gives in place of `run`."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    session = onnxruntime.InferenceSession(path, options)
    arrays = [{name: _fed(x) for name, x in inputs.items()} for inputs in all_inputs]
    return [session.run(None, inputs) for inputs in arrays]


def _fed(value):
    return value if isinstance(value, dict) else np.asarray(value)


def assert_agrees(path, *all_inputs, tolerance=1e-4):
    """Returns onnxruntime's outputs."""
    references = reference(path, *all_inputs)
    for ours, theirs in zip(run(path, *all_inputs), references, strict=True):
        for actual, expected in zip(ours, theirs, strict=True):
            np.testing.assert_allclose(actual, expected, 0, tolerance, strict=True)
    return references
