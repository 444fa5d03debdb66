"""The usual losses. Each passes its last arguments on to `compute_weighted_loss`."""

from typing import Any

from graphspan.graph.defaults import GraphKeys, name_scope
from graphspan.graph.tensor import Tensor
from graphspan.graph.types import dtypes
from graphspan.graph.types.spec import compatible
from graphspan.ops.array.casting import cast, wide_dtype
from graphspan.ops.array.matching import same_shape
from graphspan.ops.array.shapes import rank, reshape, shape
from graphspan.ops.base.core import convert_to_tensor
from graphspan.ops.math.elementwise.arithmetic import minimum, squared_difference
from graphspan.ops.math.elementwise.transcendental import log
from graphspan.ops.nn import softmax
from graphspan.ops.nn.activations import relu
from graphspan.ops.nn.weighted_loss import Reduction, compute_weighted_loss


def _convert_pair(labels: Any, outputs: Any) -> tuple[Tensor, Tensor]:
    """Give the labels the dtype of the model's outputs. They must have the same shape."""
    outputs = convert_to_tensor(outputs, name="predictions")
    labels = cast(labels, outputs.dtype)
    if not compatible(labels.spec.shape, outputs.spec.shape):
        raise ValueError(
            f"labels of shape {labels.shape} do not match predictions of shape {outputs.shape}"
        )
    return labels, outputs


def _float32_pair(labels: Any, outputs: Any) -> tuple[Tensor, Tensor]:
    """For a loss made of ops that would broadcast the two."""
    labels, outputs = _convert_pair(labels, cast(outputs, dtypes.float32))
    return same_shape("labels and predictions", labels, outputs), outputs


def mean_squared_error(
    labels: Any,
    predictions: Any,
    weights: Any = 1.0,
    scope: str | None = None,
    loss_collection: Any = GraphKeys.LOSSES,
    reduction: str = Reduction.SUM_BY_NONZERO_WEIGHTS,
) -> Tensor:
    """The weighted loss of `(predictions - labels) ** 2`, as float32."""
    with name_scope(scope, "mean_squared_error", [predictions, labels, weights]) as scope:
        labels, predictions = _float32_pair(labels, predictions)
        losses = squared_difference(predictions, labels)
        return compute_weighted_loss(losses, weights, scope, loss_collection, reduction)


def absolute_difference(
    labels: Any,
    predictions: Any,
    weights: Any = 1.0,
    scope: str | None = None,
    loss_collection: Any = GraphKeys.LOSSES,
    reduction: str = Reduction.SUM_BY_NONZERO_WEIGHTS,
) -> Tensor:
    """The weighted loss of `abs(predictions - labels)`, as float32."""
    with name_scope(scope, "absolute_difference", [predictions, labels, weights]) as scope:
        labels, predictions = _float32_pair(labels, predictions)
        losses = abs(predictions - labels)
        return compute_weighted_loss(losses, weights, scope, loss_collection, reduction)


def huber_loss(
    labels: Any,
    predictions: Any,
    weights: Any = 1.0,
    delta: Any = 1.0,
    scope: str | None = None,
    loss_collection: Any = GraphKeys.LOSSES,
    reduction: str = Reduction.SUM_BY_NONZERO_WEIGHTS,
) -> Tensor:
    """The weighted loss of half the squared error, which grows only linearly beyond `delta`."""
    with name_scope(scope, "huber_loss", [predictions, labels, weights]) as scope:
        labels, predictions = _float32_pair(labels, predictions)
        distance = abs(predictions - labels)
        near = minimum(distance, delta)
        losses = near * (distance - near / 2)
        return compute_weighted_loss(losses, weights, scope, loss_collection, reduction)


def log_loss(
    labels: Any,
    predictions: Any,
    weights: Any = 1.0,
    epsilon: Any = 1e-7,
    scope: str | None = None,
    loss_collection: Any = GraphKeys.LOSSES,
    reduction: str = Reduction.SUM_BY_NONZERO_WEIGHTS,
) -> Tensor:
    """The weighted cross-entropy of probabilities, with `epsilon` added inside the logarithms."""
    with name_scope(scope, "log_loss", [predictions, labels, weights]) as scope:
        labels, p = _float32_pair(labels, predictions)
        losses = -labels * log(p + epsilon) - (1 - labels) * log(1 - p + epsilon)
        return compute_weighted_loss(losses, weights, scope, loss_collection, reduction)


