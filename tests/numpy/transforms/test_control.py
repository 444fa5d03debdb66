"""`while_loop` and `cond` on Arrays do what Python's `while` and `if` do on NumPy's."""

import numpy as np
import pytest
from support.arrays import assert_same, check, normal

import graphspan as gs
import graphspan.numpy as gnp


class Python:
    @staticmethod
    def while_loop(test, body, variables, maximum_iterations=1000):
        for _ in range(maximum_iterations):
            variables = body(*variables) if test(*variables) else variables
        return variables

    @staticmethod
    def cond(test, yes, no):
        return yes() if test else no()


def halve(flow, x):
    def body(i, state):
        return i + 1, {"x": state["x"] / 2, "total": state["total"] + state["x"].sum()}

    start = 0, {"x": x, "total": 0}
    i, state = flow.while_loop(lambda i, state: abs(state["x"]).max() > 0.1, body, start)
    return x[0] * 0 + i, state


def in_place(flow, x):
    log = x[:, 0] * 0

    def body(i, u):
        u[1:-1] = (u[2:] + u[:-2]) / 2
        log[i] = u.sum()
        return i + 1, u

    return flow.while_loop(lambda i, u: log.sum() < 1e9, body, (0, x), maximum_iterations=4)[1], log


def swap(flow, x):
    def body(i, old, new):
        new[1:] = old[:-1] + 1
        return i + 1, new, old

    return flow.while_loop(lambda i, *_: i < 3, body, (0, x, x * 2))[1:]


def shrinking(flow, x):
    def body(y, n):
        return y - y[y > 0].mean(), n + 1

    return flow.while_loop(lambda y, n: y.max() > 1, body, (x, 0))[0]


def branches(flow, x):
    def clear():
        x[0] = 0
        return x.sum(), 1

    def body(i, total):
        found, weight = flow.cond(x[i, 0] > 0, clear, lambda: (x.max(), 0.5))
        return i + 1, total + found * weight

    return flow.while_loop(lambda i, total: i < 5, body, (0, x[0, 0] * 0))[1]


def outside_a_loop(flow, x):
    return [flow.cond(x.sum() * sign > 0, lambda: x + 1, lambda: x * 2) for sign in (1, -1)]


@pytest.mark.parametrize("program", [halve, in_place, swap, shrinking, branches, outside_a_loop])
@pytest.mark.parametrize("transform", [lambda f: f, gs.jit], ids=["plain", "jit"])
def test_it_gives_what_python_gives(program, transform):
    on_workers = transform(lambda x: program(gs, x))
    check(
        lambda x: program(Python, x) if isinstance(x, np.ndarray) else on_workers(x),
        normal(5, 4, dtype=np.float32),
    )


def test_the_body_is_traced_and_not_run_for_each_iteration():
    calls = []
    result = gs.while_loop(lambda x: x[0] < 500, lambda x: calls.append(0) or x + 1, [gnp.zeros(4)])
    assert_same(result, np.full(4, 500.0))
    assert len(calls) == 1


@pytest.mark.parametrize("body", [lambda x: x[1:], lambda x: x > 0])
def test_a_loop_variable_must_keep_its_shape_and_dtype(body):
    with pytest.raises(ValueError, match=r"must stay float64\[3\]"):
        gs.while_loop(lambda x: x[0] > 0, body, [gnp.ones(3)])


@pytest.mark.parametrize("other", [lambda x: x[1:], lambda x: (x, x)])
def test_branches_must_agree(other):
    with pytest.raises(ValueError, match="both branches must return"):
        gs.jit(lambda x: gs.cond(x[0] > 0, lambda: x, lambda: other(x)))(gnp.ones(3))
