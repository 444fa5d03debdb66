"""Putting an Array on the workers, asking where it lies, feeding it and fetching it."""

import dis
import sys
from typing import Any

import numpy as np
from numpy.typing import NDArray

from graphspan._wording import size
from graphspan.graph import hooks
from graphspan.graph.user_code import warn
from graphspan.numpy.core.array import Array
from graphspan.numpy.core.memory_order import axes_by_stride
from graphspan.numpy.core.operands import cast_value, host_array, in_order, placed, upload
from graphspan.numpy.deferred.options import TransferWarning, options, warn_of_fetch
from graphspan.numpy.deferred.recording import default_session, evaluate, fetch, untraced
from graphspan.numpy.deferred.runtime import runtime_of
from graphspan.numpy.deferred.traces import context, using
from graphspan.numpy.deferred.values import on_client
from graphspan.session.session import Session
from graphspan.sharding.mesh import Mesh, Sharding

# NumPy converts an Array at these instructions, though the user has not asked it to.
_SUBSCRIPTS = {"STORE_SUBSCR", "STORE_SLICE", "BINARY_SUBSCR", "BINARY_OP"}


class Device:
    """The Array API's `device` of an Array: all the workers of its session."""

    def __init__(self, session: Session) -> None:
        self._session = session

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Device) and other._session is self._session

    def __hash__(self) -> int:
        return id(self._session)

    def __repr__(self) -> str:
        return f"Device({self._session.sess_str or 'this process'})"


def device_of(array: Array) -> Device:
    """`Array.device`."""
    return Device(array._session or default_session())


def destination(device: Any) -> tuple[Session, Sharding | None]:
    """What a `device=` argument asks for: None, an Array's `device`, or a `Sharding`."""
    if isinstance(device, Device):
        return device._session, None
    if device is None or isinstance(device, Sharding) or device == "cpu":
        return default_session(), device if isinstance(device, Sharding) else None
    raise ValueError(f"device must be an Array's device or a Sharding; got {device!r}")


def put(session: Session, given: Any, sharding: Sharding | None) -> Array:
    """`Session.put`."""
    if hooks.arrays["is_sparse"](given):
        return hooks.arrays["put_sparse"](session, given, sharding)  # type: ignore[no-any-return]
    if isinstance(given, Array) and given._session is session:
        result = given.copy("K")
        if sharding is not None:
            result._buffer.value = placed(result._read(), sharding)
        return result if context.trace is not None else result.block_until_ready()
    array = host_array(given)
    if array.ndim or sharding is not None:
        value = upload(array, session, sharding)
    else:
        value = on_client(array.copy(), session)
    result = in_order(Array._of(value), axes_by_stride(array.strides))
    result._is_scalar = False
    return result


def to_device(array: Array, device: Any) -> Array:
    """`Array.to_device`."""
    if isinstance(device, Sharding):
        return put(array._session or default_session(), array, device)
    session = destination(device)[0]
    return array if device is None or array._session is session else put(session, array, None)


def sharding_of(array: Array) -> Sharding:
    """`Array.sharding`. What is on no mesh is on a mesh of one device."""
    value = evaluate(untraced(array._read(), "the sharding"))
    layout = None if value.is_on_client else value.data.place.layout()
    if layout is not None:
        return layout.sharding()  # type: ignore[no-any-return]
    devices = runtime_of(array._session or default_session()).mesh.devices
    return Mesh(
        {"rows": 1}, (devices if value.is_on_client else value.data.place.devices)[:1]
    ).split()


def feed(array: Array, dtype: np.dtype[Any]) -> Any:
    """What `Session.run` is to be fed: a stored Array that is no view, or else a NumPy array."""
    if array.dtype.kind == "c" and dtype.kind != "c":
        raise ValueError(f"it holds {array.dtype} values")
    value = evaluate(untraced(cast_value(array, dtype), "session.run"))
    with using(None):
        return fetch(value) if value.is_on_client else Array._of(value)


def to_numpy(array: Array, dtype: Any, copy: bool | None) -> NDArray[Any]:
    """`Array.__array__`."""
    if copy is False:
        raise ValueError("an Array is on the workers, so it cannot be had without a copy")
    caller = sys._getframe(2)
    # SciPy leaves a product to the other operand only if NumPy can make nothing of that.
    is_product = caller.f_code.co_name == "_matmul_dispatch"
    if is_product and hooks.arrays["is_sparse_product"](
        np.matmul, caller.f_locals.get("self"), array
    ):
        return np.empty((), object)
    if caller.f_code is np.lib.stride_tricks.as_strided.__code__:
        raise TypeError(
            "as_strided needs the memory of an Array, which is on the workers; use "
            "sliding_window_view, or for a copy, pass np.asarray(array) and its strides"
        )
    is_subscript = dis.opname[caller.f_code.co_code[caller.f_lasti]] in _SUBSCRIPTS
    if array.nbytes >= options.warn_bytes:
        module = caller.f_globals.get("__name__", "").partition(".")[0]
        if is_subscript:
            warn_of_fetch(array.nbytes, "assigning an Array to, or using it to index,")
        elif module in ("numpy", "scipy"):
            text = f"{module} does not take an Array here, so it fetches {size(array.nbytes)}"
            warn(text, TransferWarning)
    fetched = array._export("" if is_subscript else "converting to a NumPy array")
    return fetched if dtype is None else fetched.astype(dtype, copy=False)


hooks.arrays.update(
    put=put,
    feed=feed,
    device=device_of,
    to_device=to_device,
    sharding=sharding_of,
    to_numpy=to_numpy,
)
