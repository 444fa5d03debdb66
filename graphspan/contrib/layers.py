"""The common names of `tf.contrib.layers`, with its defaults and its names for variables."""

from collections.abc import Callable, Iterable, Mapping
from typing import TYPE_CHECKING, Any

from graphspan import initializers, layers, nn
from graphspan._absent import explainer
from graphspan.graph.defaults import (
    GraphKeys,
    add_to_collection,
    control_dependencies,
    get_collection,
)
from graphspan.graph.tensor import Tensor
from graphspan.graph.types import dtypes
from graphspan.ops.base.core import identity, is_tensor
from graphspan.ops.math.elementwise import arithmetic
from graphspan.ops.math.reductions import reduce_sum
from graphspan.ops.variables.variable_scope import variable_scope

__all__ = [
    "apply_regularization",
    "avg_pool2d",
    "batch_norm",
    "conv2d",
    "convolution2d",
    "dropout",
    "flatten",
    "fully_connected",
    "l1_regularizer",
    "l2_regularizer",
    "max_pool2d",
    "variance_scaling_initializer",
    "xavier_initializer",
    "xavier_initializer_conv2d",
]

_RENAMED = {"kernel": "weights", "bias": "biases"}
_FORMATS = {None: "channels_last", "NHWC": "channels_last", "NCHW": "channels_first"}


def xavier_initializer(
    uniform: bool = True, seed: int | None = None, dtype: Any = dtypes.float32
) -> Any:
    """Glorot's initializer, uniform or truncated normal."""
    return variance_scaling_initializer(1.0, "FAN_AVG", uniform, seed, dtype)


xavier_initializer_conv2d = xavier_initializer


def variance_scaling_initializer(
    factor: float = 2.0,
    mode: str = "FAN_IN",
    uniform: bool = False,
    seed: int | None = None,
    dtype: Any = dtypes.float32,
) -> Any:
    """`initializers.variance_scaling`, whose defaults here give He's initializer."""
    distribution = "uniform" if uniform else "truncated_normal"
    return initializers.variance_scaling(factor, mode.lower(), distribution, seed, dtype)


def _regularizer(scale: Any, penalty: Callable[[Any], Tensor]) -> Callable[[Any], Tensor | None]:
    if not is_tensor(scale) and scale < 0:
        raise ValueError(f"a regularizer's scale cannot be negative; got {scale}")
    return lambda weights: scale * penalty(weights) if is_tensor(scale) or scale else None


def l1_regularizer(scale: Any, scope: Any = None) -> Callable[[Any], Tensor | None]:
    """The function `scale * sum(abs(weights))`."""
    return _regularizer(scale, lambda weights: reduce_sum(arithmetic.abs(weights)))


def l2_regularizer(scale: Any, scope: Any = None) -> Callable[[Any], Tensor | None]:
    """The function `scale * nn.l2_loss(weights)`."""
    return _regularizer(scale, nn.l2_loss)


def apply_regularization(
    regularizer: Callable[[Any], Any], weights_list: Iterable[Any] | None = None
) -> Tensor:
    """Add the penalties, by default of `GraphKeys.WEIGHTS`, to the regularization losses."""
    if not (weights := list(weights_list or get_collection(GraphKeys.WEIGHTS))):
        raise ValueError("there are no weights to regularize; pass weights_list")
    total = arithmetic.add_n([0.0 if own is None else own for own in map(regularizer, weights)])
    add_to_collection(GraphKeys.REGULARIZATION_LOSSES, total)
    return total


def _renaming(getter: Callable[..., Any], name: str, **options: Any) -> Any:
    scope, _, last = name.rpartition("/")
    return getter(f"{scope}/{_RENAMED.get(last, last)}", **options)


def _weighted(layer: Callable[..., Tensor], kind: str, given: Mapping[str, Any]) -> Tensor:
    """Call `layer`, given the arguments of a function below by name."""
    inputs, normalizer = given["inputs"], given["normalizer_fn"]
    options = {"reuse": given["reuse"], "custom_getter": _renaming}
    with variable_scope(given["scope"], kind, [inputs], **options) as scope:
        outputs = layer(
            inputs,
            given["num_outputs"],
            use_bias=normalizer is None and given["biases_initializer"] is not None,
            kernel_initializer=given["weights_initializer"] or xavier_initializer(),
            bias_initializer=given["biases_initializer"],
            kernel_regularizer=given["weights_regularizer"],
            bias_regularizer=given["biases_regularizer"],
            trainable=given["trainable"],
            name=scope,
        )
        if normalizer is not None:
            outputs = normalizer(outputs, **(given["normalizer_params"] or {}))
        return outputs if given["activation_fn"] is None else given["activation_fn"](outputs)


