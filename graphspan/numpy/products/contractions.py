"""`einsum`, as a series of products of two operands, each of which is split as suits it."""

import functools
import operator
import string
from collections.abc import Sequence
from typing import Any

import numpy as np

from graphspan.numpy.core.array import Array
from graphspan.numpy.core.dispatch import implements
from graphspan.numpy.core.operands import UnsupportedError, apply, as_array, cast
from graphspan.numpy.deferred.values import Dims
from graphspan.numpy.products.matrices import factors, into
from graphspan.ops.linalg.blas import BLAS_DTYPES
from graphspan.ops.linalg.einsum import Einsum, labels_of, spelled_out

__all__ = ["einsum", "einsum_path"]

# In the order of the integers that stand for them in a sublist.
LETTERS = string.ascii_uppercase + string.ascii_lowercase
# NumPy's default, the size of the largest operand, would leave many operands in one product.
_ANY_SIZE = 1 << 62


def contract(arrays: Sequence[Array], terms: Sequence[str], result: str) -> Array:
    """One sum of products, of arrays of one dtype."""
    if arrays[0].dtype.kind == "b":
        return cast(contract([cast(array, np.float32) for array in arrays], terms, result), bool)
    is_alike = len(terms) == 2 and terms[0] == terms[1] and arrays[0].dtype.char in BLAS_DTYPES
    if is_alike and 0 < len(result) < len(terms[0]) and result[-1] == terms[0][-1]:
        # BLAS would take a dot product down each column, with a cache miss for each element.
        return contract([arrays[0] * arrays[1]], terms[:1], result)
    return apply(Einsum(f"{','.join(terms)}->{result}"), *arrays)


def _stand_in(shape: Dims, dtype: Any = float) -> Any:
    return np.broadcast_to(np.zeros((), dtype), shape)


def _equation(operands: Sequence[Any]) -> tuple[str, Sequence[Any]]:
    """The subscripts as text, and the arrays."""
    if len(operands) < 2:
        raise ValueError("einsum needs subscripts and at least one operand")
    if isinstance(operands[0], str | bytes):
        text = operands[0]
        return text if isinstance(text, str) else text.decode(), operands[1:]

    def letter(item: Any) -> str:
        if item is not ... and not 0 <= operator.index(item) < len(LETTERS):
            raise ValueError(f"subscript is not within the valid range [0, {len(LETTERS)})")
        return "..." if item is ... else LETTERS[item]

    text = ",".join("".join(map(letter, sublist)) for sublist in operands[1::2])
    if len(operands) % 2:
        return f"{text}->{''.join(map(letter, operands[-1]))}", operands[:-1:2]
    return text, operands[::2]


@functools.lru_cache(256)
def _terms(equation: str, shapes: tuple[Dims, ...]) -> tuple[str, ...]:
    """A letter for each axis of each operand, and then of the result."""
    np.einsum(equation, *[_stand_in((1,) * len(shape)) for shape in shapes])
    labels = labels_of(spelled_out(equation, len(shapes)), tuple(map(len, shapes)))
    spare = [letter for letter in LETTERS if letter not in equation]
    if any(isinstance(own, int) and -own > len(spare) for own in labels[-1]):
        raise UnsupportedError("the operands have too many axes")
    return tuple("".join(spare[x] if isinstance(x, int) else x for x in own) for own in labels)


@functools.lru_cache(256)
def _order(terms: tuple[str, ...], shapes: tuple[Dims, ...], search: str) -> list[Any]:
    equation = f"{','.join(terms[:-1])}->{terms[-1]}"
    return np.einsum_path(equation, *map(_stand_in, shapes), optimize=(search, _ANY_SIZE))[0][1:]


def _diagonal(x: Array, term: str) -> tuple[Array, str]:
    """The view in which no letter repeats."""
    for letter in dict.fromkeys(term):
        while (first := term.index(letter)) != (last := term.rindex(letter)):
            if x.shape[first] != x.shape[last]:
                raise ValueError(f"the axes {letter!r} of an operand {x.shape} differ in length")
            is_writeable, x = x._is_writeable, x.diagonal(0, first, last)
            x._is_writeable = is_writeable
            term = term[:first] + term[first + 1 : last] + term[last + 1 :] + letter
    return x, term


@implements(np.einsum)
def einsum(
    *operands: Any,
    out: Any = None,
    optimize: Any = False,
    dtype: Any = None,
    casting: Any = "safe",
) -> Any:
    """As `numpy.einsum`. Operands are multiplied in a good order, even without `optimize`."""
    equation, given = _equation(operands)
    arrays = [as_array(operand) for operand in given]
    *terms, result = _terms(equation, tuple(array.shape for array in arrays))
    if dtype is not None or casting != "safe":
        common = np.result_type(*[x.dtype for x in arrays]) if dtype is None else np.dtype(dtype)
        if not all(np.can_cast(array.dtype, common, casting) for array in arrays):
            raise TypeError(f"cannot cast the operands to {common} by the rule {casting!r}")
        # NumPy ignores the dtype where it can return a view.
        if len(arrays) > 1 or out is not None or set(terms[0]) != set(result):
            arrays = [as_array(array, common) for array in arrays]
    arrays = factors(*arrays)
    if getattr(out, "dtype", arrays[0].dtype) != arrays[0].dtype:
        raise UnsupportedError("the dtype of out= would decide that of the sums")
    pending = list(map(_diagonal, arrays, terms))
    if len(pending) == 1 and len(pending[0][1]) == len(result):
        [(x, term)] = pending
        return into(out, x._transposed([*map(term.index, result)]) if result else x[()])
    steps: Sequence[Any] = [range(len(pending))]
    if isinstance(optimize, list | tuple) and optimize and optimize[0] == "einsum_path":
        steps = optimize[1:]
    elif len(pending) > 2:
        search = "optimal" if optimize == "optimal" or len(pending) < 5 else "greedy"
        shapes = tuple(x.shape for x, _ in pending)
        steps = _order((*[term for _, term in pending], result), shapes, search)
    for step in steps:
        taken, own = zip(*[pending[at] for at in sorted(step)], strict=True)
        pending = [item for at, item in enumerate(pending) if at not in step]
        needed = result + "".join(term for _, term in pending)
        kept = "".join(x for x in dict.fromkeys("".join(own)) if x in needed) if pending else result
        pending.append((contract(taken, own, kept), kept))
    if len(pending) > 1:
        raise ValueError(f"the path {optimize} leaves {len(pending)} operands")
    return into(out, pending[0][0])


@implements(np.einsum_path)
def einsum_path(*operands: Any, optimize: Any = "greedy", einsum_call: bool = False) -> Any:
    """As `numpy.einsum_path`, which needs only the shapes."""
    given = [_stand_in(x.shape, x.dtype) if isinstance(x, Array) else x for x in operands]
    options: dict[str, Any] = {"optimize": optimize, "einsum_call": einsum_call}
    return np.einsum_path(*given, **options)
