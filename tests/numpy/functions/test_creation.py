import numpy as np
import pytest
from support.array_cases import cases, check_case, check_refusal
from support.arrays import assert_same, mesh_of, normal, transfers_of

import graphspan as gs
import graphspan.numpy as gnp


@cases("""
np.zeros((3, 2)) | np.ones(5, bool) | np.zeros(()) | np.ones((2, 3), "c8", "F") | np.zeros((0, 2))
np.full((2, 3), -0.0) | np.full(4, 2.7, int) | np.full((3, 7), v) | np.full((), 3) | np.full(3, s)
np.full(7, v[None]) | np.zeros(i[0]) | np.ones((i[0], 3)) | np.ndarray((2, 3), "f4").shape
np.zeros_like(m.T) | np.ones_like(m, int) | np.full_like(n, 2.5) | np.full_like(m, m[0] + 1)
np.zeros_like(m.T, shape=(2, 3)) | np.ones_like(m.T, shape=3) | np.zeros_like(m, order="F")
np.zeros_like(s) | np.ones_like([[1, 2]]) | np.zeros_like(numpy.ones((2, 3)).T) | np.zeros_like(3)
np.asarray(m) | np.asarray(m, "f4") | np.asarray(m.T, order="C") | np.asarray(m, copy=True)
np.array(m.T) | np.array(v, ndmin=3, copy=None) | np.array([v, w]) | np.array([[v[0], 1], [2, 3]])
np.asarray(v[0]) | np.asarray(3) | np.array([[1, 2], [3, 4]], order="F") | np.asanyarray(v[::2])
np.ascontiguousarray(m.T) | np.ascontiguousarray(m) | np.ascontiguousarray(s) | np.copy(m.T)
np.asfortranarray(m) | np.from_dlpack(m) | np.astype(m, "i4") | np.astype(m, float, copy=False)
np.arange(9) | np.arange(3, 50, 7, "u1") | np.arange(9, -4, -2) | np.arange(0) | np.arange(5, 1)
np.arange(0.1, 90, 0.37) | np.arange(0.1, 90, 0.37, "f4") | np.arange(0.1, 9, 0.37, "f2")
np.arange(0.5, 9, 1.7, int) | np.arange(1, 2) | np.arange(stop=4.0) | np.arange(3, dtype=complex)
np.arange(s, 9, s) | np.arange(i[2]) | np.arange(numpy.float32(4)) | np.arange(250, 270, 3, "u1")
np.linspace(0.1, 7, 33) | np.linspace(0, 1, 7, False, True) | np.linspace(2, 3, 1)
np.linspace(2, 3, 0) | np.linspace(-9, 9, 8, dtype=int) | np.linspace(v, 3, 5, axis=1)
np.linspace(w[0], 9, 11) | np.linspace(1j, 4, 6) | np.linspace(0, 5e-324, 4)
np.linspace([0, 1], [0, 2.3], 7) | np.linspace(s, s) | np.eye(4) | np.eye(3, 5, 1, int)
np.eye(4, 3, -2, order="F") | np.identity(3, bool) | np.eye(0) | np.tri(4, 5, -1) | np.tril(m)
np.triu(m, 1) | np.triu(t, -1) | np.tril(v) | np.triu(b, i[4]) | np.diag(v) | np.diag(w, 2)
np.diag(v, -1) | np.diag(m, 1) | np.diagflat(n[:2]) | np.diag(odd) | np.meshgrid(v, i)
np.meshgrid(v, w[:2], [1, 2], indexing="ij") | np.meshgrid(v, w, sparse=True) | np.meshgrid()
np.meshgrid(m) | np.indices((2, 3)) | np.indices((4, 2), float, True) | np.indices(())
np.fromfunction(lambda p, q: p * 10 + q, (3, 4)) | np.fromfunction(lambda p: p, (5,), dtype="i4")
np.mgrid[0:3, 1:8:2] | np.mgrid[-1:1:7j] | np.mgrid[:4] | np.ogrid[0.1:2:0.3, 0:1:4j]
np.r_[v, 0, 1:4] | np.r_[w, 2.0] | np.r_[0:1:5j] | np.r_[m, n] | np.c_[v, w] | np.c_[m, m[:, 0]]
np.result_type(n, 1.0, "f4") | np.can_cast(n, "f4") | np.common_type(n, z) | np.iscomplexobj(z)
np.shape([v, w]) | np.ndim(t) | np.size(t, 1) | np.isrealobj(m) | np.isscalar(v[0]) | np.isscalar(s)
isinstance(m, np.ndarray) | isinstance(v[0], np.ndarray) | isinstance(numpy.ones(2), np.ndarray)
""")
def test_it_makes_what_numpy_makes(text):
    check_case(text)


