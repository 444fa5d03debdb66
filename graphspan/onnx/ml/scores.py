"""Turning a model's scores into probabilities and labels."""

import math

from graphspan.graph.tensor import Tensor
from graphspan.graph.types import dtypes
from graphspan.onnx.converting import Call
from graphspan.onnx.ml.operands import Array, required
from graphspan.ops.array.casting import cast
from graphspan.ops.array.joining import concat
from graphspan.ops.base.core import constant
from graphspan.ops.indexing.gathering import gather
from graphspan.ops.math.elementwise import arithmetic
from graphspan.ops.math.elementwise.selection import where_v2
from graphspan.ops.math.elementwise.transcendental import exp, log, sqrt
from graphspan.ops.math.reductions import reduce_max, reduce_sum
from graphspan.ops.nn.activations import sigmoid
from graphspan.ops.nn.softmax import softmax

# In the order in which TreeEnsemble numbers them.
TRANSFORMS = "NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO", "PROBIT"
# The constant in Winitzki's approximation of the inverse of erf, which onnxruntime uses.
_WINITZKI = 0.147
# SOFTMAX_ZERO leaves out the scores that are this near to zero.
_ZERO = 1e-7


def transform_of(call: Call) -> str:
    """The node's `post_transform`."""
    return call.choice("post_transform", *TRANSFORMS)


def classes_of(call: Call) -> Array:
    """A classifier's labels."""
    return required(call, "classlabels_strings", "classlabels_ints", "classlabels_int64s")


def labelled(classes: Array, chosen: Tensor) -> Tensor:
    """The label for each index, or for each bool."""
    return gather(constant(classes), cast(chosen, dtypes.int64))


def transformed(scores: Tensor, transform: str) -> Tensor:
    """A matrix of scores after a `post_transform`. Only PROBIT changes a lone column."""
    if transform == "PROBIT":
        return _probit(scores)
    if transform == "NONE" or scores.shape.as_list()[1] == 1:
        return scores
    if transform == "SOFTMAX_ZERO":
        powers = exp(scores - reduce_max(scores, 1, keepdims=True))
        powers = where_v2(arithmetic.abs(scores) > _ZERO, powers, 0.0)
        return powers / reduce_sum(powers, 1, keepdims=True)
    return sigmoid(scores) if transform == "LOGISTIC" else softmax(scores)


def for_both_classes(score: Tensor, transform: str, is_probability: bool) -> Tensor:
    """Two columns, from one that holds the second class's probability, or else its margin."""
    if transform == "PROBIT":
        score = _probit(score)
    is_probability &= transform not in ("LOGISTIC", "PROBIT")
    both = concat([1 - score if is_probability else -score, score], 1)
    return sigmoid(both) if transform == "LOGISTIC" else both


def _probit(p: Tensor) -> Tensor:
    x = 2 * p - 1
    logarithm = log((1 - x) * (1 + x))
    middle = 2 / (math.pi * _WINITZKI) + logarithm / 2
    root = sqrt(middle * middle - logarithm / _WINITZKI)
    return arithmetic.sign(x) * sqrt(2 * (root - middle))
