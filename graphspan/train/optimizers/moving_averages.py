"""`ExponentialMovingAverage`: smoothed copies of variables and tensors."""

import functools
from collections.abc import Iterable
from typing import Any

from graphspan.graph.defaults import GraphKeys, get_collection, init_scope, name_scope
from graphspan.graph.tensor import Operation, Tensor
from graphspan.ops.array.casting import cast, fine_dtype, wide_dtype
from graphspan.ops.array.creation import zeros
from graphspan.ops.base.core import add_node, convert_to_tensor, group, is_tensor
from graphspan.ops.math.elementwise.arithmetic import minimum
from graphspan.ops.state.updates import ApplyDebiasedAverage, ApplyMovingAverage
from graphspan.ops.state.variable_ops import sharding_of
from graphspan.ops.variables.partitioned import shards_of
from graphspan.ops.variables.variable import Variable
from graphspan.ops.variables.variable_lists import global_variables, trainable_variables
from graphspan.ops.variables.variable_scope import get_variable_scope


class ExponentialMovingAverage:
    """Keeps `average -= (1 - decay) * (average - value)` in a variable beside each value.

    With `num_updates`, such as the global step, the decay is at most `(1 + num_updates) / (10 +
    num_updates)`. A variable's average starts as the variable. A tensor's starts at zero, and
    `zero_debias` corrects for that.
    """

    def __init__(
        self,
        decay: Any,
        num_updates: Any = None,
        zero_debias: bool = False,
        name: str = "ExponentialMovingAverage",
    ) -> None:
        self._decay = decay
        self._num_updates = num_updates
        self._zero_debias = zero_debias
        self._name = name
        # The average of each value, and under `zero_debias` what that is worked out from.
        self._state: dict[Any, list[Variable]] = {}

    @property
    def name(self) -> str:
        """The name of its update operations, and the last part of its variables' names."""
        return self._name

    def apply(self, var_list: Iterable[Any] | None = None) -> Operation:
        """An operation that updates the averages of these, by default the trainable variables.

        The averages are made now, so build this before `global_variables_initializer`. Each update
        is atomic. Raises TypeError for what is not a floating-point variable or tensor.
        """
        values = trainable_variables() if var_list is None else shards_of(list(var_list))
        for value in values:
            if not is_tensor(value) or not value.dtype.is_floating:
                raise TypeError(f"only floating-point values can be averaged; got {value!r}")
        for value in values:
            if value not in self._state:
                self._state[value] = self._create(value)
        with name_scope(self._name, values=values) as scope:
            return group([self._update(value) for value in dict.fromkeys(values)], name=scope)

    def _create(self, value: Any) -> list[Variable]:
        graph = value.graph
        with graph.as_default(), init_scope():
            name = get_variable_scope()._full_name(f"{value.op.name}/{self._name}")
            make = functools.partial(Variable, trainable=False)
            if value.op._op.is_variable:
                with (
                    graph.name_scope(None),
                    graph.colocate_with(value, ignore_existing=True),
                    graph.container(value.op.get_attr("container")),
                ):
                    fixed, sharding = value.shape.is_fully_defined(), sharding_of(value)
                    average = make(value, name=name, validate_shape=fixed, sharding=sharding)
                if isinstance(value, Variable):
                    average._shard_like(value)
                    graph.add_to_collection(GraphKeys.MOVING_AVERAGE_VARIABLES, value)
                return [average]
            if not value.shape.is_fully_defined():
                raise ValueError(
                    f"{value.name!r} needs a known shape to be averaged; use set_shape"
                )
            start, fine = functools.partial(zeros, value.shape), fine_dtype(value.dtype)
            with graph.name_scope(None):
                state = [make(lambda: start(value.dtype), name=name)]
                if self._zero_debias:
                    with graph.colocate_with(state[0], ignore_existing=True):
                        state.append(make(lambda: start(fine), name=f"{name}/biased"))
                        state.append(make(0, dtype=fine, name=f"{name}/local_step"))
            return state

    def _update(self, value: Any) -> Operation:
        state = self._state[value]
        with value.graph.colocate_with(state[0], ignore_existing=True):
            wide = wide_dtype(value.dtype)  # In float16, a decay of 0.9999 would be 1.
            decay = cast(convert_to_tensor(self._decay, dtype_hint=wide), wide)
            if self._num_updates is not None:
                count = cast(self._num_updates, wide)
                decay = minimum(decay, (1 + count) / (10 + count))
            op = ApplyMovingAverage() if len(state) == 1 else ApplyDebiasedAverage()
            inputs: list[Tensor] = [convert_to_tensor(x) for x in (*state, decay, value)]
            return add_node(op, inputs)

    def average(self, var: Any) -> Variable | None:
        """The variable that holds the average of `var`, or None before `apply` has made it."""
        return self._state[var][0] if var in self._state else None

    def average_name(self, var: Any) -> str:
        """The name of that variable, also before it is made."""
        average = self.average(var)
        if average is not None:
            return average.op.name
        return get_variable_scope()._full_name(f"{var.op.name}/{self._name}")

    def variables_to_restore(
        self, moving_avg_variables: Iterable[Variable] | None = None
    ) -> dict[str, Any]:
        """A map for `Saver` that restores variables from their averages, and the rest as they were.

        By default those are the trainable variables, and any that were averaged. The shards of a
        partitioned variable are listed together, under the name of the whole.
        """
        if moving_avg_variables is None:
            moving_avg_variables = trainable_variables() + moving_average_variables()
        chosen = dict.fromkeys(shards_of(list(moving_avg_variables)))
        names = {self.average_name(variable): variable for variable in chosen}
        for variable in global_variables():
            if variable not in chosen:
                names.setdefault(variable.op.name, variable)
        result: dict[str, Any] = {}
        for name, variable in names.items():
            if (box := variable._save_slice_info) is None:
                result[name] = variable
            else:
                whole = name.replace(variable.op.name, box.full_name)
                result.setdefault(whole, []).append(variable)
        return result


def moving_average_variables(scope: str | None = None) -> list[Variable]:
    """The variables that an `ExponentialMovingAverage` keeps an average of."""
    return get_collection(GraphKeys.MOVING_AVERAGE_VARIABLES, scope)
