"""The device array, and running a NumPy function as if it were a kernel."""

import types

import numpy as np
from support.fake_cupy import card, memory
from support.fake_cupy.streams import Device, counts, current, current_stream


class ndarray:
    """`functions.add_methods` gives it the rest of its methods, and its operators."""

    __slots__ = ("__weakref__", "_host", "base", "data")
    __hash__ = None

    def __init__(self, host, parent=None):
        if host.dtype.kind not in "biufc" and host.dtype.name != "bfloat16":
            raise ValueError(f"Unsupported dtype {host.dtype}")
        self._host = host
        self.base = parent if parent is None or parent.base is None else parent.base
        mem = memory.allocate(host.nbytes) if parent is None else parent.data.mem
        self.data = memory.MemoryPointer(mem, array=host)

    shape = property(lambda self: self._host.shape)
    strides = property(lambda self: self._host.strides)
    dtype = property(lambda self: self._host.dtype)
    ndim = property(lambda self: self._host.ndim)
    size = property(lambda self: self._host.size)
    nbytes = property(lambda self: self._host.nbytes)
    itemsize = property(lambda self: self._host.itemsize)
    device = property(lambda self: Device(self.data.device_id))
    T = property(lambda self: ndarray(self._host.T, self))
    real = property(lambda self: launch(np.real, (self,)))
    imag = property(lambda self: launch(np.imag, (self,)))
    mT = property(lambda self: ndarray(self._host.mT, self))

    @property
    def flags(self):
        flags = self._host.flags
        return types.SimpleNamespace(
            c_contiguous=flags.c_contiguous,
            f_contiguous=flags.f_contiguous,
            owndata=self.base is None,
        )

    def __array__(self, *args, **kwargs):
        raise TypeError("Implicit conversion to a NumPy array is not allowed")

    def __array_function__(self, function, *unused):
        raise TypeError(f"numpy.{function.__name__} was given a device array; use xp")

    def __len__(self):
        return len(self._host)

    def __iter__(self):
        return (self[index] for index in range(len(self)))

    def get(self, stream=None, order="C", out=None, blocking=True):
        stream = stream or current_stream()
        if out is None:
            out = np.empty(self.shape, self.dtype, order)
        _check_alike(self, out)
        if not self._host.flags.c_contiguous:
            with stream:
                self = launch(np.copy, (self,), {"order": "C"})
        memory.copy_with_host(stream, self, out, upload=False)
        if blocking and memory._pinned_range(out) is not None:
            stream.synchronize()
        return out

    def set(self, arr, stream=None):
        _check_alike(self, arr)
        if not self._host.flags.c_contiguous:
            raise RuntimeError("Cannot set to non-contiguous array")
        memory.copy_with_host(stream or current_stream(), self, arr, upload=True)

    def item(self):
        return self.get().item()

    def tolist(self):
        return self.get().tolist()

    def __bool__(self):
        return bool(self.get())

    def __int__(self):
        return int(self.get())

    def __float__(self):
        return float(self.get())

    def __format__(self, spec):
        return format(self.get(), spec)

    def fill(self, value):
        if np.ndim(value._host if isinstance(value, ndarray) else value):
            raise ValueError("a non-scalar array cannot be used for fill")
        # CuPy clears the bytes for anything that equals 0, which loses the sign of -0.0.
        launch(np.ndarray.fill, (self, 0 if value == 0 else value), writes=[self])

    def __getitem__(self, key):
        return launch(lambda x, key: x[wrapped(x, key)], (self, key))

    def __setitem__(self, key, value):
        def assign(x, key, value):
            key = wrapped(x, key)
            if not any(isinstance(part, np.ndarray) for part in key):
                x[key] = value
                return
            # Among equal indices any one may win; here it is the one that loses in NumPy.
            places = np.arange(x.size).reshape(x.shape)[key]
            values = np.empty(places.shape, x.dtype)
            values[...] = value
            x.flat[places.reshape(-1)[::-1]] = values.reshape(-1)[::-1]

        launch(assign, (self, key, value), writes=[self])


