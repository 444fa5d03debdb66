"""A transform loses nothing that the plain function would do."""

import math
import random
import sys

import numpy as np
import pytest
from support.arrays import assert_same, check, normal

import graphspan as gs
import graphspan.numpy as gnp
from graphspan.numpy.deferred import traces


def test_the_caller_sees_what_is_put_into_a_dict_or_a_list():
    @gs.jit
    def step(state, log):
        state["u"] = state["u"] * 2
        state["t"] += 0.5
        log.append(state["u"].sum())

    state, log = {"u": gnp.ones(3), "t": 0.0}, []
    step(state, log)
    step(state, log)
    assert_same([state, log], [{"u": np.full(3, 4.0), "t": 1.0}, [6.0, 12.0]])


def test_an_update_in_place_within_a_dict_is_still_traced():
    calls, state = [], {"u": gnp.ones(3)}

    @gs.jit
    def step(state):
        calls.append(0)
        state["u"] += 1

    for _ in range(3):
        step(state)
    assert_same(state["u"], np.full(3, 4.0))
    assert len(calls) == 1


def test_the_caller_sees_a_new_shape():
    x = gnp.arange(4)
    gs.jit(lambda x: setattr(x, "shape", (2, 2)))(x)
    assert_same(x, np.arange(4).reshape(2, 2))


def test_numpy_arguments_may_overlap():
    def update(x, y):
        x += 1
        y *= x

    given, expected = normal(5), normal(5)
    gs.jit(update)(given[1:], given[:-1])
    update(expected[1:], expected[:-1])
    assert np.array_equal(given, expected)


@pytest.mark.parametrize(
    "function", [lambda x, i: [x[i]], lambda x, i: [(y := x * 2)[i : i + 2], y]]
)
def test_a_view_at_a_traced_index_writes_through(function):
    def program(x):
        results = (function if type(x) is np.ndarray else gs.jit(function))(x, 1)
        results[0][...] = 0
        return results

    check(program, normal(4, 3), layouts=1)


def test_ravel_copies_a_strided_argument():
    def clear(x):
        x.ravel()[:] = 0

    check(lambda x: (clear if type(x) is np.ndarray else gs.jit(clear))(x[::2]), normal(6))


@pytest.mark.parametrize("kind", [np.random.default_rng, np.random.RandomState, random.Random])
@pytest.mark.parametrize("is_captured", [False, True])
def test_a_generator_on_the_client_draws_anew_at_each_call(kind, is_captured):
    rng, twin = kind(0), kind(0)
    if is_captured:
        add = gs.jit(lambda x, _: x + rng.random())
    else:
        add = gs.jit(lambda x, rng: x + rng.random())
    results = [add(gnp.zeros(2), None if is_captured else rng) for _ in range(3)]
    assert_same(results, [np.full(2, twin.random()) for _ in range(3)])


def test_numpys_global_generator_draws_anew_at_each_call():
    add, twin = gs.jit(lambda x: x + np.random.normal(size=2)), np.random.RandomState(1)
    np.random.seed(1)
    assert_same([add(gnp.zeros(2)) for _ in range(3)], [twin.normal(size=2) for _ in range(3)])


def into_numpy(x):
    t = np.zeros(3)
    t[1:] += x[:-1]
    return t.sum() + x.sum()


@pytest.mark.parametrize(
    "function",
    [
        into_numpy,
        lambda x: x.sum() * math.sqrt(x[0]),
        lambda x: np.array([x[0], x[1]]).sum() * x[2],
        lambda x: x.sum() * x.max().item(),
        lambda x: gs.grad(lambda y: y * sum((x * 2).tolist()))(1.0),
    ],
)
def test_grad_refuses_to_lose_a_part_of_the_gradient(function):
    with pytest.raises(TypeError, match="gradient would be lost"):
        gs.grad(function)(gnp.ones(3))


def test_grad_may_fetch_what_has_no_gradient():
    data, texts = gnp.arange(3.0), []

    def function(x):
        texts.append(f"{x.sum():.1f}")
        return x.sum() * float((data * 2).max()) * float((x > 0).sum())

    assert_same(gs.grad(function)(gnp.ones(3)), np.full(3, 12.0))
    assert texts == ["3.0"]


def aliased_by_the_body(x):
    def body(i, u, last, total):
        u += 1
        return i + 1, u, u[::-1], total + last.sum()

    return body, (0, x, x * 0, x.sum())


def aliased_with_a_capture(x):
    def body(i, last, total):
        x[...] += 1
        return i + 1, x, total + last.sum()

    return body, (0, x * 0, x.sum())


def reshaped_by_copy(x):
    def body(i, u):
        u.reshape(-1)[0] = 7
        u[1] += 1
        return i + 1, u

    return body, (0, x.T)


def begins_read_only(x):
    return lambda i, u: (i + 1, u + 1), (0, np.broadcast_to(x, x.shape))


def handed_on(x):
    return lambda i, u: (i + 1, u), (0, x)


@pytest.mark.parametrize(
    "make",
    [aliased_by_the_body, aliased_with_a_capture, reshaped_by_copy, begins_read_only, handed_on],
)
def test_a_loop_shares_memory_as_pythons_does(make):
    def program(x):
        body, variables = make(x)
        if type(x) is np.ndarray:
            variables = body(*body(*body(*variables)))
        else:
            variables = gs.while_loop(lambda i, *_: i < 3, body, variables)
        variables[1][-1] = 5
        return variables[1:]

    check(program, normal(4, 3), layouts=1)


def test_a_loop_updates_a_numpy_variable():
    def body(i, u):
        u += i
        return i + 1, u

    u = np.zeros(2)
    gs.while_loop(lambda i, u: i < 4, body, (gnp.asarray(0), u))
    assert u.tolist() == [6, 6]


@pytest.mark.parametrize("transform", [lambda f: f, gs.jit], ids=["plain", "jit"])
def test_cond_gives_copies(transform):
    def function(x):
        y = gs.cond(x[0] > 0, lambda: x, lambda: -x)
        y[0] = 9
        return y

    x = gnp.ones(2)
    assert_same([transform(function)(x), x], [np.array([9.0, 1]), np.ones(2)])


@pytest.mark.parametrize(
    "transformed",
    [
        lambda x: gs.jit(lambda x: x + 1)(x),
        gs.grad(lambda x: x.sum()),
        lambda x: gs.while_loop(lambda x: x[0] < 3, lambda x: x + 1, [x]),
    ],
)
def test_ctrl_c_at_the_end_of_a_trace_leaves_the_thread_outside_it(transformed):
    def press(frame, event, arg):
        if event == "call" and frame.f_code is traces.using.__exit__.__code__:
            raise KeyboardInterrupt

    x = gnp.ones(2)
    with pytest.raises(KeyboardInterrupt):
        sys.setprofile(press)
        try:
            transformed(x)
        finally:
            sys.setprofile(None)
    assert_same(x + 1, np.full(2, 2.0))
