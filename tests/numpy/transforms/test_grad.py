"""`grad` agrees with finite differences of the same NumPy source."""

import numpy as np
import pytest
import scipy.special
from support.arrays import assert_same, normal, shardings

import graphspan as gs
import graphspan.numpy as gnp
from graphspan.ops.numpy import ufuncs


def differences(function, x):
    steps = np.eye(x.size).reshape(-1, *x.shape) * 1e-6
    return np.reshape([(function(x + h) - function(x - h)) / 2e-6 for h in steps], x.shape)


def updates(x):
    y = x * x
    y[1:] += y[:-1] * x[1:]
    y[[0, 0, 2], [1, 1, 0]] = x[3] * 3
    y.T[0] *= 2
    np.add.at(y, [1, 1], x[0])
    y[y > 9] = 0
    return np.sin(y).sum()


def by_the_data(x):
    y = x.copy()
    y[x > 0] *= x[x > 0]
    return y.max() * y.sum() if x.sum() > 0 else (y[np.argmax(x[:, 0])] ** 2).sum()


def loop(x):
    def body(i, y):
        return i + 1, np.tanh(y + y[i] * x)

    if isinstance(x, np.ndarray):
        return body(*body(*body(0, x)))[1].sum()
    return gs.while_loop(lambda i, y: i < 3, body, (0, x))[1].sum()


FUNCTIONS = {
    "updates": updates,
    "by-the-data": by_the_data,
    "other-branch": lambda x: by_the_data(-x),
    "loop": loop,
    "views": lambda x: (x.T.reshape(-1)[::-2] ** 3).mean() + x[None, 1, ::2].prod(),
    "picks": lambda x: (x[[3, 3, -1]] * x[:3, [0]]).sum() + np.cumsum(x, 0)[2, 1] ** 2,
    "complex": lambda x: abs(np.exp(1j * x) * x + 2).sum() + (x * (1 + 2j)).imag.sum(),
    "unused": lambda x: np.float64(2) + (x > 0).sum(),
}


@pytest.mark.parametrize("name", FUNCTIONS)
@pytest.mark.parametrize("jitted", [False, True])
def test_the_gradient_is_that_of_the_numpy_source(session, name, jitted):
    function, x = FUNCTIONS[name], normal(5, 3) / 3
    both = gs.value_and_grad(function)
    if jitted and name in ("by-the-data", "other-branch"):
        function, both = (
            (lambda x: (x[x > 0] ** 2).sum()),
            gs.value_and_grad(lambda x: (x[x > 0] ** 2).sum()),
        )
    for sharding in shardings(2):
        value, slope = (gs.jit(both) if jitted else both)(session.put(x, sharding))
        assert_same([value, slope], [function(x), differences(function, x)], 1e-6)


@pytest.mark.parametrize("name", sorted(set(ufuncs._SLOPES) - {"spacing"}))
def test_the_slope_of_each_ufunc(name):
    ufunc = getattr(scipy.special if name == "i0" or not hasattr(np, name) else np, name)
    x = np.array([[0.31, 0.83, 0.47], [0.72, 0.24, 0.59]])

    def function(x):
        return (ufunc(*[x[0], x[1]][: ufunc.nin]) * np.arange(1, 4)).sum()

    assert_same(gs.grad(function)(x), differences(function, x), 1e-6)


def test_arguments_nest_and_several_can_be_chosen():
    def loss(params, x, scale):
        return (params["w"] * x + params["b"][0]).sum() * scale, {"x": x * 2}

    params, x = {"w": gnp.ones(3), "b": [2.0]}, gnp.arange(3.0)
    (by_params, by_scale), aux = gs.grad(loss, (0, 2), has_aux=True)(params, x, 2.0)
    expected = {"w": np.arange(3.0) * 2, "b": [np.float64(6)]}
    assert_same([by_params, by_scale, aux], [expected, np.float64(9), {"x": np.arange(3.0) * 2}])


def test_it_composes_with_itself_and_with_jit():
    x = normal(4)
    first = gs.grad(gs.jit(lambda x: np.sin(x).sum()))
    second = gs.jit(gs.grad(lambda x: (first(x) ** 2).sum()))
    assert_same(second(gnp.asarray(x)), -np.sin(2 * x))


def test_a_captured_copy_of_the_argument_is_a_constant():
    x = gnp.arange(3.0)
    assert_same(gs.grad(lambda y: (y * x).sum())(x), np.arange(3.0))


def test_the_gradient_lies_as_its_argument_does(session):
    for sharding in shardings(2):
        x = session.put(normal(6, 6), sharding)
        assert gs.grad(lambda x: np.tanh(x).sum())(x).sharding == sharding


@pytest.mark.parametrize(
    ("error", "text", "function", "argument"),
    [
        (TypeError, "real scalar", lambda x: x, np.ones(2)),
        (TypeError, "floating-point", lambda x: x.sum() * 1.0, np.ones(2, int)),
        (LookupError, "no gradient is defined for jv", lambda x: scipy.special.jv(1, x), 1.0),
    ],
)
def test_what_has_no_gradient_is_refused_at_the_call(error, text, function, argument):
    with pytest.raises(error, match=text):
        gs.grad(function)(argument)
