"""Support vector machines, as libsvm lays them out, and distances between rows."""

import numpy as np

from graphspan.graph.tensor import Tensor
from graphspan.graph.types import dtypes
from graphspan.onnx.converting import Call, converts
from graphspan.onnx.ml.operands import DOMAIN, Array, array, as_rows, matrix, required, sized
from graphspan.onnx.ml.scores import (
    classes_of,
    for_both_classes,
    labelled,
    transform_of,
    transformed,
)
from graphspan.ops.array import shapes
from graphspan.ops.array.casting import cast
from graphspan.ops.array.creation import ones_like
from graphspan.ops.array.joining import concat
from graphspan.ops.base.core import constant
from graphspan.ops.control.control_flow import while_loop
from graphspan.ops.indexing.gathering import gather
from graphspan.ops.linalg.matmul import matmul
from graphspan.ops.math.elementwise import arithmetic
from graphspan.ops.math.elementwise.selection import where_v2
from graphspan.ops.math.elementwise.transcendental import exp, sqrt, tanh
from graphspan.ops.math.ranking import argmax
from graphspan.ops.math.reductions import reduce_any, reduce_max, reduce_sum
from graphspan.ops.nn.activations import sigmoid

# libsvm's limits for turning the probabilities of pairs into those of classes.
_LEAST_PROBABILITY, _TOLERANCE, _MAX_ROUNDS = 1e-7, 0.005, 100


def _squared_distances(x: Tensor, y: Tensor) -> Tensor:
    """Between each row of `x` and each of `y`, in float64: the terms can nearly cancel."""
    x, y = cast(x, dtypes.float64), cast(y, dtypes.float64)
    lengths = reduce_sum(x * x, 1, keepdims=True) + reduce_sum(y * y, 1)
    return arithmetic.maximum(lengths + matmul(-2 * x, y, transpose_b=True), 0)


@converts("com.microsoft.CDist")
def _distances(call: Call, x: Tensor, y: Tensor) -> Tensor:
    squares = _squared_distances(x, y)
    is_squared = call.choice("metric", "sqeuclidean", "euclidean") == "sqeuclidean"
    return cast(squares if is_squared else sqrt(squares), x.dtype)


def _kernel(call: Call, x: Tensor, count: int) -> Tensor:
    """The kernel of each row with each of the `count` support vectors."""
    x, vectors = as_rows(x), constant(matrix(call, "support_vectors", count))
    kind = call.choice("kernel_type", "LINEAR", "POLY", "RBF", "SIGMOID")
    gamma, offset, degree = sized(call, "kernel_params", 3, 0).tolist()
    if kind == "RBF":
        return exp(-gamma * cast(_squared_distances(x, vectors), x.dtype))
    products = matmul(x, vectors, transpose_b=True)
    if kind == "LINEAR":
        return products
    products = gamma * products + offset
    return tanh(products) if kind == "SIGMOID" else arithmetic.pow(products, degree)


def _without_vectors(call: Call, x: Tensor, count: int) -> Tensor:
    weights = constant(matrix(call, "coefficients", count).T)
    return matmul(as_rows(x), weights) + constant(required(call, "rho")[0])


@converts(f"{DOMAIN}.SVMRegressor")
def _regress(call: Call, x: Tensor) -> Tensor:
    if count := call["n_supports"]:
        weights = constant(sized(call, "coefficients", count)[:, None])
        score = matmul(_kernel(call, x, count), weights) + required(call, "rho")[0]
    else:
        score = _without_vectors(call, x, 1)
    return 2 * cast(score > 0, score.dtype) - 1 if call["one_class"] else score


@converts(f"{DOMAIN}.SVMClassifier")
def _classify(call: Call, x: Tensor) -> list[Tensor]:
    classes, transform = classes_of(call), transform_of(call)
    if not array(call, "vectors_per_class").any():
        scores = _without_vectors(call, x, classes.size)
        return [labelled(classes, _linear_choice(call, scores)), transformed(scores, transform)]
    if classes.size < 2:
        raise ValueError("it needs at least two labels")
    first, second = np.triu_indices(classes.size, 1)
    scores = _pair_scores(call, x, first, second, classes.size)
    # Each class starts with the votes of the pairs in which it is second, and then some move.
    identity = np.eye(classes.size, dtype=np.float32)
    moves = matmul(cast(scores > 0, scores.dtype), constant(identity[first] - identity[second]))
    label = labelled(classes, argmax(moves + constant(identity[second].sum(0)), 1))
    if array(call, "prob_a").size:
        pairs = _pair_probabilities(call, scores, first, second, classes.size)
        scores = _coupled(pairs, classes.size)
    elif classes.size == 2:
        return [label, for_both_classes(scores, transform, transform != "NONE")]
    return [label, transformed(scores, transform)]


