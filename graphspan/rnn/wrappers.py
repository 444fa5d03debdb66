"""Cells that are made of other cells."""

import itertools
import operator
from collections.abc import Callable, Sequence
from typing import Any

from graphspan.graph import nest
from graphspan.graph.defaults import device as device_scope
from graphspan.ops.array.casting import cast
from graphspan.ops.array.joining import concat, split
from graphspan.ops.base.core import is_tensor
from graphspan.ops.math.elementwise.arithmetic import floor
from graphspan.ops.nn.dropout import dropout
from graphspan.ops.random.distributions import random_uniform
from graphspan.ops.variables.variable import Variable
from graphspan.ops.variables.variable_scope import variable_scope
from graphspan.rnn.base import LSTMStateTuple, RNNCell, check_cell, dims_of


class MultiRNNCell(RNNCell):
    """A stack of cells, each of which takes the output of the one before.

    Its state is a tuple of theirs, or those joined if `state_is_tuple` is False.
    """

    def __init__(self, cells: Sequence[Any], state_is_tuple: bool = True) -> None:
        super().__init__()
        if not isinstance(cells, list | tuple) or not cells:
            raise ValueError(f"MultiRNNCell needs a list of cells; got {cells!r}")
        for cell in cells:
            check_cell(cell, "each of cells")
            if not state_is_tuple and isinstance(cell.state_size, list | tuple):
                raise ValueError("a cell's state is a tuple, so state_is_tuple must be True")
        self._cells = cells
        self._state_is_tuple = state_is_tuple

    @property
    def state_size(self) -> Any:
        """The sizes of the cells' states, or their sum."""
        sizes = tuple(cell.state_size for cell in self._cells)
        return sizes if self._state_is_tuple else sum(sizes)

    @property
    def output_size(self) -> Any:
        """That of the last cell."""
        return self._cells[-1].output_size

    def zero_state(self, batch_size: Any, dtype: Any) -> Any:
        """The cells' states of zeros."""
        if not self._state_is_tuple:
            return super().zero_state(batch_size, dtype)
        return tuple(cell.zero_state(batch_size, dtype) for cell in self._cells)

    def call(self, inputs: Any, state: Any) -> tuple[Any, Any]:
        """Return the last cell's output, and the next state."""
        if not self._state_is_tuple:
            state = split(state, [cell.state_size for cell in self._cells], 1)
        elif not isinstance(state, list | tuple) or len(state) != len(self._cells):
            raise ValueError(
                f"expected a state for each of {len(self._cells)} cells; got {state!r}"
            )
        states = []
        for index, (cell, own) in enumerate(zip(self._cells, state, strict=True)):
            with variable_scope(f"cell_{index}"):
                inputs, own = cell(inputs, own)
            states.append(own)
        return inputs, tuple(states) if self._state_is_tuple else concat(states, 1)


class _Wrapper(RNNCell):
    """It has the sizes and the variables of its cell, and no scope of its own."""

    def __init__(self, cell: Any) -> None:
        super().__init__()
        check_cell(cell)
        self._cell = cell

    @property
    def wrapped_cell(self) -> Any:
        """The cell inside."""
        return self._cell

    @property
    def state_size(self) -> Any:
        """That of the cell inside."""
        return self._cell.state_size

    @property
    def output_size(self) -> Any:
        """That of the cell inside."""
        return self._cell.output_size

    @property
    def variables(self) -> list[Variable]:
        """Those of the cell inside."""
        return list(self._cell.variables)

    weights = variables

    def zero_state(self, batch_size: Any, dtype: Any) -> Any:
        """That of the cell inside."""
        return self._cell.zero_state(batch_size, dtype)

    def _inner(self, inputs: Any, state: Any, scope: Any) -> Any:
        return self._cell(inputs, state) if scope is None else self._cell(inputs, state, scope)


def _spares_memory(state: Any) -> Any:
    if isinstance(state, LSTMStateTuple):
        return LSTMStateTuple(False, True)
    return is_tensor(state) or isinstance(state, list | tuple | dict)