def _check_alike(array, host):
    if not isinstance(host, np.ndarray) or array.dtype != host.dtype:
        raise TypeError(f"cannot copy between {array.dtype} and {host!r}")
    if array.shape != host.shape or not host.flags.c_contiguous:
        raise ValueError(f"cannot copy between shapes {array.shape} and {host.shape}")


def stall():
    """For a function whose result's size depends on the elements."""
    current_stream().synchronize()


def wrapped(x, key):
    """The key, with each array of indices taken modulo its axis. It makes a view where it can."""
    key = list(key) if isinstance(key, tuple) else [key]
    key = [np.array(part) if isinstance(part, list) else part for part in key]
    if not any(part is ... for part in key):
        key.append(...)
    masks = [isinstance(part, np.ndarray) and part.dtype == bool for part in key]
    spans = [
        part.ndim if is_mask else int(part is not None and part is not ...)
        for part, is_mask in zip(key, masks, strict=True)
    ]
    if any(masks):
        stall()
    axis = 0
    for index, part in enumerate(key):
        if isinstance(part, np.ndarray) and part.dtype.kind in "iu" and axis < x.ndim:
            key[index] = np.asarray(part.astype(np.int64) % (x.shape[axis] or 1))
        axis += x.ndim - sum(spans) if part is ... else spans[index]
    return tuple(key)


def _root(host):
    while getattr(host, "base", None) is not None:
        host = host.base
    return host


def _unwrap(value, found):
    if isinstance(value, ndarray):
        found.append(value)
        return value._host
    if isinstance(value, np.ndarray):
        raise TypeError(
            "Unsupported type <class 'numpy.ndarray'>: host and device arrays are mixed"
        )
    if type(value) in (list, tuple):
        return type(value)([_unwrap(item, found) for item in value])
    return value


def _wrap(value, operands, made):
    if isinstance(value, list | tuple):
        return (list if type(value) is list else tuple)([_wrap(v, operands, made) for v in value])
    if not isinstance(value, np.ndarray | np.generic):
        return value
    for operand in operands:
        if value is operand._host:
            return operand
    for operand in operands:
        if _root(value) is _root(operand._host):
            return ndarray(value, operand)
    made.append(ndarray(np.asarray(value, order="C")))
    return made[-1]


def launch(function, args, kwargs=None, writes=()):
    """Call a NumPy function on device arrays. Making a view is no work for the stream."""
    operands = []
    args = _unwrap(tuple(args), operands)
    kwargs = {name: _unwrap(value, operands) for name, value in (kwargs or {}).items()}
    if writes:
        card.use("kernel")
    with np.errstate(all="ignore"):
        result = function(*args, **kwargs)
    writes = list(writes)
    result = _wrap(result, [*writes, *operands], writes)
    if writes:
        card.use("kernel")
        if any(array.data.device_id != current.devices[-1] for array in operands):
            raise ValueError("an array is on another device than the current one")
        reads = [array.data.mem.block for array in operands]
        current_stream()._run(reads, [array.data.mem.block for array in writes])
    return result


def array(obj, dtype=None, copy=True, order="K", subok=False, ndmin=0, *, blocking=False):
    """From the host, CuPy goes through a pinned buffer of its own, and fills in a scalar."""
    options = {"dtype": dtype, "copy": copy or None, "order": order or "K", "ndmin": ndmin}
    parts = obj if isinstance(obj, list | tuple) else [obj]
    if any(isinstance(part, ndarray) for part in parts):
        return launch(np.array, (obj,), options)
    host = np.array(obj, dtype, ndmin=ndmin, order="C")
    result = ndarray(host.copy())
    if host.ndim:
        counts["small_uploads_bytes"] += host.nbytes
        current_stream()._run([], [result.data.mem.block], "small_uploads")
    else:
        result.fill(host[()])
    return result


def empty(shape, dtype=float, order="C"):
    """It holds garbage, and nothing is launched."""
    host = np.empty(_unwrap(shape, []), dtype)
    host.fill(True if host.dtype == bool else 0x55 if host.dtype.kind in "iu" else np.nan)
    return ndarray(host)
