"""Tables of NumPy expressions, each of which must do to Arrays just what it does to NumPy's."""

import warnings

import numpy as np
import pytest
from support.arrays import assert_same, check, normal

import graphspan as gs
import graphspan.numpy as gnp
from graphspan.graph import nest

SAMPLES = {
    "v": normal(7),
    "w": normal(7, seed=1).astype(np.float32),
    "m": normal(5, 4),
    "t": normal(3, 4, 3),
    "z": normal(5, 4, dtype=np.complex128),
    "n": normal(5, 4, dtype=np.int16),
    "b": normal(5, 4, dtype=bool),
    "i": np.array([2, 0, 3, 3, 1, 0, 2]),
    "e": np.zeros((0, 3)),
    "s": np.array(2.5),
    "odd": np.array([np.nan, -np.inf, np.inf, -0.0, 0.5, 1.5, -2.675, 1e300]),
}


def cases(table):
    """Run a test with each `text` of the table, which has one on a line, or several between `|`."""
    texts = [text.strip() for line in table.splitlines() for text in line.split(" | ")]
    return pytest.mark.parametrize("text", [text for text in texts if text])


def _compiled(text):
    """A function of the samples that the text names. In the text, `np` goes with those."""
    code = compile(text, text, "eval")
    names = [name for name in SAMPLES if name in code.co_names]

    def function(module, *arrays):
        return eval(code, {"np": module, "numpy": np, **dict(zip(names, arrays, strict=True))})

    return function, [SAMPLES[name] for name in names]


def _traits(result, arguments):
    """What decides whether a later write is seen elsewhere."""
    return [
        (
            [np.shares_memory(x, argument) for argument in arguments],
            x.flags.writeable or gnp.isscalar(x),
            gnp.isscalar(x),
            x.size < 2 or (x.flags.c_contiguous, x.flags.f_contiguous),
        )
        for x in nest.flatten(result)
        if isinstance(x, gs.Array | np.ndarray | np.generic)
    ]


def check_case(text, to_the_bit=True):
    """The values, the writes to the samples, and which results are views of those."""
    function, samples = _compiled(text)
    results = []

    def run(*arrays):
        module = gnp if results else np
        results.append(function(module, *arrays))
        return results[-1], repr(_traits(results[-1], arrays))

    check(run, *samples)
    if to_the_bit:
        for own, wanted in zip(*map(nest.flatten, (results[1], results[0])), strict=True):
            np.testing.assert_array_equal(np.asarray(own), wanted)


def check_refusal(text):
    """It raises what NumPy raises, and changes nothing."""
    function, samples = _compiled(text)
    with pytest.raises(Exception) as expected, warnings.catch_warnings(action="ignore"):
        function(np, *[sample.copy() for sample in samples])
    given = [gs.get_default_session().put(sample) for sample in samples]
    public = next(kind for kind in expected.type.__mro__ if "._" not in kind.__module__)
    with pytest.raises(public):
        np.asarray(function(gnp, *given))
    assert_same(given, samples)
