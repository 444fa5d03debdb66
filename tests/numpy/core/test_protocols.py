"""What Python, and NumPy's functions that do not dispatch, make of an Array."""

import math
import pickle
import threading

import numpy as np
import pytest
from support.arrays import assert_same, check, normal

import graphspan.numpy as gnp
from graphspan.numpy.core import array as array_module

USES = [
    "[7] * k[2], k[2] * (1, 2), 'ab' * k[3], [1] * k[2:3]",
    "a != 'x', a[0, 0] == 'x'",
    "a.flat == a[0, 1], a.T.flat > 0, a.T.flat.copy()",
    "(lambda flat: (next(flat), next(flat), flat.index, sum(flat)))(a.T.flat)",
    "bytes(k), math.trunc(a[0, 0]), a[0, 0].is_integer(), k[1].is_integer()",
    "type(pickle.loads(pickle.dumps(k[1]))), pickle.loads(pickle.dumps(k)).tolist()",
    "a.setflags(write=False), a.flags.writeable, a.flags.aligned, a[::2].flags.forc",
    "np.add(k, 1, out=k, where=[1, 0, 1, 0])",
]


@pytest.mark.parametrize("use", USES)
def test_it_is_as_for_an_ndarray(use):
    check(
        eval(f"lambda a, k: ({use})", {"np": np, "math": math, "pickle": pickle}),
        normal(4, 3),
        np.arange(4),
        layouts=1,
    )


def test_tofile_writes_the_elements_in_order(tmp_path):
    gnp.asarray(x := normal(4, 3)).T.tofile(tmp_path / "x")
    assert np.array_equal(np.fromfile(tmp_path / "x"), x.T.ravel())


@pytest.mark.filterwarnings("ignore:you are shuffling")
@pytest.mark.parametrize(
    ("text", "use"),
    [
        ("cannot shuffle", lambda a: np.random.default_rng(0).shuffle(a)),
        ("cannot shuffle", lambda a: np.random.RandomState(0).shuffle(a)),
        ("sliding_window_view", lambda a: np.lib.stride_tricks.as_strided(a.T, (2,), (8,))),
        ("byte order", lambda a: a.astype(a.dtype.newbyteorder())),
        ("byte order", lambda a: a.view(a.dtype.newbyteorder())),
    ],
)
def test_what_would_give_another_answer_is_refused(text, use):
    a = gnp.asarray(x := normal(6, 3))
    with pytest.raises(TypeError, match=text):
        use(a)
    assert_same(a, x)


def test_rows_may_be_copied_beside_a_shuffle():
    def program(a):
        order = [0, 1, 2]
        np.random.default_rng(0).shuffle(order)
        a[order[0]] = a[order[1]]

    check(program, normal(3, 2), layouts=1)


@pytest.mark.parametrize("key", [slice(1, 2), [1], np.arange(4) == 1])
def test_threads_that_write_to_other_elements_lose_nothing(monkeypatch, key):
    a, written_through = gnp.zeros(5), array_module.written_through
    other = threading.Thread(target=a.__setitem__, args=(3, 7))

    def overtaken(*args):
        if other.ident is None:
            other.start()
            other.join()
        return written_through(*args)

    monkeypatch.setattr(array_module, "written_through", overtaken)
    a[:4][key] = 5
    assert_same(a, np.array([0.0, 5, 0, 7, 0]))


@pytest.mark.parametrize(
    "again", [lambda v: v.reshape(3, 4)[:].ravel(), lambda v: v.reshape(3, 4).ravel()[:, None]]
)
def test_reshaping_back_and_forth_does_not_lengthen_a_view(again):
    view = a = gnp.arange(12)
    for _ in range(20):
        view = again(view)
    view[1] = 0
    assert len(view._view) <= 2 and a.tolist() == [0, 0, *range(2, 12)]


def test_a_reshape_of_a_reversed_reshape_keeps_its_order():
    check(lambda a: a.reshape(-1)[::-1].reshape(2, 6), normal(4, 3), layouts=1)
