"""A traced Python number gives Python's result, or an error."""

import numpy as np
import pytest
from support.arrays import assert_same

import graphspan as gs
import graphspan.numpy as gnp

EXPRESSIONS = [
    "(n > 1) + (n > 2)",
    "(n > 1) * h - True",
    "-(n > 1)",
    "(n > 1) & (h < 0)",
    "n * True",
    "n**-2",
    "n**2 + 2**n - n * n",
    "(-1) ** (n * 33)",
    "-n // 2 + -n % 2 + 7 // n + 7 % -n",
    "divmod(n, 2)[0] + divmod(h, 2)[1]",
    "n / 2 + h // 1 + abs(-n)",
    "(n << 2) + (1 << n) + (40 >> n)",
    "n < 2**70",
    "n * 1j",
    "round(h / 3, 2)",
]


@pytest.mark.parametrize("expression", EXPRESSIONS)
def test_arithmetic_has_pythons_value_and_type(expression):
    function = eval(f"lambda x, n, h: ({expression}, x * ({expression}))")
    x = np.arange(3, dtype=np.float32)
    number, product = gs.jit(function)(gnp.asarray(x), 3, 2.5)
    expected = function(x, 3, 2.5)
    assert number.item() == expected[0] and type(number.item()) is type(expected[0])
    assert_same(product, expected[1])


@pytest.mark.parametrize(
    ("function", "error"),
    [
        (lambda n: n**50, OverflowError),
        (lambda n: n * 6364136223846793005 % 7, OverflowError),
        (lambda n: 1 << n * 30, OverflowError),
        (lambda n: 2**-n, OverflowError),
        (lambda n: 7 // (n - 3), ZeroDivisionError),
        (lambda n: [0] * n, TypeError),
    ],
)
def test_what_int64_would_get_wrong_is_an_error(function, error):
    with pytest.raises(error):
        gs.jit(function)(3).item()


def test_integers_do_not_wrap_in_a_loop():
    def fibonacci(count):
        start = gnp.asarray(0), 0, 1
        return gs.while_loop(lambda i, a, b: i < count, lambda i, a, b: (i + 1, b, a + b), start)[1]

    assert int(fibonacci(90)) == 2880067194370816120
    with pytest.raises(OverflowError, match="no 64-bit integer"):
        int(fibonacci(100))


@pytest.mark.parametrize("n", [2**63, 2**70, -(2**64)])
def test_a_huge_integer_is_part_of_the_signature(n):
    assert_same(
        gs.jit(lambda x, n: x * (n % 1000) / n)(gnp.ones(2), n), np.ones(2) * (n % 1000) / n
    )


@pytest.mark.parametrize("dtype", [np.uint8, np.uint64])
@pytest.mark.parametrize("n", [-1, 1, 300])
def test_an_integer_is_compared_with_a_dtype_that_cannot_hold_it(dtype, n):
    x = np.arange(3, dtype=dtype)
    assert_same(gs.jit(lambda x, n: (x < n, n == x))(gnp.asarray(x), n), (x < n, n == x))
