"""Running a cell over a batch of sequences: in a loop, or unrolled."""

from collections.abc import Sequence
from typing import Any

from graphspan.graph import nest
from graphspan.graph.tensor import Tensor
from graphspan.graph.types.spec import merge_shapes
from graphspan.ops.array import shapes
from graphspan.ops.array.creation import zeros_like
from graphspan.ops.array.joining import concat, stack, unstack
from graphspan.ops.array.rearranging import reverse
from graphspan.ops.base.core import convert_to_tensor, is_tensor
from graphspan.ops.control.control_flow import while_loop
from graphspan.ops.control.tensor_array import TensorArray
from graphspan.ops.indexing.gathering import gather
from graphspan.ops.math.elementwise.arithmetic import maximum, minimum
from graphspan.ops.math.elementwise.selection import where
from graphspan.ops.math.reductions import reduce_max
from graphspan.ops.variables.variable_scope import variable_scope
from graphspan.rnn.base import check_cell, dims_of
from graphspan.rnn.sequences import checked_lengths, moved_first, reverse_sequence


def _tensors(values: Any) -> Any:
    return nest.map_structure(
        lambda x: x if isinstance(x, TensorArray) else convert_to_tensor(x), values
    )


def _length(x: Tensor, axis: int) -> Any:
    known = x.spec.shape and x.spec.shape[axis]
    return known if isinstance(known, int) else shapes.shape(x)[axis]


def _first_state(cell: Any, given: Any, batch_size: Any, dtype: Any) -> Any:
    if given is not None:
        return _tensors(given)
    if dtype is None:
        raise ValueError("without an initial_state, pass the dtype of the state, such as float32")
    return cell.zero_state(batch_size, dtype)


def _step(cell: Any, inputs: Any, state: Any, ended: Tensor | None) -> tuple[Any, Any]:
    """An example that has `ended` gives zeros, and keeps its state."""
    output, new = cell(inputs, state)
    if not nest.same_structure(state, new):
        raise ValueError(f"the cell was given the state {state}, and returned another kind: {new}")
    if ended is None:
        return output, new

    def unless_ended(old: Any, value: Any) -> Any:
        return where(ended, old, value) if is_tensor(value) and value.spec.rank != 0 else value

    output = nest.map_structure(lambda y: unless_ended(zeros_like(y), y), output)
    return output, nest.pack_as(new, map(unless_ended, nest.flatten(state), nest.flatten(new)))


def dynamic_rnn(
    cell: Any,
    inputs: Any,
    sequence_length: Any = None,
    initial_state: Any = None,
    dtype: Any = None,
    parallel_iterations: int | None = None,
    swap_memory: bool = False,
    time_major: bool = False,
    scope: Any = None,
) -> tuple[Any, Any]:
    """Run `cell` in a `while_loop` over `inputs`, and return its outputs and its last state.

    Inputs and outputs are `[batch, time, ...]`, or with `time_major` `[time, batch, ...]`, or nests
    of those. Past its `sequence_length`, an example's outputs are zeros and its state stays. The
    variables are in `scope`, by default "rnn".
    """
    check_cell(cell)
    axes = (0, 1) if time_major else (1, 0)
    with variable_scope(scope or "rnn", values=nest.flatten(inputs)):
        # `ensure_shape` reads a variable once, and makes the gradient dense once, after the loop.
        rows = [
            shapes.ensure_shape(moved_first(x, *axes), None) for x in nest.flatten(_tensors(inputs))
        ]
        leading = None
        for x in rows:
            leading = merge_shapes(leading, x.spec.shape and x.spec.shape[:2])
        steps, batch_size = _length(rows[0], 0), _length(rows[0], 1)
        state = _first_state(cell, initial_state, batch_size, dtype)
        lengths, limit = None, steps
        if sequence_length is not None:
            lengths = checked_lengths(sequence_length, batch_size, "sequence_length")
            limit = minimum(steps, maximum(reduce_max(lengths), 1))
        kinds = nest.flatten(dtype or _state_dtype(state))
        sizes = dims_of(cell.output_size)
        kinds = kinds * len(sizes) if len(kinds) == 1 else kinds
        arrays = [
            TensorArray(kind, steps, element_shape=[(leading or (None, None))[1], *size])
            for kind, size in zip(kinds, sizes, strict=True)
        ]

        def body(time: Tensor, arrays: list[TensorArray], flat: list[Any]) -> Any:
            now = nest.pack_as(inputs, [gather(x, time) for x in rows])
            ended = None if lengths is None else time >= lengths
            output, new = _step(cell, now, nest.pack_as(state, flat), ended)
            final[:] = [new]
            for old, value in zip(flat, nest.flatten(new), strict=True):
                if is_tensor(value):
                    value.set_shape(old.shape)
            written = zip(arrays, nest.flatten(output), strict=True)
            return time + 1, [array.write(time, y) for array, y in written], nest.flatten(new)

        # The state as the cell returns it: a plain tuple may come back as a named one.
        final: list[Any] = []
        _, arrays, flat = while_loop(
            lambda time, *_: time < limit,
            body,
            (0, arrays, nest.flatten(state)),
            parallel_iterations=parallel_iterations or 32,
            swap_memory=swap_memory,
        )
        outputs = [moved_first(array.stack(), *axes) for array in arrays]
        return nest.pack_as(cell.output_size, outputs), nest.pack_as(final[0], flat)


