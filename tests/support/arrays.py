"""Comparing what a function does to Arrays with what it does to NumPy's."""

import warnings

import numpy as np

import graphspan as gs
from graphspan.graph import nest
from graphspan.session.steps.observer import MAX_TIMELINES

DEVICES = 4


def mesh_of(**axes):
    count = int(np.prod([*axes.values()]))
    return gs.Mesh(axes, [f"/device:CPU:{index}" for index in range(count)])


def shardings(rank):
    """By rows, by the last axis, and by two axes."""
    found = [mesh_of(rows=3).split(*["rows"][:rank])]
    if rank > 1:
        found.append(mesh_of(rows=3).split(*[None] * (rank - 1), "rows"))
        found.append(mesh_of(a=2, b=2).split("a", "b"))
    return found


def normal(*shape, dtype=np.float64, seed=0):
    rng = np.random.default_rng([seed, *shape])
    values = rng.normal(size=shape) * 4
    if np.dtype(dtype).kind == "c":
        values = values + 1j * rng.normal(size=shape)
    return np.asarray(values > 0 if np.dtype(dtype).kind == "b" else values).astype(dtype)


def assert_same(actual, expected, rtol=None):
    """The same structure, shapes, dtypes and values, with an Array for each of NumPy's arrays."""
    assert nest.same_structure(actual, expected)
    for own, wanted in zip(nest.flatten(actual), nest.flatten(expected), strict=True):
        if isinstance(wanted, np.ndarray) and wanted.ndim:
            assert isinstance(own, gs.Array)
        if not isinstance(wanted, np.ndarray | np.generic):
            assert own == wanted
        elif wanted.dtype.kind in "fc":
            tolerance = rtol or float(np.finfo(wanted.dtype).eps) ** 0.7
            scale = np.abs(wanted[np.isfinite(wanted)]).max(initial=0)
            np.testing.assert_allclose(
                np.asarray(own), wanted, tolerance, tolerance * scale, strict=True
            )
        else:
            np.testing.assert_array_equal(np.asarray(own), wanted, strict=True)


def check(function, *arrays, rtol=None, layouts=3):
    """It must give NumPy's results and leave NumPy's arguments, under each of a few shardings."""
    copies = [array.copy("K") for array in arrays]
    with np.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):
        expected = function(*copies)
    session = gs.get_default_session()
    choices = [shardings(array.ndim) for array in arrays]
    for layout in range(min(max(map(len, choices), default=1), layouts)):
        pairs = zip(arrays, choices, strict=True)
        given = [session.put(array, own[layout % len(own)]) for array, own in pairs]
        assert_same(function(*given), expected, rtol)
        assert_same(given, copies, rtol)


def transfers_of(function, *arrays):
    """The size of each message, to the client too, while it runs on arrays split by rows."""
    options = gs.GraphOptions(timeline_step=1)
    config = gs.ConfigProto(device_count={"CPU": DEVICES, "GPU": 0}, graph_options=options)
    with gs.Session(config=config) as session:
        given = [session.put(array, mesh_of(rows=DEVICES).split("rows")) for array in arrays]
        puts = session.timelines
        for result in nest.flatten([function(*given), given]):
            if isinstance(result, gs.Array):
                result.block_until_ready()
        steps = [timeline for timeline in session.timelines if timeline not in puts]
        assert 0 < len(steps) < MAX_TIMELINES
        return [transfer.wire_bytes for step in steps for transfer in step.transfers]
