"""Reading the arguments that several functions share."""

from collections.abc import Callable
from typing import Any

import numpy as np

from graphspan.numpy.core.array import Array
from graphspan.numpy.core.operands import as_array, placed
from graphspan.numpy.core.placing import destination
from graphspan.numpy.core.reshaping import as_shape
from graphspan.numpy.core.views import Ghost
from graphspan.numpy.deferred.traces import working_in
from graphspan.numpy.deferred.values import Dims

NOT_GIVEN: Any = np._NoValue  # type: ignore[attr-defined]


def known(value: Any) -> Any:
    """An argument that decides a shape, with the data of each Array in it fetched."""
    if isinstance(value, Array):
        data = value._fetch()
        return data.item() if value._python_type else data[()]
    return type(value)(map(known, value)) if type(value) in (list, tuple) else value


def shaped(shape: Any) -> Ghost:
    """An array without bytes, on which NumPy checks arguments and works out shapes."""
    return np.empty(shape, np.dtype([]))


def new_shape(shape: Any) -> Dims:
    """That of an array that is to be made."""
    return shaped(as_shape(known(shape))).shape


def not_scalar(array: Array) -> Array:
    """Itself; or in place of a scalar, an array of rank 0."""
    return array._viewed(array._view, ()) if array._is_scalar else array


def any_array(value: Any, dtype: Any = None) -> Array:
    """`as_array`, but never a scalar."""
    return not_scalar(as_array(value, dtype))


def made_on(device: Any, make: Callable[..., Array], *args: Any) -> Array:
    """The new Array `make(*args)`, where a `device=` argument asks for it."""
    if device is None:
        return not_scalar(make(*args))
    session, sharding = destination(device)
    with working_in(session):
        result = make(*args)
        if sharding is not None:
            result = Array._of(placed(result._read(), sharding), result._buffer.strides)
    return not_scalar(result if result._session is session else session.put(result))