def fully_connected(
    inputs: Any,
    num_outputs: int,
    activation_fn: Any = nn.relu,
    normalizer_fn: Any = None,
    normalizer_params: Mapping[str, Any] | None = None,
    weights_initializer: Any = None,
    weights_regularizer: Any = None,
    biases_initializer: Any = "zeros",
    biases_regularizer: Any = None,
    reuse: Any = None,
    *,
    trainable: bool = True,
    scope: Any = None,
) -> Tensor:
    """`layers.dense` with `weights` and `biases`, and by default `relu`.

    `normalizer_fn(outputs, **normalizer_params)` takes the place of the biases.
    """
    return _weighted(layers.dense, "fully_connected", locals())


def conv2d(
    inputs: Any,
    num_outputs: int,
    kernel_size: Any,
    stride: Any = 1,
    padding: str = "SAME",
    data_format: str | None = None,
    rate: Any = 1,
    activation_fn: Any = nn.relu,
    normalizer_fn: Any = None,
    normalizer_params: Mapping[str, Any] | None = None,
    weights_initializer: Any = None,
    weights_regularizer: Any = None,
    biases_initializer: Any = "zeros",
    biases_regularizer: Any = None,
    reuse: Any = None,
    *,
    trainable: bool = True,
    scope: Any = None,
) -> Tensor:
    """Like `fully_connected`, for `layers.conv2d`."""

    def layer(x: Any, filters: int, **options: Any) -> Tensor:
        layout = _layout(data_format)
        return layers.conv2d(x, filters, kernel_size, stride, padding, layout, rate, **options)

    return _weighted(layer, "Conv", locals())


convolution2d = conv2d


def batch_norm(
    inputs: Any,
    decay: Any = 0.999,
    center: bool = True,
    scale: bool = False,
    epsilon: float = 0.001,
    activation_fn: Any = None,
    *,
    updates_collections: Any = GraphKeys.UPDATE_OPS,
    is_training: Any = True,
    reuse: Any = None,
    trainable: bool = True,
    fused: bool | None = None,
    data_format: str = "NHWC",
    scope: Any = None,
) -> Tensor:
    """`layers.batch_normalization`, which here is training by default, and has no `gamma`.

    With None for `updates_collections`, computing the result also updates the moving averages.
    """
    axis = -1 if _layout(data_format) == "channels_last" else 1
    with variable_scope(scope, "BatchNorm", [inputs], reuse=reuse) as own:
        earlier = len(get_collection(GraphKeys.UPDATE_OPS))
        options = {"training": is_training, "trainable": trainable, "name": own, "fused": fused}
        y = layers.batch_normalization(inputs, axis, decay, epsilon, center, scale, **options)
        listed = y.graph.get_collection_ref(GraphKeys.UPDATE_OPS)
        updates, listed[earlier:] = listed[earlier:], []
        for update in updates:
            y.graph.add_to_collections(updates_collections or (), update)
        with control_dependencies(updates if updates_collections is None else []):
            y = identity(y)
        return y if activation_fn is None else activation_fn(y)


def _layout(data_format: str | None) -> str:
    if data_format not in _FORMATS:
        raise ValueError(f"data_format must be 'NHWC' or 'NCHW'; got {data_format!r}")
    return _FORMATS[data_format]


def max_pool2d(
    inputs: Any,
    kernel_size: Any,
    stride: Any = 2,
    padding: str = "VALID",
    data_format: str = "NHWC",
    *,
    scope: str | None = None,
) -> Tensor:
    """`layers.max_pooling2d`."""
    return layers.max_pooling2d(inputs, kernel_size, stride, padding, _layout(data_format), scope)


def avg_pool2d(
    inputs: Any,
    kernel_size: Any,
    stride: Any = 2,
    padding: str = "VALID",
    data_format: str = "NHWC",
    *,
    scope: str | None = None,
) -> Tensor:
    """`layers.average_pooling2d`."""
    layout = _layout(data_format)
    return layers.average_pooling2d(inputs, kernel_size, stride, padding, layout, scope)


def flatten(inputs: Any, *, scope: str | None = None) -> Tensor:
    """`layers.flatten`."""
    return layers.flatten(inputs, scope)


def dropout(
    inputs: Any,
    keep_prob: Any = 0.5,
    noise_shape: Any = None,
    is_training: Any = True,
    *,
    scope: str | None = None,
    seed: int | None = None,
) -> Tensor:
    """`layers.dropout`, which here is on by default."""
    return layers.dropout(inputs, 1 - keep_prob, noise_shape, seed, is_training, scope)


if not TYPE_CHECKING:
    __getattr__ = explainer(__name__)
