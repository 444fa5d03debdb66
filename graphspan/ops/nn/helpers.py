"""Small compositions that TensorFlow's `nn` has names for."""

from typing import Any

from graphspan.graph.defaults import name_scope
from graphspan.graph.tensor import Tensor
from graphspan.graph.types import dtypes
from graphspan.ops.array.casting import cast
from graphspan.ops.array.creation import zeros
from graphspan.ops.array.matching import same_shape
from graphspan.ops.base.arguments import renamed
from graphspan.ops.base.core import convert_alike, convert_to_tensor
from graphspan.ops.linalg.matmul import matmul
from graphspan.ops.math.elementwise.arithmetic import add, multiply
from graphspan.ops.math.elementwise.logic import equal
from graphspan.ops.math.reductions import reduce_mean
from graphspan.ops.nn.activations import bias_add, relu, sigmoid, softplus


def xw_plus_b(x: Any, weights: Any, biases: Any, name: str | None = None) -> Tensor:
    """`x @ weights + biases`."""
    with name_scope(name, "xw_plus_b", [x, weights, biases]) as scope:
        return bias_add(matmul(x, weights), biases, name=scope)


def relu_layer(x: Any, weights: Any, biases: Any, name: str | None = None) -> Tensor:
    """`relu(x @ weights + biases)`."""
    with name_scope(name, "relu_layer", [x, weights, biases]) as scope:
        return relu(xw_plus_b(x, weights, biases), scope)


def swish(features: Any, beta: Any = 1.0) -> Tensor:
    """`features * sigmoid(beta * features)`."""
    with name_scope(None, "swish", [features, beta]) as scope:
        x = convert_to_tensor(features, name="features")
        return multiply(x, sigmoid(x * beta), scope)


def zero_fraction(value: Any, name: str | None = None) -> Tensor:
    """The share of the elements that are zero, false or the empty string, as float32."""
    with name_scope(name, "zero_fraction", [value]) as scope:
        x = convert_to_tensor(value, name="value")
        return reduce_mean(cast(equal(x, zeros([], x.dtype)), dtypes.float32), name=scope)


def weighted_cross_entropy_with_logits(
    labels: Any = None,
    logits: Any = None,
    pos_weight: Any = None,
    name: str | None = None,
    targets: Any = None,
) -> Tensor:
    """`sigmoid_cross_entropy_with_logits`, with the term for positive labels times `pos_weight`."""
    labels = renamed("labels", labels, "targets", targets)
    with name_scope(name, "logistic_loss", [labels, logits]) as scope:
        x, z = convert_alike(logits=logits, labels=labels)
        z = same_shape("labels and logits", z, x)
        return add(z * pos_weight * softplus(-x), (1 - z) * softplus(x), scope)
