"""Running a case on graphspan, and on what it is compared with."""

import dataclasses
import warnings

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper
from onnx.reference import ReferenceEvaluator
from onnxruntime.capi import onnxruntime_pybind11_state as errors
from support.onnx_cases.departures import departs
from support.onnx_cases.drawing import CASES, Draw, element_type

from graphspan.onnx import backend

# How much a model tells of an input.
FORMS = ("weight", "shape", "rank", "nothing", "stale")
_REFUSALS = errors.Fail, errors.NotImplemented, errors.InvalidGraph, errors.InvalidArgument
_TOLERANCES = {2: 2e-2, 4: 2e-4, 8: 2e-6}


def model_of(case, forms):
    """The model, and its feeds. Each input has one of `FORMS`."""
    graph, feeds = helper.make_graph([], "case", [], []), {}
    for (name, x), form in zip(case.inputs.items(), forms, strict=True):
        kind = element_type(x.dtype)
        if form == "weight":
            graph.initializer.append(numpy_helper.from_array(x, name))
            continue
        if form == "stale":
            graph.value_info.append(helper.make_tensor_value_info(name, 1, [2] * (x.ndim % 3 + 1)))
            graph.node.append(helper.make_node("Identity", [f"fed_{name}"], [name]))
            name = f"fed_{name}"
        shape = {"shape": x.shape, "rank": [None] * x.ndim}.get(form)
        graph.input.append(helper.make_tensor_value_info(name, kind, shape))
        feeds[name] = x
    graph.node.extend(case.nodes)
    graph.output.extend(onnx.ValueInfoProto(name=name) for name in case.outputs)
    opsets = [helper.make_opsetid("", case.opset)]
    return helper.make_model(graph, ir_version=10, opset_imports=opsets), feeds


def by_graphspan(case, forms):
    return backend.run_model(*model_of(case, forms))


def by_onnxruntime(case):
    """The outputs, or None if it has no kernel for the case or refuses it."""
    model, feeds = model_of(case, ["rank"] * len(case.inputs))
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    try:
        return onnxruntime.InferenceSession(model.SerializeToString(), options).run(None, feeds)
    except (*_REFUSALS, errors.RuntimeException):
        return None


def by_specification(case):
    """The outputs of ONNX's reference implementation, or None if that fails."""
    model, feeds = model_of(case, ["shape"] * len(case.inputs))
    try:
        with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
            return ReferenceEvaluator(model).run(None, {k: x.copy() for k, x in feeds.items()})
    except Exception:
        return None


def assert_same(case, actual, expected, exact_floats=True):
    """Without `exact_floats`, the dtypes of floats may differ."""
    sizes = [x.itemsize for x in case.inputs.values() if x.dtype.kind == "f"]
    for ours, theirs in zip(actual, map(np.asarray, expected), strict=True):
        theirs = theirs.astype(object) if theirs.dtype.kind == "U" else theirs
        if not exact_floats and ours.dtype.kind == theirs.dtype.kind == "f":
            with np.errstate(over="ignore"):
                theirs = theirs.astype(ours.dtype)
        assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape), (
            f"{ours.dtype}{ours.shape} is not {theirs.dtype}{theirs.shape}"
        )
        if case.is_random:
            continue
        if ours.dtype.kind == "f":
            tolerance = _TOLERANCES[min([ours.itemsize, *sizes])]
            np.testing.assert_allclose(ours, theirs, tolerance, tolerance)
        elif case.slack and ours.dtype.kind in "iu":
            np.testing.assert_allclose(ours.astype("d"), theirs.astype("d"), 0, case.slack)
        else:
            np.testing.assert_array_equal(ours, theirs)


def in_float32(case):
    """The case for onnxruntime's float32 kernels, of which it has the most."""
    inputs = {k: x.astype("f") if x.dtype.kind == "f" else x for k, x in case.inputs.items()}
    return dataclasses.replace(case, inputs=inputs)


def oracles(case):
    """Yield pairs of a case and its outputs. graphspan must agree with one of them.

    If onnxruntime runs the case and has no known departure, that is the only one.
    """
    trusted = not departs("onnxruntime", case)
    if trusted and (outputs := by_onnxruntime(case)) is not None:
        yield case, outputs
        return
    if not departs("reference", case) and (outputs := by_specification(case)) is not None:
        yield case, outputs
    with np.errstate(over="ignore"):
        near = in_float32(case)
    if trusted and (outputs := by_onnxruntime(near)) is not None:
        yield near, outputs


def drawn(op_type, seed):
    """A case, and a form for each input. Half of the time, all have the same form."""
    draw = Draw(op_type, seed)
    case = CASES[op_type](draw)
    options = [draw.pick(*FORMS)] if draw.chance() else FORMS
    return case, ["shape" if name in case.shaped else draw.pick(*options) for name in case.inputs]


def compare(op_type, seed):
    """Assert that a generated case gives the right outputs. False if nothing says what they are."""
    case, forms = drawn(op_type, seed)
    actual, errors = None, []
    for used, expected in oracles(case):
        actual = actual or by_graphspan(case, forms)
        try:
            assert_same(used, actual, expected, exact_floats=used is case)
            return True
        except AssertionError as error:
            errors.append(error)
    if errors:
        errors[0].add_note(f"seed {seed}, with the forms {forms}: {case}")
        raise errors[0]
    return False
