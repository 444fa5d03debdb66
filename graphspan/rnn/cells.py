"""The cells that have variables, with TensorFlow's names, shapes and order of gates."""

import operator
from typing import Any

from graphspan import initializers
from graphspan.graph.tensor import Tensor
from graphspan.graph.types.tensor_shape import TensorShape
from graphspan.layers.common import as_activation
from graphspan.ops.array.joining import concat, split
from graphspan.ops.base.unsupported import warn_if_set
from graphspan.ops.linalg.matmul import matmul
from graphspan.ops.math.elementwise.arithmetic import clip_by_value
from graphspan.ops.nn.activations import bias_add, sigmoid
from graphspan.rnn.base import LSTMStateTuple, RNNCell


class _Weighted(RNNCell):
    _is_numbered = True

    def __init__(
        self,
        num_units: int,
        activation: Any = None,
        reuse: Any = None,
        name: str | None = None,
        dtype: Any = None,
        trainable: bool = True,
    ) -> None:
        super().__init__(trainable, name, dtype, reuse)
        if operator.index(num_units) < 1:
            raise ValueError(f"num_units must be at least 1; got {num_units}")
        self._num_units = int(num_units)
        self._activation = as_activation(activation or "tanh")

    @property
    def state_size(self) -> Any:
        """The size of the state without its batch axis."""
        return self._num_units

    @property
    def output_size(self) -> Any:
        """The size of the output without its batch axis."""
        return self._num_units

    def _affine(
        self, prefix: str, input_shape: TensorShape, gates: int, kernel: Any, bias: Any
    ) -> tuple[Any, Any]:
        """A kernel for the input joined with the last output, and a bias."""
        dims = None if TensorShape(input_shape).rank is None else TensorShape(input_shape).as_list()
        if dims is None or len(dims) != 2 or dims[1] is None:
            raise ValueError(
                f"{type(self).__name__} takes a matrix [batch, features] with a known number of "
                f"features; got the shape {input_shape}. Use set_shape() or reshape()"
            )
        rows, columns = dims[1] + self.output_size, gates * self._num_units
        return (
            self.add_weight(f"{prefix}kernel", [rows, columns], initializer=kernel),
            self.add_weight(f"{prefix}bias", [columns], initializer=bias or initializers.zeros()),
        )


def _applied(weights: tuple[Any, Any], inputs: Tensor, last: Tensor) -> Tensor:
    kernel, bias = weights
    return bias_add(matmul(concat([inputs, last], 1), kernel), bias)


class BasicRNNCell(_Weighted):
    """`output = state = activation([inputs, state] @ kernel + bias)`, by default with `tanh`."""

    def build(self, input_shape: Any) -> None:
        """Make `kernel` and `bias`."""
        self._weights = self._affine("", input_shape, 1, None, None)

    def call(self, inputs: Any, state: Any) -> tuple[Any, Any]:
        """Return the output and the next state."""
        output = self._activation(_applied(self._weights, inputs, state))
        return output, output


class GRUCell(_Weighted):
    """A gated recurrent unit. The columns of its gates are those of reset, then of update."""

    def __init__(
        self,
        num_units: int,
        activation: Any = None,
        reuse: Any = None,
        kernel_initializer: Any = None,
        bias_initializer: Any = None,
        name: str | None = None,
        dtype: Any = None,
        trainable: bool = True,
    ) -> None:
        super().__init__(num_units, activation, reuse, name, dtype, trainable)
        self._initializers = kernel_initializer, bias_initializer

    def build(self, input_shape: Any) -> None:
        """Make `kernel` and `bias` in `gates/` and in `candidate/`."""
        kernel, bias = self._initializers
        self._gates = self._affine("gates/", input_shape, 2, kernel, bias or initializers.ones())
        self._candidate = self._affine("candidate/", input_shape, 1, kernel, bias)

    def call(self, inputs: Any, state: Any) -> tuple[Any, Any]:
        """Return the output and the next state."""
        reset, update = split(sigmoid(_applied(self._gates, inputs, state)), 2, 1)
        candidate = self._activation(_applied(self._candidate, inputs, reset * state))
        output = update * state + (1 - update) * candidate
        return output, output


