"""Linear models."""

import numpy as np

from graphspan.graph.tensor import Tensor
from graphspan.onnx.converting import Call, converts
from graphspan.onnx.ml.operands import DOMAIN, array, as_rows, matrix, sized
from graphspan.onnx.ml.scores import (
    classes_of,
    for_both_classes,
    labelled,
    transform_of,
    transformed,
)
from graphspan.ops.base.core import constant
from graphspan.ops.linalg.matmul import matmul
from graphspan.ops.math.ranking import argmax


def _scores(call: Call, x: Tensor, count: int) -> Tensor:
    weights = constant(matrix(call, "coefficients", count).T)
    return matmul(as_rows(x), weights) + constant(sized(call, "intercepts", count, 0))


@converts(f"{DOMAIN}.LinearRegressor")
def _regress(call: Call, x: Tensor) -> Tensor:
    return transformed(_scores(call, x, call["targets"]), transform_of(call))


@converts(f"{DOMAIN}.LinearClassifier")
def _classify(call: Call, x: Tensor) -> list[Tensor]:
    classes, transform = classes_of(call), transform_of(call)
    count = array(call, "intercepts").size or classes.size
    scores = _scores(call, x, count)
    if count == 1 and classes.size == 2:
        return [labelled(classes, scores[:, 0] > 0), for_both_classes(scores, transform, True)]
    if count != classes.size:
        raise ValueError(f"it has {count} intercepts but {classes.size} labels")
    if count == 1:
        signs = np.array([b"0", b"1"], object) if classes.dtype == object else np.arange(2)
        return [labelled(signs, scores[:, 0] > 0), transformed(scores, transform)]
    return [labelled(classes, argmax(scores, 1)), transformed(scores, transform)]
