"""RNN, GRU and LSTM: one product for all the inputs, and then a loop over time."""

import functools
import itertools
from collections.abc import Callable, Iterator
from typing import Any

from graphspan.graph.tensor import Tensor
from graphspan.graph.types import dtypes
from graphspan.graph.types.tensor_shape import TensorShape
from graphspan.onnx.converters.elementwise import ACTIVATIONS
from graphspan.onnx.converters.indexing import reversed_in_time
from graphspan.onnx.converting import Call, converts
from graphspan.onnx.values import as_tensor, dim, moved, of_rank
from graphspan.ops.array import joining, shapes
from graphspan.ops.array.casting import cast
from graphspan.ops.array.creation import zeros
from graphspan.ops.control.control_flow import while_loop
from graphspan.ops.indexing.rows import append_rows
from graphspan.ops.linalg.matmul import matmul
from graphspan.ops.math.elementwise import arithmetic
from graphspan.ops.math.elementwise.selection import where_v2
from graphspan.ops.math.elementwise.transcendental import tanh
from graphspan.ops.nn import activations

_Activation = Callable[[Tensor], Tensor]
# Given one step's projected input and the states, it returns the new states, the output first.
_Cell = Callable[..., list[Tensor]]

# By lower-case name: the function, and the defaults of the parameters that it takes.
_FUNCTIONS: dict[str, tuple[Any, ...]] = {
    "affine": (lambda x, alpha, beta: x * alpha + beta, 1.0, 0.0),
    "elu": (ACTIVATIONS["Elu"], 1.0),
    "hardsigmoid": (ACTIVATIONS["HardSigmoid"], 0.2, 0.5),
    "leakyrelu": (ACTIVATIONS["LeakyRelu"], 0.01),
    "relu": (activations.relu,),
    "scaledtanh": (lambda x, alpha, beta: tanh(x * beta) * alpha, 1.0, 1.0),
    "sigmoid": (activations.sigmoid,),
    "softplus": (activations.softplus,),
    "softsign": (activations.softsign,),
    "tanh": (tanh,),
    "thresholdedrelu": (ACTIVATIONS["ThresholdedRelu"], 1.0),
}
_DEFAULTS = {"RNN": ["Tanh"], "GRU": ["Sigmoid", "Tanh"], "LSTM": ["Sigmoid", "Tanh", "Tanh"]}


def _activations(call: Call) -> Iterator[_Activation]:
    given = iter(call.get("activation_alpha", ())), iter(call.get("activation_beta", ()))
    for name in call.get("activations") or _DEFAULTS[call.op_type] * 2:
        if name.lower() not in _FUNCTIONS:
            raise ValueError(f"{name!r} is not an activation; use one of {', '.join(_FUNCTIONS)}")
        function, *defaults = _FUNCTIONS[name.lower()]
        parameters = list(map(next, given, defaults))
        yield lambda x, f=function, p=parameters: f(x, *p)  # type: ignore[misc]


def _clipped(limit: float | None, activate: _Activation, x: Tensor) -> Tensor:
    return activate(x if limit is None else arithmetic.clip_by_value(x, -limit, limit))


def _plain_cell(call: Call, weights: Tensor, f: _Activation) -> _Cell:
    return lambda x, h: [f(x + matmul(h, weights, transpose_b=True))]


def _gru_cell(call: Call, weights: Tensor, bias: Any, f: _Activation, g: _Activation) -> _Cell:
    size = dim(weights, 1)
    for_gates, for_candidate = weights[: 2 * size], weights[2 * size :]

    def cell(x: Tensor, h: Tensor) -> list[Tensor]:
        gates = f(x[:, : 2 * size] + matmul(h, for_gates, transpose_b=True))
        update, reset = joining.split(gates, 2, 1)
        if call.get("linear_before_reset"):
            recalled = reset * (matmul(h, for_candidate, transpose_b=True) + bias)
        else:
            recalled = matmul(reset * h, for_candidate, transpose_b=True) + bias
        return [(1 - update) * g(x[:, 2 * size :] + recalled) + update * h]

    return cell