class DropoutWrapper(_Wrapper):
    """Applies dropout to a cell's input, output and state, but not to the memory of an LSTM.

    With `variational_recurrent`, all time steps and examples of a run share one mask; that needs
    `dtype`, and for the input its `input_size`. `dropout_state_filter_visitor(part)` says whether
    to drop from a part of the state, with a bool or with one for each of its items.
    """

    def __init__(
        self,
        cell: Any,
        input_keep_prob: Any = 1.0,
        output_keep_prob: Any = 1.0,
        state_keep_prob: Any = 1.0,
        variational_recurrent: bool = False,
        input_size: Any = None,
        dtype: Any = None,
        seed: int | None = None,
        dropout_state_filter_visitor: Callable[[Any], Any] | None = None,
    ) -> None:
        super().__init__(cell)
        given = {"input": input_keep_prob, "output": output_keep_prob, "state": state_keep_prob}
        for part, keep in given.items():
            if not is_tensor(keep) and not 0 < keep <= 1:
                raise ValueError(f"{part}_keep_prob must be above 0 and at most 1; got {keep}")
        self._keep = {part: keep for part, keep in given.items() if is_tensor(keep) or keep < 1}
        self._visitor = dropout_state_filter_visitor or _spares_memory
        self._seeds = itertools.repeat(None) if seed is None else itertools.count(seed << 16)
        self._noise: dict[str, list[Any]] = {}
        if variational_recurrent:
            if dtype is None or ("input" in self._keep and input_size is None):
                raise ValueError(
                    "variational_recurrent needs a dtype, and for inputs an input_size"
                )
            sizes = {"input": input_size, "output": cell.output_size, "state": cell.state_size}

            def draw(dims: list[int]) -> Any:
                return random_uniform([1, *dims], dtype=dtype, seed=next(self._seeds))

            self._noise = {part: list(map(draw, dims_of(sizes[part]))) for part in self._keep}

    def __call__(self, inputs: Any, state: Any, scope: Any = None) -> tuple[Any, Any]:
        """Apply the cell."""
        output, state = self._inner(self._dropped("input", inputs), state, scope)
        return self._dropped("output", output), self._dropped("state", state)

    def _dropped(self, part: str, values: Any) -> Any:
        if part not in self._keep:
            return values
        keep, leaves = self._keep[part], nest.flatten(values)
        chosen = self._chosen(values) if part == "state" else [True] * len(leaves)
        for index in itertools.compress(range(len(leaves)), chosen):
            x = leaves[index]
            if self._noise:
                share = cast(keep, x.dtype)
                leaves[index] = x / share * floor(share + self._noise[part][index])
            else:
                leaves[index] = dropout(x, keep_prob=keep, seed=next(self._seeds))
        return nest.pack_as(values, leaves)

    def _chosen(self, state: Any) -> list[bool]:
        """Whether to drop from each leaf."""
        answer = self._visitor(state)
        if not isinstance(state, list | tuple | dict):
            return [bool(answer)]
        keys = nest.ordered_keys(state) if isinstance(state, dict) else range(len(state))
        return [
            wanted and bool(answer if isinstance(answer, bool) else answer[key])
            for key in keys
            for wanted in self._chosen(state[key])
        ]


class ResidualWrapper(_Wrapper):
    """Adds a cell's input to its output, or returns `residual_fn(inputs, output)`."""

    def __init__(self, cell: Any, residual_fn: Callable[[Any, Any], Any] | None = None) -> None:
        super().__init__(cell)
        self._residual_fn = residual_fn

    def __call__(self, inputs: Any, state: Any, scope: Any = None) -> tuple[Any, Any]:
        """Apply the cell."""
        output, state = self._inner(inputs, state, scope)
        if self._residual_fn is not None:
            return self._residual_fn(inputs, output), state
        pairs = zip(nest.flatten(inputs), nest.flatten(output), strict=True)
        return nest.pack_as(output, itertools.starmap(operator.add, pairs)), state


class DeviceWrapper(_Wrapper):
    """Puts a cell's nodes and variables on a device."""

    def __init__(self, cell: Any, device: Any) -> None:
        super().__init__(cell)
        self._device = device

    def __call__(self, inputs: Any, state: Any, scope: Any = None) -> tuple[Any, Any]:
        """Apply the cell."""
        with device_scope(self._device):
            output, state = self._inner(inputs, state, scope)
        return output, state
