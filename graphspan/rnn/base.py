"""What all recurrent cells share: their scope, their variables and their first state."""

import contextlib
import re
from typing import Any, ClassVar, NamedTuple

from graphspan.graph import nest
from graphspan.graph.defaults import name_scope
from graphspan.graph.types.tensor_shape import TensorShape
from graphspan.ops.array.creation import zeros
from graphspan.ops.array.shapes import reshape
from graphspan.ops.base.core import convert_to_tensor, is_tensor
from graphspan.ops.variables.shared_variables import get_variable
from graphspan.ops.variables.variable import Variable
from graphspan.ops.variables.variable_scope import VariableScope, get_variable_scope, variable_scope


class LSTMStateTuple(NamedTuple):
    """The state of an LSTM, or its sizes: the memory `c` and the output `h`."""

    c: Any
    h: Any

    @property
    def dtype(self) -> Any:
        """That of both tensors."""
        return self.c.dtype


class RNNCell:
    """One time step of a network: `output, new_state = cell(inputs, state)`.

    A subclass defines `state_size`, `output_size` and `call`. It makes its variables in `call` or
    `build`, in a scope named after its class or `name`. Later calls share those of the first.
    """

    # As in TensorFlow, two unnamed cells in one scope get numbered scopes only if this is set.
    _is_numbered: ClassVar[bool] = False

    # Programs define cells that never call `__init__`.
    built = False
    trainable = True
    _name: str | None = None
    _reuse: Any = None
    _dtype: Any = None
    _scope: VariableScope | None = None
    _variables: tuple[Variable, ...] = ()

    def __init__(
        self, trainable: bool = True, name: str | None = None, dtype: Any = None, _reuse: Any = None
    ) -> None:
        self.trainable = trainable
        self._name = name
        self._dtype = dtype
        self._reuse = _reuse

    @property
    def state_size(self) -> Any:
        """The size of the state without its batch axis: an integer, a shape, or a nest of those."""
        raise NotImplementedError(f"{type(self).__name__} must define state_size")

    @property
    def output_size(self) -> Any:
        """The same for the output."""
        raise NotImplementedError(f"{type(self).__name__} must define output_size")

    @property
    def name(self) -> str:
        """The name that it was given, or that of its class, such as `basic_lstm_cell`."""
        words = re.sub(r"(?<=[a-z])(?=[A-Z])|(?<=.)(?=[A-Z][a-z0-9])", "_", type(self).__name__)
        return self._name or re.sub("^_", "private_", words.lower())

    @property
    def dtype(self) -> Any:
        """The type of its variables: the one that it was given, or that of its first input."""
        return self._dtype

    def build(self, input_shape: Any) -> None:
        """Make the variables. The first call calls this, with the input's `TensorShape`."""

    def call(self, inputs: Any, state: Any) -> tuple[Any, Any]:
        """Return the output and the next state."""
        raise NotImplementedError(f"{type(self).__name__} must define call(inputs, state)")

    def __call__(self, inputs: Any, state: Any, scope: Any = None) -> tuple[Any, Any]:
        """Apply the cell. At the first call, `scope` replaces the scope of its own."""
        if self._scope is not None:
            with variable_scope(self._scope, reuse=True):
                return self.call(inputs, state)
        inputs = nest.map_structure(convert_to_tensor, inputs)
        self._dtype = self._dtype or nest.flatten(inputs)[0].dtype
        with contextlib.ExitStack() as stack:
            if not self._is_numbered:
                stack.enter_context(
                    variable_scope(get_variable_scope(), auxiliary_name_scope=False)
                )
            scope = self.name if scope is None and self._reuse else scope
            with variable_scope(scope, self.name, nest.flatten(inputs), reuse=self._reuse) as own:
                if not self.built:
                    self.build(nest.map_structure(lambda x: x.shape, inputs))
                result = self.call(inputs, state)
                self._variables = tuple(own.global_variables())
        self._scope, self.built = own, True
        return result

    def add_weight(
        self,
        name: str,
        shape: Any,
        dtype: Any = None,
        initializer: Any = None,
        regularizer: Any = None,
        trainable: bool = True,
        **options: Any,
    ) -> Any:
        """`get_variable`, with the cell's dtype, for `build` to call."""
        trained = trainable and self.trainable
        dtype = dtype or self._dtype
        return get_variable(name, shape, dtype, initializer, regularizer, trained, **options)

    add_variable = add_weight

    @property
    def variables(self) -> list[Variable]:
        """The cell's variables; none before its first call."""
        return list(self._variables)

    @property
    def trainable_variables(self) -> list[Variable]:
        """Those of `variables` that optimizers update."""
        return [variable for variable in self.variables if variable.trainable]

    weights, trainable_weights = variables, trainable_variables

    def zero_state(self, batch_size: Any, dtype: Any) -> Any:
        """A state of zeros. `batch_size` may be a tensor."""
        with name_scope(f"{type(self).__name__.lstrip('_')}ZeroState", values=[batch_size]):
            count = reshape(batch_size, []) if is_tensor(batch_size) else int(batch_size)
            parts = [zeros([count, *dims], dtype) for dims in dims_of(self.state_size)]
            return nest.pack_as(self.state_size, parts)


def dims_of(sizes: Any) -> list[list[Any]]:
    """Each size in a nest, an integer or a `TensorShape`, as a list of lengths."""
    return [
        size.as_list() if isinstance(size, TensorShape) else [int(size)]
        for size in nest.flatten(sizes)
    ]


def check_cell(cell: Any, role: str = "cell") -> None:
    """Raise TypeError unless it behaves like an `RNNCell`."""
    if isinstance(cell, type) or not (
        callable(cell) and hasattr(cell, "state_size") and hasattr(cell, "output_size")
    ):
        raise TypeError(
            f"{role} must be an RNNCell, with a state_size and an output_size; got {cell!r}"
        )