def _linear_choice(call: Call, scores: Tensor) -> Tensor:
    """Of two classes, onnxruntime takes the second whenever either score is high enough."""
    best = argmax(scores, 1)
    if scores.shape.as_list()[1] != 2 or array(call, "prob_a").size:
        return best
    top = reduce_max(scores, 1)
    is_high = top >= 0.5 if array(call, "coefficients").min() >= 0 else top > 0
    return arithmetic.maximum(best, cast(is_high, best.dtype))


def _pair_scores(call: Call, x: Tensor, first: Array, second: Array, count: int) -> Tensor:
    """The decision value of each pair of classes. It is positive for the first."""
    lengths = sized(call, "vectors_per_class", count)
    if lengths.min() < 0:
        raise ValueError("vectors_per_class cannot be negative")
    ends = lengths.cumsum().tolist()
    kernel = cast(_kernel(call, x, ends[-1]), dtypes.float64)
    weights = sized(call, "coefficients", (count - 1) * ends[-1]).reshape(count - 1, -1).T
    # What the vectors of each class add to its pair with each other class.
    parts = [
        matmul(kernel[:, start:end], constant(weights[start:end], kernel.dtype))
        for start, end in zip([0, *ends], ends, strict=False)
    ]
    sums = concat(parts, 1)
    of_first = gather(sums, constant(first * (count - 1) + second - 1), axis=1)
    of_second = gather(sums, constant(second * (count - 1) + first), axis=1)
    offsets = constant(sized(call, "rho", first.size), kernel.dtype)
    return cast(of_first + of_second + offsets, dtypes.float32)


def _pair_probabilities(
    call: Call, scores: Tensor, first: Array, second: Array, count: int
) -> Tensor:
    """`[rows, i, j]`: Platt's probability of class `i`, given that it is `i` or `j`."""
    slopes, offsets = (constant(sized(call, name, first.size)) for name in ("prob_a", "prob_b"))
    wins = sigmoid(-(scores * slopes + offsets))
    wins = arithmetic.clip_by_value(wins, _LEAST_PROBABILITY, 1 - _LEAST_PROBABILITY)
    columns = np.zeros((count, count), np.int64)
    columns[first, second] = np.arange(first.size)
    columns[second, first] = np.arange(first.size) + first.size
    both = gather(concat([wins, 1 - wins], 1), constant(columns), axis=1)
    return both * constant(1 - np.eye(count), both.dtype)


def _coupled(pairs: Tensor, count: int) -> Tensor:
    """Each class's probability `p`, by the second method of Wu, Lin and Weng (2004).

    That minimises `p @ q @ p` one coordinate at a time. It stops well short of the minimum, so each
    row takes the very steps that it takes in libsvm.
    """
    identity = np.eye(count, dtype=np.float32)
    diagonal = reduce_sum(pairs * pairs, 1)
    q = diagonal[:, None] * identity - pairs * shapes.transpose(pairs, [0, 2, 1])

    def state_at(p: Tensor) -> list[Tensor]:
        slopes = reduce_sum(q * p[:, None], 2)
        errors = arithmetic.abs(slopes - reduce_sum(p * slopes, 1, keepdims=True))
        return [p, slopes, reduce_max(errors, 1, keepdims=True) >= _TOLERANCE / count]

    def improve(start: Tensor, slopes: Tensor, is_far: Tensor) -> list[Tensor]:
        p = start
        for index in range(count):
            own = slice(index, index + 1)
            step = (reduce_sum(p * slopes, 1, keepdims=True) - slopes[:, own]) / diagonal[:, own]
            p = (p + step * identity[index]) / (1 + step)
            slopes = (slopes + step * q[:, index]) / (1 + step)
        return state_at(where_v2(is_far, p, start))

    result: Tensor = while_loop(
        lambda p, slopes, is_far: reduce_any(is_far),
        improve,
        state_at(ones_like(diagonal) / count),
        maximum_iterations=_MAX_ROUNDS,
    )[0]
    return result
