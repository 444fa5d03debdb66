"""Structures that cannot be walked are refused, and the session stays usable."""

import functools

import pytest

import graphspan as gs


@pytest.mark.parametrize("wrap", [lambda x, _: [x], lambda x, _: {"inner": x}])
def test_fetches_that_nest_without_bound_are_a_bad_fetch(fresh_graph, wrap):
    one, circular = gs.constant(1), []
    circular.append(wrap(circular, None))
    with gs.Session() as session:
        for fetches in (circular, functools.reduce(wrap, range(5000), one)):
            with pytest.raises(ValueError, match="contains itself, or nests deeper"):
                session.run(fetches)
        deep = functools.reduce(wrap, range(200), one)
        assert gs.nest.flatten(session.run(deep)) == [1]