def _lstm_cell(call: Call, weights: Tensor, peepholes: Any, *functions: _Activation) -> _Cell:
    f, g, squash = functions
    peep = None if peepholes is None else joining.split(peepholes, 3)

    def cell(x: Tensor, h: Tensor, c: Tensor) -> list[Tensor]:
        into, out, forget, new = joining.split(x + matmul(h, weights, transpose_b=True), 4, 1)
        into = f(into + peep[0] * c if peep else into)
        forget = 1 - into if call["input_forget"] else f(forget + peep[2] * c if peep else forget)
        c = forget * c + into * g(new)
        return [f(out + peep[1] * c if peep else out) * squash(c), c]

    return cell


@converts("RNN", "GRU", "LSTM")
def _recurrent(call: Call, x: Tensor, w: Tensor, r: Tensor, *optional: Any) -> list[Tensor]:
    biases, lengths, first_h, first_c, peepholes = [*optional, *[None] * 5][:5]
    x, w, r = (of_rank(t, 3) for t in (x, w, r))
    biases, peepholes = (t if t is None else of_rank(t, 2) for t in (biases, peepholes))
    first_h, first_c = (t if t is None else of_rank(t, 3) for t in (first_h, first_c))
    lengths = None if lengths is None else of_rank(lengths, 1)
    direction = call.choice("direction", "forward", "reverse", "bidirectional")
    backwards = {"forward": [False], "reverse": [True]}.get(direction, [False, True])
    batch_first, available = bool(call.get("layout")), _activations(call)
    x = moved(x, 0, 1) if batch_first else x
    size, results = dim(r, 2), []
    for at, backward in enumerate(backwards):
        functions = list(itertools.islice(available, len(_DEFAULTS[call.op_type])))
        if len(functions) < len(_DEFAULTS[call.op_type]):
            raise ValueError("it names too few activations")
        f = [functools.partial(_clipped, call.get("clip"), function) for function in functions]
        bias = zeros([2 * dim(r, 1)], x.dtype) if biases is None else biases[at]
        for_input, for_state = joining.split(bias, 2)
        if call.op_type == "GRU":
            # The candidate's bias for the state is added inside the reset gate.
            cell = _gru_cell(call, r[at], for_state[2 * size :], *f)
            for_state = joining.concat([for_state[: 2 * size], zeros([size], x.dtype)], 0)
        elif call.op_type == "LSTM":
            peep = None if peepholes is None else peepholes[at]
            cell = _lstm_cell(call, r[at], peep, *f[:2], functions[2])
        else:
            cell = _plain_cell(call, r[at], *f)
        states = [
            zeros([dim(x, 1), size], x.dtype) if h is None else h[:, at] if batch_first else h[at]
            for h in [first_h, first_c][: 1 + (call.op_type == "LSTM")]
        ]
        steps = reversed_in_time(x, lengths) if backward else x
        projected = matmul(steps, w[at], transpose_b=True) + (for_input + for_state)
        y, *states = _unroll(cell, projected, states, lengths, size)
        results.append([reversed_in_time(y, lengths) if backward else y, *states])
    by_direction, *last_states = zip(*results, strict=True)
    outputs = joining.stack(by_direction, 1)
    return [
        moved(outputs, 2, 0) if batch_first else outputs,
        *(joining.stack(state, int(batch_first)) for state in last_states),
    ]


def _unroll(
    cell: _Cell, x: Tensor, states: list[Tensor], lengths: Tensor | None, size: Any
) -> list[Tensor]:
    """The output of each step, and the last states.

    Past its length, a sequence outputs zeros. An empty one has zeros as its last states too.
    """
    count = dim(x, 0)
    ends = None if lengths is None else cast(lengths, dtypes.int64)[:, None]

    def step(time: Tensor, outputs: Tensor, *old: Tensor) -> list[Tensor]:
        new = cell(x[time], *old)
        output = new[0]
        if ends is not None:
            running = time < ends
            output = where_v2(running, output, 0)
            new = [where_v2(running, *pair) for pair in zip(new, old, strict=True)]
        return [time + 1, append_rows(outputs, output[None]), *new]

    first = [as_tensor(0), zeros([0, dim(x, 1), size], x.dtype), *states]
    loose = [TensorShape([None] * n) for n in [0, 3, *[2] * len(states)]]
    _, outputs, *states = while_loop(lambda time, *_: time < count, step, first, loose)
    each = [dim(x, 1), size]
    if ends is not None:
        states = [where_v2(ends > 0, h, 0) for h in states]
    return [shapes.reshape(outputs, [count, *each]), *(shapes.reshape(h, each) for h in states)]