@cases("""
np.logspace(0, 3, 5) | np.logspace(v, 2, 4, False, 2, axis=1) | np.logspace(0, 1, 3, base=abs(v))
np.geomspace(1, 1000, 4) | np.geomspace(-w[0], -3 * w[0], 5, dtype="f4") | np.geomspace(1j, 8j, 4)
""")
def test_powers_are_close_to_numpys(text):
    check_case(text, to_the_bit=False)


@cases("""
np.zeros(-1) | np.zeros(2.0) | np.zeros(3, order="K") | np.full(2, 300, "i1") | np.full(3, v)
np.asarray(m, "f4", copy=False) | np.asarray([1], copy=False) | np.array([v, m]) | np.arange()
np.arange(0, 1, 0) | np.arange(numpy.inf) | np.arange(5, dtype=bool) | np.linspace(0, 1, -1)
np.linspace(0, 1, 2.0) | np.geomspace(0, 1) | np.eye(-1) | np.diag(t) | np.meshgrid(v, indexing="z")
""")
def test_it_refuses_what_numpy_refuses(text):
    check_refusal(text)


def test_asarray_gives_the_array_itself():
    a = gnp.ones(3)
    assert gnp.asarray(a) is a
    assert gnp.asarray(a, float, device=a.device, copy=False) is a


def test_what_an_array_cannot_hold_is_left_to_numpy():
    assert type(gnp.array(["a", "b"])) is type(gnp.zeros(2, object)) is np.ndarray


def test_like_and_device_choose_the_session(session):
    with gs.Session() as other:
        a = other.put(np.ones(3))
        with session.as_default():
            made = [np.zeros(2, like=a), np.arange(4, like=a), gnp.eye(2, device=a.device)]
            assert {x.device for x in made} == {a.device} != {gnp.zeros(2).device}


@pytest.mark.parametrize("make", [gnp.zeros_like, gnp.ones_like, lambda a: gnp.full_like(a, 3)])
def test_an_array_like_another_is_split_as_that_is(session, make):
    columns = mesh_of(rows=3).split(None, "rows")
    assert make(session.put(normal(40, 6), columns)).sharding == columns


@cases("""
np.zeros((300, 300), **on) | np.full((300, 300), 2, "i4", **on) | np.eye(300, **on)
np.linspace(0, 1, 90_000, **on) | np.arange(0.5, 90_000, **on) | np.arange(90_000, **on)
""")
def test_each_device_makes_only_its_part(text):
    def make():
        shape = eval(text, {"np": np, "on": {}}).shape
        sharding = mesh_of(rows=3).split(*[None] * (len(shape) - 1), "rows")
        assert eval(text, {"np": gnp, "on": {"device": sharding}}).sharding == sharding

    assert max(transfers_of(make), default=0) <= 300 * 8


def test_a_long_range_has_numpys_bits():
    for function, args in [("arange", (0.3, 4e4, 0.1)), ("linspace", (0.3, 7.7, 400_001))]:
        own, wanted = (getattr(module, function)(*args) * 1 for module in (gnp, np))
        np.testing.assert_array_equal(np.asarray(own), wanted, strict=True)


def test_the_namespace_describes_itself():
    info = gnp.__array_namespace_info__()
    assert info.default_device() == gnp.ones(1).device
    assert_same(info.default_dtypes(device=info.default_device())["real floating"], np.dtype(float))
    assert gnp.finfo(gnp.ones(1, "f4")).bits == gnp.iinfo(gnp.ones(1, "i4")).bits == 32
