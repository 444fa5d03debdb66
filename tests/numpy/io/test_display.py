import html
import re

import numpy as np
import pytest
from support.arrays import mesh_of, normal, shardings, transfers_of

import graphspan as gs

OPTIONS = [{}, {"threshold": 5, "edgeitems": 1, "precision": 2}, {"linewidth": 30, "sign": "+"}]


@pytest.mark.parametrize("options", OPTIONS)
@pytest.mark.parametrize(
    ("shape", "dtype"),
    [
        ((), "f4"),
        ((0,), "i8"),
        ((0, 3), "f8"),
        ((4, 3), "?"),
        ((2000,), "i2"),
        ((50, 40), "c16"),
        ((7, 6, 30), "f8"),
    ],
)
def test_text_is_numpys(session, shape, dtype, options):
    host = normal(*shape, dtype=dtype)
    with np.printoptions(**options):
        assert str(session.put(host, shardings(host.ndim)[-1])) == str(host)
        whole = session.put(host, mesh_of(rows=1).split())
        assert repr(whole) == repr(host).replace("array", "Array")


def test_hidden_elements_do_not_decide_the_format(session):
    host = np.arange(2000.0)
    host[[3, -4]] = 1e30
    assert str(session.put(host)) == str(host)


def test_repr_gives_the_sharding(session):
    array = session.put(np.arange(2000).reshape(2, -1), mesh_of(rows=2).split(None, "rows"))
    assert repr(array).endswith(f"shape=(2, 1000),\n      sharding={array.sharding})")
    assert f"sharding={array.T.sharding}" in repr(array.T)


def test_a_huge_view_is_not_made(session):
    array = session.put(np.arange(8.0), mesh_of(rows=2).split("rows"))
    view = np.broadcast_to(array, (10**7, 8))
    assert str(view) == str(np.broadcast_to(np.arange(8.0), view.shape))
    assert f"base_sharding={array.sharding}" in repr(view)


def test_only_the_corners_move_in_one_step():
    def show(array):
        session = gs.get_default_session()
        before = len(session.timelines)
        assert "sharding" in repr(array.T + 1)
        assert len(session.timelines) == before + 1

    assert sum(transfers_of(show, normal(400, 300))) < 4000


def test_numpys_functions_take_arrays(session):
    host = normal(40, 30)
    array = session.put(host)
    options = {"precision": 1, "separator": ";", "edgeitems": 5}
    assert np.array2string(array, **options) == np.array2string(host, **options)
    assert np.array2string(array, threshold=2000) == np.array2string(host, threshold=2000)
    assert np.array_str(array, 40, 2) == np.array_str(host, 40, 2)
    assert np.array_repr(array) == repr(array)


def test_a_traced_array_prints_its_state_and_is_still_traced(session):
    seen = []

    @gs.jit
    def double(x):
        seen.extend([x, repr(x), str(x[1:])])
        return 2 * x

    for _ in range(2):
        double(session.put(np.ones(3)))
    escaped, *texts = seen
    assert texts == [f"Array(<traced>, shape=({n},), dtype=float64)" for n in (3, 2)]
    assert repr(escaped) == texts[0]


def test_under_grad_the_values_print(session):
    seen = []
    gs.grad(lambda x: seen.append(str(x * 2)) or x[0])(session.put(np.ones(2)))
    assert seen == ["[2. 2.]"]


def test_a_failed_array_prints_its_error(session):
    failed = session.put(np.ones(3))[session.put(np.array([7]))]
    assert repr(failed).startswith("Array(<failed with InvalidArgumentError")
    assert str(failed).endswith("shape=(1,), dtype=float64)")


def test_an_array_prints_after_its_session_has_closed():
    with gs.Session() as other:
        array = other.put(np.ones((2, 3), np.float32))
    assert repr(array) == str(array) == "Array(<session closed>, shape=(2, 3), dtype=float32)"


def test_the_picture_lists_each_block(session):
    array = session.put(np.arange(35.0).reshape(7, 5), mesh_of(a=2, b=2).split("a", "b"))
    page = html.unescape(array._repr_html_())
    cells = re.findall(r"<code>(.*?)</code>.*?>(\(.*?\))<.*?>(\d+ B)<", page)
    assert cells == [
        ("[0:4, 0:3]", "(4, 3)", "96 B"),
        ("[0:4, 3:5]", "(4, 2)", "64 B"),
        ("[4:7, 0:3]", "(3, 3)", "72 B"),
        ("[4:7, 3:5]", "(3, 2)", "48 B"),
    ]
    assert page.count('class="part"') == 4
    assert str(array) in page


def test_what_has_no_shards_has_no_picture(session):
    array = session.put(np.ones(3))
    assert array[0]._repr_html_() is None
    assert array[session.put(np.array([7]))]._repr_html_() is None