def hinge_loss(
    labels: Any,
    logits: Any,
    weights: Any = 1.0,
    scope: str | None = None,
    loss_collection: Any = GraphKeys.LOSSES,
    reduction: str = Reduction.SUM_BY_NONZERO_WEIGHTS,
) -> Tensor:
    """The weighted loss of `max(0, 1 - logit)` for label 1 and `max(0, 1 + logit)` for 0."""
    with name_scope(scope, "hinge_loss", [logits, labels, weights]) as scope:
        labels, logits = _float32_pair(labels, logits)
        losses = relu(1 - (2 * labels - 1) * logits)
        return compute_weighted_loss(losses, weights, scope, loss_collection, reduction)


def sigmoid_cross_entropy(
    multi_class_labels: Any,
    logits: Any,
    weights: Any = 1.0,
    label_smoothing: float = 0,
    scope: str | None = None,
    loss_collection: Any = GraphKeys.LOSSES,
    reduction: str = Reduction.SUM_BY_NONZERO_WEIGHTS,
) -> Tensor:
    """The weighted cross-entropy of each element. Smoothing moves the labels towards 1/2."""
    values = [logits, multi_class_labels, weights]
    with name_scope(scope, "sigmoid_cross_entropy_loss", values) as scope:
        labels, logits = _convert_pair(multi_class_labels, logits)
        if label_smoothing > 0:
            labels = labels * (1 - label_smoothing) + label_smoothing / 2
        losses = softmax.sigmoid_cross_entropy_with_logits(labels=labels, logits=logits)
        return compute_weighted_loss(losses, weights, scope, loss_collection, reduction)


def softmax_cross_entropy(
    onehot_labels: Any,
    logits: Any,
    weights: Any = 1.0,
    label_smoothing: float = 0,
    scope: str | None = None,
    loss_collection: Any = GraphKeys.LOSSES,
    reduction: str = Reduction.SUM_BY_NONZERO_WEIGHTS,
) -> Tensor:
    """The weighted cross-entropy of each row. No gradient reaches the labels.

    Smoothing moves the labels towards the uniform distribution.
    """
    with name_scope(scope, "softmax_cross_entropy_loss", [logits, onehot_labels, weights]) as scope:
        labels, logits = _convert_pair(onehot_labels, logits)
        if label_smoothing > 0:
            classes = cast(shape(labels)[-1], wide_dtype(logits.dtype))
            labels = labels * (1 - label_smoothing) + cast(label_smoothing / classes, labels.dtype)
        losses = softmax.softmax_cross_entropy_with_logits(labels=labels, logits=logits)
        return compute_weighted_loss(losses, weights, scope, loss_collection, reduction)


def sparse_softmax_cross_entropy(
    labels: Any,
    logits: Any,
    weights: Any = 1.0,
    scope: str | None = None,
    loss_collection: Any = GraphKeys.LOSSES,
    reduction: str = Reduction.SUM_BY_NONZERO_WEIGHTS,
) -> Tensor:
    """The weighted cross-entropy of each row of `logits`, whose class is in `labels`.

    The labels and the weights may each have one more dimension at the end, of length 1.
    """
    with name_scope(scope, "sparse_softmax_cross_entropy_loss", [logits, labels, weights]) as scope:
        logits = convert_to_tensor(logits, name="logits")
        labels, weights = _one_for_each_row(labels, logits), _one_for_each_row(weights, logits)
        losses = softmax.sparse_softmax_cross_entropy_with_logits(labels=labels, logits=logits)
        return compute_weighted_loss(losses, weights, scope, loss_collection, reduction)


def _one_for_each_row(value: Any, logits: Tensor) -> Tensor:
    """Drop a last dimension of length 1, if with it `value` has the rank of the logits."""
    x = convert_to_tensor(value)
    dims = x.spec.shape
    if dims is None or (dims and dims[-1] in (1, None) and logits.spec.rank in (None, len(dims))):
        return reshape(x, shape(x)[: rank(logits) - 1])
    return x