def _state_dtype(state: Any) -> Any:
    kinds = {leaf.dtype for leaf in nest.flatten(state)}
    if len(kinds) != 1:
        raise ValueError("the state does not have one dtype, so pass the dtype of the outputs")
    return kinds.pop()


def bidirectional_dynamic_rnn(
    cell_fw: Any,
    cell_bw: Any,
    inputs: Any,
    sequence_length: Any = None,
    initial_state_fw: Any = None,
    initial_state_bw: Any = None,
    dtype: Any = None,
    parallel_iterations: int | None = None,
    swap_memory: bool = False,
    time_major: bool = False,
    scope: Any = None,
) -> tuple[tuple[Any, Any], tuple[Any, Any]]:
    """`dynamic_rnn` forward and backward: the pair of outputs, and the pair of last states.

    The backward cell starts at the end of each example's `sequence_length`.
    """
    time_axis, options = int(not time_major), (dtype, parallel_iterations, swap_memory, time_major)

    def backward(x: Any) -> Tensor:
        if sequence_length is None:
            return reverse(x, [time_axis])
        return reverse_sequence(x, sequence_length, time_axis, 1 - time_axis)

    with variable_scope(scope or "bidirectional_rnn", values=nest.flatten(inputs)):
        fw, state_fw = dynamic_rnn(
            cell_fw, inputs, sequence_length, initial_state_fw, *options, "fw"
        )
        turned = nest.map_structure(backward, inputs)
        bw, state_bw = dynamic_rnn(
            cell_bw, turned, sequence_length, initial_state_bw, *options, "bw"
        )
        return (fw, nest.map_structure(backward, bw)), (state_fw, state_bw)


def static_rnn(
    cell: Any,
    inputs: Sequence[Any],
    initial_state: Any = None,
    dtype: Any = None,
    sequence_length: Any = None,
    scope: Any = None,
) -> tuple[list[Any], Any]:
    """`dynamic_rnn`, unrolled: inputs and outputs are lists with an item for each time step."""
    check_cell(cell)
    _check_steps(inputs)
    with variable_scope(scope or "rnn", values=nest.flatten(inputs)) as own:
        inputs = _tensors(inputs)
        batch_size = _length(nest.flatten(inputs)[0], 0)
        state, outputs = _first_state(cell, initial_state, batch_size, dtype), []
        if (lengths := sequence_length) is not None:
            lengths = checked_lengths(lengths, batch_size, "sequence_length")
        for time, now in enumerate(inputs):
            # Each step finds the scope as the first did, so that its unnamed layers are the same.
            with variable_scope(own, reuse=time > 0, auxiliary_name_scope=False):
                output, state = _step(
                    cell, now, state, None if lengths is None else lengths <= time
                )
            outputs.append(output)
        return outputs, state


def _check_steps(inputs: Any) -> None:
    if not isinstance(inputs, list | tuple):
        raise TypeError(
            f"inputs must be a list with a tensor for each time step; got {inputs!r}. "
            "Use unstack(inputs, axis=1), or dynamic_rnn"
        )
    if not inputs:
        raise ValueError("inputs must have at least one time step")


def static_bidirectional_rnn(
    cell_fw: Any,
    cell_bw: Any,
    inputs: Sequence[Any],
    initial_state_fw: Any = None,
    initial_state_bw: Any = None,
    dtype: Any = None,
    sequence_length: Any = None,
    scope: Any = None,
) -> tuple[list[Any], Any, Any]:
    """`static_rnn` forward and backward: their outputs joined along axis 1, and each last state."""
    _check_steps(inputs)

    def backward(steps: Sequence[Any]) -> list[Any]:
        if sequence_length is None:
            return list(reversed(steps))
        columns = [
            unstack(reverse_sequence(stack(list(own)), sequence_length, 0, 1), len(steps))
            for own in zip(*map(nest.flatten, steps), strict=True)
        ]
        return [nest.pack_as(steps[0], leaves) for leaves in zip(*columns, strict=True)]

    with variable_scope(scope or "bidirectional_rnn", values=nest.flatten(inputs)):
        options = dtype, sequence_length
        fw, state_fw = static_rnn(cell_fw, inputs, initial_state_fw, *options, "fw")
        bw, state_bw = static_rnn(cell_bw, backward(inputs), initial_state_bw, *options, "bw")
        pairs = zip(nest.flatten(fw), nest.flatten(backward(bw)), strict=True)
        return nest.pack_as(fw, [concat(list(pair), 1) for pair in pairs]), state_fw, state_bw