class LSTMCell(_Weighted):
    """A long short-term memory. Its columns are input gate, new value, forget gate, output gate.

    `forget_bias` is added to the forget gate at each step, and is in no variable. With peepholes
    the gates see the memory, and `num_proj` projects the output to that size. The state is an
    `LSTMStateTuple`, or its two parts joined if `state_is_tuple` is False.
    """

    def __init__(
        self,
        num_units: int,
        use_peepholes: bool = False,
        cell_clip: float | None = None,
        initializer: Any = None,
        num_proj: int | None = None,
        proj_clip: float | None = None,
        num_unit_shards: int | None = None,
        num_proj_shards: int | None = None,
        forget_bias: float = 1.0,
        state_is_tuple: bool = True,
        activation: Any = None,
        reuse: Any = None,
        name: str | None = None,
        dtype: Any = None,
        trainable: bool = True,
    ) -> None:
        super().__init__(num_units, activation, reuse, name, dtype, trainable)
        warn_if_set(num_unit_shards=num_unit_shards, num_proj_shards=num_proj_shards)
        self._use_peepholes = use_peepholes
        self._cell_clip = cell_clip
        self._initializer = initializer
        self._num_proj = num_proj
        self._proj_clip = proj_clip
        self._forget_bias = forget_bias
        self._state_is_tuple = state_is_tuple

    @property
    def state_size(self) -> Any:
        """The sizes of the memory and of the output, or their sum."""
        sizes = LSTMStateTuple(self._num_units, self.output_size)
        return sizes if self._state_is_tuple else sum(sizes)

    @property
    def output_size(self) -> Any:
        """`num_proj`, or else `num_units`."""
        return self._num_proj or self._num_units

    def build(self, input_shape: Any) -> None:
        """Make `kernel` and `bias`, and any `w_f_diag` and the like, and `projection/kernel`."""
        units, initializer = self._num_units, self._initializer
        self._weights = self._affine("", input_shape, 4, initializer, None)
        self._peepholes = {
            gate: self.add_weight(f"w_{gate}_diag", [units], initializer=initializer)
            for gate in ("fio" if self._use_peepholes else "")
        }
        if self._num_proj:
            shape = [units, self._num_proj]
            self._projection = self.add_weight("projection/kernel", shape, initializer=initializer)

    def call(self, inputs: Any, state: Any) -> tuple[Any, Any]:
        """Return the output and the next state."""
        if not self._state_is_tuple:
            state = split(state, [self._num_units, self.output_size], 1)
        elif not isinstance(state, list | tuple) or len(state) != 2:
            raise TypeError(f"the state of an LSTM is an LSTMStateTuple(c, h); got {state!r}")
        memory, output = state
        i, new, f, o = split(_applied(self._weights, inputs, output), 4, 1)
        memory = _clipped(
            self._gate("f", f + self._forget_bias, memory) * memory
            + self._gate("i", i, memory) * self._activation(new),
            self._cell_clip,
        )
        output = self._gate("o", o, memory) * self._activation(memory)
        if self._num_proj:
            output = _clipped(matmul(output, self._projection), self._proj_clip)
        state = LSTMStateTuple(memory, output)
        return output, state if self._state_is_tuple else concat(list(state), 1)

    def _gate(self, gate: str, logits: Tensor, memory: Tensor) -> Tensor:
        return sigmoid(logits + self._peepholes[gate] * memory if self._peepholes else logits)


def _clipped(x: Tensor, limit: float | None) -> Tensor:
    return x if limit is None else clip_by_value(x, -limit, limit)


class BasicLSTMCell(LSTMCell):
    """An `LSTMCell` without peepholes, clipping or projection."""

    def __init__(
        self,
        num_units: int,
        forget_bias: float = 1.0,
        state_is_tuple: bool = True,
        activation: Any = None,
        reuse: Any = None,
        name: str | None = None,
        dtype: Any = None,
        trainable: bool = True,
    ) -> None:
        super().__init__(
            num_units,
            forget_bias=forget_bias,
            state_is_tuple=state_is_tuple,
            activation=activation,
            reuse=reuse,
            name=name,
            dtype=dtype,
            trainable=trainable,
        )
