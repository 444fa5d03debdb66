"""What layers share: their scope, their variables, and reading their arguments."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any, NamedTuple

from graphspan import initializers, nn
from graphspan.graph.tensor import Tensor
from graphspan.ops.base.core import identity, is_tensor
from graphspan.ops.control.control_flow import cond
from graphspan.ops.nn.windows.image_arguments import data_format_for
from graphspan.ops.variables.shared_variables import get_variable
from graphspan.ops.variables.variable_scope import VariableScope, variable_scope

_ACTIVATIONS = (
    "elu",
    "relu",
    "relu6",
    "selu",
    "sigmoid",
    "softmax",
    "softplus",
    "softsign",
    "swish",
    "tanh",
)


def layer_scope(
    name: Any, kind: str, reuse: Any, inputs: Any, named: bool = True
) -> AbstractContextManager[VariableScope]:
    """The variable scope of a layer. Without a name, `reuse` means the first one of its kind."""
    return variable_scope(
        kind if name is None and reuse else name,
        kind,
        [inputs],
        reuse=reuse,
        auxiliary_name_scope=named,
    )


class Weight(NamedTuple):
    """How to make one variable. `initializer` may be the name of one of `initializers`."""

    initializer: Any
    regularizer: Any = None
    constraint: Any = None

    def make(self, name: str, shape: list[int], dtype: Any, trainable: bool) -> Any:
        """Make or reuse the variable in the current scope."""
        initializer = self.initializer
        if isinstance(initializer, str):
            initializer = getattr(initializers, initializer)()
        return get_variable(
            name, shape, dtype, initializer, self.regularizer, trainable, constraint=self.constraint
        )


def as_activation(activation: Any) -> Callable[[Tensor], Tensor]:
    """Read a function, the name of one, or None."""
    if activation in (None, "linear"):
        return lambda x: x
    if not (callable(activation) or activation in _ACTIVATIONS):
        raise ValueError(
            f"activation must be a function or one of {', '.join(_ACTIVATIONS)}; got {activation!r}"
        )
    function: Callable[[Tensor], Tensor] = (
        activation if callable(activation) else getattr(nn, activation)
    )
    return function


def known_length(x: Tensor, axis: int) -> int:
    """The length of an axis that a variable's shape depends on."""
    shape = x.spec.shape
    if not shape or not -len(shape) <= axis < len(shape) or (length := shape[axis]) is None:
        raise ValueError(
            f"the layer needs to know the length of axis {axis} of its input, {x.spec}; "
            "give it with set_shape() or reshape()"
        )
    return length


def window_options(rank: int, padding: str, data_format: str) -> tuple[str, str]:
    """A layer's padding and data format, as `nn` spells them."""
    if not isinstance(padding, str) or padding.lower() not in ("same", "valid"):
        raise ValueError(f"padding must be 'same' or 'valid'; got {padding!r}")
    if data_format not in ("channels_last", "channels_first"):
        raise ValueError(
            f"data_format must be 'channels_last' or 'channels_first'; got {data_format!r}"
        )
    return padding.upper(), data_format_for(rank, data_format == "channels_last")


def by_mode(training: Any, train: Callable[[], Any], infer: Callable[[], Any]) -> Any:
    """Build one of two things, or both in a `cond` if `training` is a tensor."""
    if is_tensor(training):
        return cond(identity(training), train, infer)
    return train() if training else infer()
