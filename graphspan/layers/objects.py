"""Layers as objects, which use the same variables at every call."""

import inspect
from collections.abc import Callable
from typing import Any, ClassVar

from graphspan.graph.tensor import Tensor
from graphspan.layers import normalization, stateless, weighted
from graphspan.layers.common import layer_scope
from graphspan.ops.variables.variable import Variable
from graphspan.ops.variables.variable_scope import VariableScope


class _Layer:
    """Takes the arguments of `_function`, except for the input and `training`."""

    _function: ClassVar[Callable[..., Tensor]]

    def __init__(self, *args: Any, **options: Any) -> None:
        signature = inspect.signature(type(self)._function)
        self._options = signature.bind(None, *args, **options).arguments
        self._parameters = signature.parameters
        self._scope: VariableScope | None = None
        self._variables: list[Variable] = []
        self._trainable: list[Variable] = []

    def __call__(self, inputs: Any, training: Any = False) -> Tensor:
        """Apply the layer. The first call makes its variables."""
        function, options = type(self)._function, {**self._options, "inputs": inputs}
        if "training" in self._parameters:
            options["training"] = training
        if "reuse" not in self._parameters:
            return function(**options)
        if self._scope is not None:
            return function(**{**options, "name": self._scope, "reuse": True})
        name, reuse = options.get("name"), options.get("reuse")
        with layer_scope(name, function.__name__, reuse, inputs, named=False) as scope:
            outputs = function(**{**options, "name": scope})
            self._variables, self._trainable = scope.global_variables(), scope.trainable_variables()
        self._scope = scope
        return outputs

    apply = __call__

    @property
    def variables(self) -> list[Variable]:
        """The layer's variables; none before its first call."""
        return list(self._variables)

    @property
    def trainable_variables(self) -> list[Variable]:
        """Those of `variables` that optimizers update."""
        return list(self._trainable)

    weights, trainable_weights = variables, trainable_variables

    def __getattr__(self, name: str) -> Variable:
        """A variable by its name, such as `kernel`."""
        for variable in vars(self).get("_variables", ()):
            if variable.op.name.endswith(f"/{name}"):
                found: Variable = variable
                return found
        raise AttributeError(f"{type(self).__name__} has no attribute or variable {name!r}")


class Dense(_Layer):
    """`dense` as an object, which is called with the input."""

    _function = weighted.dense


class Conv2D(_Layer):
    """`conv2d` as an object, which is called with the input."""

    _function = weighted.conv2d


class BatchNormalization(_Layer):
    """`batch_normalization` as an object, which is called with the input."""

    _function = normalization.batch_normalization


class MaxPooling2D(_Layer):
    """`max_pooling2d` as an object, which is called with the input."""

    _function = stateless.max_pooling2d


class AveragePooling2D(_Layer):
    """`average_pooling2d` as an object, which is called with the input."""

    _function = stateless.average_pooling2d


class Dropout(_Layer):
    """`dropout` as an object, which is called with the input."""

    _function = stateless.dropout


class Flatten(_Layer):
    """`flatten` as an object, which is called with the input."""

    _function = stateless.flatten
