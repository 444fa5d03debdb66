"""String ops, and the ops that fail a step on purpose."""

import re

import numpy as np
import pytest
from support.op_checks import check, check_rejected, evaluate, fed, ints, texts

import graphspan as gs

WORDS = texts([b"graph", b"", "é\0".encode()])


@pytest.mark.parametrize(
    ("build", "expected"),
    [
        (lambda x: "<" + x + x[0], texts([b"<graphgraph", b"<graph", "<é\0graph".encode()])),
        (lambda x: gs.strings.length(x[0] + x[2]), np.int32(8)),
        (lambda x: gs.equal(x, ""), np.array([False, True, False])),
        (lambda x: gs.not_equal(x[0], "graph"), np.False_),
        (lambda x: gs.where_v2(gs.equal(x, ""), "-", x)[:2], texts([b"graph", b"-"])),
        (lambda x: gs.where(True, x[0], x[1]), texts(b"graph")),
        (gs.count_nonzero, np.int64(2)),
        (lambda x: gs.string_join([x[:2], "s", x[:2]], "/"), texts([b"graph/s/graph", b"/s/"])),
        (lambda x: gs.strings.join([x[0], "span"]), texts(b"graphspan")),
        (lambda x: gs.string_join([x[:0], "s"]), texts([])),
        (gs.strings.length, ints([5, 0, 3])),
        (lambda x: gs.strings.length(x, unit="UTF8_CHAR"), ints([5, 0, 2])),
    ],
)
def test_strings_are_joined_compared_and_measured(build, expected):
    check(build, expected, WORDS)


@pytest.mark.parametrize(
    ("x", "options", "expected"),
    [
        (ints(-7), {}, b"-7"),
        (ints([12, -3]), {"width": 4, "fill": "0"}, [b"0012", b"-003"]),
        (np.float32([1.5, np.nan, -np.inf]), {}, [b"1.500000", b"nan", b"-inf"]),
        (np.float64([[0.126]]), {"precision": 2, "width": 5}, [[b" 0.13"]]),
        (np.float32([12]), {"scientific": True, "precision": 1}, [b"1.2e+01"]),
        (np.float32([12, 3e10]), {"shortest": True}, [b"12", b"3e+10"]),
        (np.array([True, False]), {}, [b"true", b"false"]),
        (texts([b"a"]), {"width": 2}, [b" a"]),
    ],
)
def test_as_string_formats_like_printf(x, options, expected):
    check(lambda x: gs.as_string(x, **options), texts(expected), x)


def test_string_to_number_parses_decimals():
    text = texts([b" 1.5 ", b"-2e3", b".5", b"7", b"NaN", b"1e50"])
    check(gs.string_to_number, np.float32([1.5, -2000, 0.5, 7, np.nan, np.inf]), text)
    check(
        lambda x: gs.strings.to_number(x, gs.int64), np.int64(2**60 + 1), texts(b"%d" % (2**60 + 1))
    )


@pytest.mark.parametrize(
    ("text", "dtype"),
    [(b"", "float32"), (b"1_0", "float32"), (b"1.5", "int32"), (b"9999999999", "int32")],
)
def test_string_to_number_names_what_it_cannot_read(text, dtype):
    match = f"cannot read {text!r} as {dtype}"
    check_rejected(lambda x: gs.string_to_number(x, dtype), texts([text]), match=match, early=False)


def test_wrong_string_arguments_are_rejected():
    check_rejected(lambda *xs: gs.string_join(xs), WORDS, WORDS[:1], match="incompatible")
    with gs.Graph().as_default():
        for options in [{"fill": "x"}, {"scientific": True, "shortest": True}]:
            with pytest.raises(ValueError, match=next(iter(options))):
                gs.as_string(1.0, **options)
        with pytest.raises(ValueError, match="floating-point"):
            gs.as_string(1, precision=2)
        with pytest.raises(ValueError, match="unit"):
            gs.strings.length("a", unit="WORD")
        with pytest.raises(TypeError, match="strings"):
            gs.strings.length(1)


@pytest.mark.parametrize(
    ("summarize", "shown"), [(None, "[0 1 2...]"), (1, "[0...]"), (-1, "[0 1 2 3]")]
)
def test_a_failed_assert_shows_its_data(summarize, shown):
    def build(holds):
        return gs.Assert(holds, ["too big", gs.reshape(gs.range(4), [2, 2]), 1.5], summarize)

    assert evaluate(build, np.array(True)) is None
    match = re.escape(f"assertion failed: [too big] {shown} [1.5]")
    check_rejected(build, np.array(False), match=match, early=False)


def test_assert_needs_one_bool_and_a_list():
    flags = np.array([True, True])
    check_rejected(lambda x: gs.Assert(x, []), flags, match="rank 0", early=False)
    with fed([np.array(True), ints(1)]) as ((flag, number), _):
        assert isinstance(gs.Assert(flag, [number]), gs.Operation)
        with pytest.raises(TypeError, match="bool"):
            gs.Assert(number, [])
        with pytest.raises(TypeError, match="list"):
            gs.Assert(flag, "message")


@pytest.mark.parametrize(
    ("assertion", "passing"),
    [
        (lambda x, **kw: gs.assert_equal(x, 0, **kw), [0]),
        (lambda x, **kw: gs.assert_none_equal(x, 0, **kw), [-1, 1]),
        (lambda x, **kw: gs.assert_less(x, 0, **kw), [-1]),
        (lambda x, **kw: gs.assert_less_equal(x, 0, **kw), [-1, 0]),
        (lambda x, **kw: gs.assert_greater(x, 0, **kw), [1]),
        (lambda x, **kw: gs.assert_greater_equal(x, 0, **kw), [0, 1]),
        (gs.assert_negative, [-1]),
        (gs.assert_non_positive, [-1, 0]),
        (gs.assert_positive, [1]),
        (gs.assert_non_negative, [0, 1]),
    ],
)
def test_comparing_assertions_fail_if_any_element_does(assertion, passing):
    evaluate(assertion, ints(passing))
    evaluate(assertion, ints([]))
    for bad in {-1, 0, 1} - set(passing):
        match = rf"my note.*did not hold.*\[{passing[0]} {bad}\]"
        x = ints([passing[0], bad])
        check_rejected(lambda x: assertion(x, message="my note"), x, match=match, early=False)


@pytest.mark.parametrize(
    ("bad", "found"), [([np.nan], "NaN"), ([-np.inf], "Inf"), ([np.nan, np.inf], "Inf and NaN")]
)
def test_check_numerics_says_what_it_found(bad, found):
    def build(x):
        return gs.check_numerics(x, "my note")

    check(build, np.float32([3e38, 3e38]), np.float32([3e38, 3e38]))
    match = f"my note : Tensor had {found} values"
    check_rejected(build, np.float32([1, *bad]), match=match, early=False)


def test_check_numerics_checks_the_gradient_too():
    def build(x):
        return gs.gradients(gs.sqrt(gs.check_numerics(x, "my note")), x)

    check_rejected(build, np.float32([0]), match="gradient: my note", early=False)
