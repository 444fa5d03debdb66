"""`Array`. What its operators and methods do is in the modules above this one."""

import math
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy.typing import NDArray

from graphspan.graph import hooks
from graphspan.numpy.core import memory_order
from graphspan.numpy.core.views import Ghost, Step, ghost_of, read_through, written_through
from graphspan.numpy.core.windows import NEW, Window, whole
from graphspan.numpy.deferred.recording import evaluate, fetch, untraced
from graphspan.numpy.deferred.traces import Buffer, context, current
from graphspan.numpy.deferred.values import Dims, Value
from graphspan.sharding.mesh import Sharding

if TYPE_CHECKING:
    from graphspan.session.session import Session
    from graphspan.session.steps.stored import Stored

_do = hooks.arrays

_Operator = Callable[["Array", Any], "Array"]


def _operators(ufunc: np.ufunc) -> tuple[_Operator, _Operator, _Operator]:
    """The operator, its reflected form, and its form in place."""

    def in_place(self: "Array", other: Any) -> Any:
        # NumPy's scalars never change, so `+=` makes another.
        return _do["operator"](ufunc, (self, other), None if self._is_scalar else self)

    return (
        lambda self, other: _do["operator"](ufunc, (self, other), None),
        lambda self, other: _do["operator"](ufunc, (other, self), None),
        in_place,
    )


def _unary(ufunc: np.ufunc) -> Callable[["Array"], "Array"]:
    return lambda self: _do["operator"](ufunc, (self,), None)


def _method(function: Callable[..., Any]) -> Callable[..., Any]:
    def method(self: "Array", /, *args: Any, **kwargs: Any) -> Any:
        return _do["function"](self, function, (self, *args), kwargs)

    method.__name__, method.__doc__ = function.__name__, f"As `numpy.ndarray.{function.__name__}`."
    return method


def _converter(convert: Callable[[Any], Any], asked_by: str) -> Callable[["Array"], Any]:
    def converted(self: "Array") -> Any:
        # A larger Array is refused as NumPy refuses it, without being fetched.
        if self.size == 1 and (convert is not operator.index or not self._shape):
            return convert((self._export if convert in (float, complex) else self._fetch)(asked_by))
        return convert(np.broadcast_to(np.zeros((), self._dtype), self._shape))

    return converted


def _check_native(dtype: Any) -> None:
    if not np.dtype(getattr(dtype, "numpy", dtype)).isnative:
        raise TypeError(
            f"an Array has this machine's byte order, so it cannot be {np.dtype(dtype)}; convert "
            "np.asarray(array)"
        )


class Array(hooks.RemoteArray):
    """An array that lives on the workers of a session, and acts as a `numpy.ndarray` does.

    `Session.put`, `Session.load` and the functions of `graphspan.numpy` make one. NumPy's
    functions, methods and operators give another, and run once a result is needed or enough has
    gathered. `np.asarray(array)` fetches a copy. The data is freed with the last reference.
    """

    __slots__ = (
        "__weakref__",
        "_buffer",
        "_dtype",
        "_is_permuted",
        "_is_scalar",
        "_is_writeable",
        "_python_type",
        "_shape",
        "_view",
    )

    _buffer: Buffer
    _view: tuple[Step, ...]
    _dtype: np.dtype[Any]
    _shape: Dims
    # NumPy's strides for it might not descend.
    _is_permuted: bool
    # NumPy would have a scalar here, and not an array of rank 0.
    _is_scalar: bool
    _is_writeable: bool
    # For a traced Python number: its type, since it takes on the dtype of what it meets.
    _python_type: type | None

    def __init__(self) -> None:
        raise TypeError("make an Array with session.put(array), or with graphspan.numpy.asarray")

    @staticmethod
    def _of(value: Value, strides: Dims | None = None) -> "Array":
        """A new array, or for rank 0 a scalar."""
        self = object.__new__(Array)
        self._buffer, self._view, self._python_type = Buffer(value, strides), (), None
        self._dtype, self._shape = value.kind
        self._is_permuted, self._is_writeable = strides is not None, True
        self._is_scalar = not self._shape
        return self

    def _viewed(self, view: tuple[Step, ...], shape: Dims) -> "Array":
        """Another view of the same buffer. A scalar's views are those of a copy."""
        other = object.__new__(Array)
        other._buffer = Buffer(current(self._buffer).value) if self._is_scalar else self._buffer
        other._view, other._shape, other._dtype = view, shape, self._dtype
        other._is_permuted, other._is_writeable = self._is_permuted, self._is_writeable
        other._is_scalar, other._python_type = False, None
        return other

    def _then(self, step: Step, shape: Dims, dtype: np.dtype[Any] | None = None) -> "Array":
        """A view with one more step."""
        other = self._viewed((*self._view, step), shape)
        other._dtype = self._dtype if dtype is None else dtype
        return other

    @property
    def _window(self) -> Window:
        """What a slice, transpose or broadcast of it starts from."""
        last = self._view[-1] if self._view else None
        return last if type(last) is Window else whole(self._shape)

    def _through(self, window: Window) -> "Array":
        """The view with this window in place of `_window`."""
        view = self._view[:-1] if self._view and type(self._view[-1]) is Window else self._view
        return self._viewed((*view, window), window.shape)

    def _transposed(self, order: Sequence[int]) -> "Array":
        other = self._through(self._window.transposed(order))
        kept = [axis for axis in other._window.axes if axis != NEW]
        other._is_permuted |= kept != sorted(kept)
        return other

    @property
    def _ghost(self) -> Ghost:
        """With the strides that NumPy would have."""
        ghost = ghost_of(self._buffer.value.kind[1], self._buffer.strides)
        for step in self._view:
            ghost = step.follow(ghost)
        return ghost

    def _read(self) -> Value:
        """What it holds now."""
        value = current(self._buffer).value
        return read_through(value, self._view) if self._view else value

    def _write(self, new: Value, replaces: bool = False) -> None:
        """Broadcast a value of its dtype over it. One that `replaces` may bring its sharding."""
        self._update(lambda: new, replaces)

    def _update(self, make: Callable[[], Value], replaces: bool = True) -> None:
        """`_write`, of a value that is made from what it holds."""
        if not self._is_writeable:
            raise ValueError("assignment destination is read-only")
        buffer, view = current(self._buffer), self._view or (whole(self._shape),)
        while True:
            old, new = buffer.value, make()
            if not (replaces and new.kind == old.kind and view == (whole(self._shape),)):
                new = written_through(old, view, new)
            # Another thread may have written to other elements meanwhile.
            if buffer.value is old:
                buffer.value = new
                return

    def _fetch(self, asked_by: str = "") -> NDArray[Any]:
        """See `untraced` for `asked_by`."""
        base = current(self._buffer).value
        if base.is_on_client and base.kind == (self._dtype, ()) and self.size == 1:
            return fetch(base).reshape(self._shape)
        value = self._read()
        return fetch(untraced(value, asked_by), keeps=value is base)

    def _export(self, asked_by: str = "") -> NDArray[Any]:
        """`_fetch`, of numbers that the user's code may go on to compute with.

        Without `asked_by`, they are on their way into one of its NumPy arrays.
        """
        if context.trace is not None and current(self._buffer).value.has_gradient:
            raise TypeError(
                f"{asked_by or 'a NumPy array'} would take numbers out of the function that "
                "gs.grad differentiates, and their part of the gradient would be lost.\n"
                "  fix:        compute with Arrays: np.sqrt and not math.sqrt, and "
                "np.zeros(n, like=x) and not np.zeros(n). To look at a value, print it, or return "
                "it with has_aux=True."
            )
        return self._fetch(asked_by)

    @property
    def _session(self) -> "Session | None":
        return self._buffer.value.session

    @property
    def _stored(self) -> "Stored":
        """For one that is no view, and has been computed."""
        stored: Stored = self._buffer.value.data
        return stored

    # What it is

    @property
    def dtype(self) -> np.dtype[Any]:
        """The NumPy dtype of its elements."""
        return self._dtype

    @property
    def shape(self) -> Dims:
        """The length of each axis."""
        return self._shape

    @shape.setter
    def shape(self, shape: Any) -> None:
        try:
            other = self.reshape(shape, copy=False)
        except ValueError as error:
            if "copy" not in str(error):
                raise
            raise AttributeError("Incompatible shape for in-place modification.") from None
        self._view, self._shape, self._is_permuted = other._view, other._shape, other._is_permuted

    @property
    def ndim(self) -> int:
        """The number of axes."""
        return len(self._shape)

    @property
    def size(self) -> int:
        """The number of elements."""
        return math.prod(self._shape)

    @property
    def itemsize(self) -> int:
        """The bytes of one element."""
        return self._dtype.itemsize

    @property
    def nbytes(self) -> int:
        """The bytes of all elements."""
        return self.size * self._dtype.itemsize

    @property
    def strides(self) -> Dims:
        """Those that NumPy would have. The workers may lay their parts out otherwise."""
        size = self._dtype.itemsize
        return tuple(stride * size for stride in self._ghost.strides)

    @property
    def flags(self) -> "Flags":
        """Whether it can be written to, and whether NumPy would have it contiguous."""
        return Flags(self)

    @property
    def sharding(self) -> Sharding:
        """How it lies on the workers. Asking runs the work that it waits for."""
        sharding: Sharding = _do["sharding"](self)
        return sharding

    @property
    def device(self) -> Any:
        """For the Array API: what stands for all the workers of its session."""
        return _do["device"](self)

    def block_until_ready(self) -> Self:
        """Run the work that it waits for, or raise that work's error."""
        evaluate(untraced(current(self._buffer).value, "block_until_ready"))
        return self

    # Python's protocols

    __add__, __radd__, __iadd__ = _operators(np.add)
    __sub__, __rsub__, __isub__ = _operators(np.subtract)
    __mul__, __rmul__, __imul__ = _operators(np.multiply)
    __matmul__, __rmatmul__, __imatmul__ = _operators(np.matmul)
    __truediv__, __rtruediv__, __itruediv__ = _operators(np.true_divide)
    __floordiv__, __rfloordiv__, __ifloordiv__ = _operators(np.floor_divide)
    __mod__, __rmod__, __imod__ = _operators(np.remainder)
    __divmod__, __rdivmod__ = _operators(np.divmod)[:2]
    __pow__, __rpow__, __ipow__ = _operators(np.power)
    __lshift__, __rlshift__, __ilshift__ = _operators(np.left_shift)
    __rshift__, __rrshift__, __irshift__ = _operators(np.right_shift)
    __and__, __rand__, __iand__ = _operators(np.bitwise_and)
    __or__, __ror__, __ior__ = _operators(np.bitwise_or)
    __xor__, __rxor__, __ixor__ = _operators(np.bitwise_xor)
    __lt__, __le__ = _operators(np.less)[0], _operators(np.less_equal)[0]
    __gt__, __ge__ = _operators(np.greater)[0], _operators(np.greater_equal)[0]
    __eq__: Any = _operators(np.equal)[0]
    __ne__: Any = _operators(np.not_equal)[0]
    __neg__, __pos__ = _unary(np.negative), _unary(np.positive)
    __abs__, __invert__ = _unary(np.absolute), _unary(np.invert)

    __bool__ = _converter(bool, "`if`, `while` or bool()")
    __int__, __float__ = _converter(int, "int()"), _converter(float, "float()")
    __complex__ = _converter(complex, "complex()")
    __index__ = _converter(operator.index, "a size, a count or a list's index")

    def __hash__(self) -> int:
        if not self._is_scalar:
            raise TypeError("unhashable type: 'Array'")
        return hash(self._fetch("hash()").item())

    def __trunc__(self) -> int:
        return int(self)

    def __bytes__(self) -> bytes:
        return self.tobytes()

    def __round__(self, ndigits: int | None = None) -> Any:
        if ndigits is None:
            return round(self._fetch("round()").item())
        rounded = self.copy().round(ndigits)
        rounded._python_type = self._python_type
        return rounded

    def __len__(self) -> int:
        if not self._shape:
            raise TypeError("len() of unsized object")
        return self._shape[0]

    def __iter__(self) -> Iterator["Array"]:
        if not self._shape:
            raise TypeError("iteration over a 0-d array")
        return (self[index] for index in range(self._shape[0]))

    def __contains__(self, item: Any) -> bool:
        return bool((self == item).any())

    def __getitem__(self, key: Any) -> "Array":
        item: Array = _do["getitem"](self, key)
        return item

    def __setitem__(self, key: Any, value: Any) -> None:
        _do["setitem"](self, key, value)

    def __copy__(self) -> "Array":
        return self.copy("K")

    def __deepcopy__(self, memo: Any) -> "Array":
        return self.copy("K")

    def __reduce__(self) -> tuple[Any, ...]:
        """It is pickled as a NumPy array, since a handle means nothing without its session."""
        fetched = self._export("pickling")
        return (operator.getitem, (fetched, ())) if self._is_scalar else (np.asarray, (fetched,))

    def __repr__(self) -> str:
        return str(_do["repr"](self))

    def __str__(self) -> str:
        return str(_do["str"](self))

    def __format__(self, spec: str) -> str:
        return str(self) if not spec else format(self._fetch("formatting"), spec)

    def _repr_html_(self) -> str | None:
        html: str | None = _do["html"](self)
        return html

    # NumPy's protocols, the Array API's and DLPack's

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        array: NDArray[Any] = _do["to_numpy"](self, dtype, copy)
        return array

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, /, *inputs: Any, **options: Any) -> Any:
        return _do["ufunc"](self, ufunc, method, inputs, options)

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        if not all(issubclass(kind, Array | np.ndarray) for kind in types):
            return NotImplemented
        return _do["function"](self, function, args, kwargs)

    def __array_namespace__(self, /, *, api_version: str | None = None) -> Any:
        return _do["namespace"](api_version)

    def to_device(self, device: Any, /, *, stream: Any = None) -> "Array":
        """The Array on another's `device`, or with a `Sharding`. Itself, if it is there."""
        if stream is not None:
            raise ValueError("an Array has no streams; pass stream=None")
        moved: Array = _do["to_device"](self, device)
        return moved

    def __dlpack__(
        self,
        /,
        *,
        stream: Any = None,
        max_version: tuple[int, int] | None = None,
        dl_device: Any = None,
        copy: bool | None = None,
    ) -> Any:
        """Export a copy in the client's memory."""
        if copy is False:
            raise BufferError("an Array is on the workers, so it can be exported only as a copy")
        array = self._export("DLPack")
        return array.__dlpack__(stream=stream, max_version=max_version, dl_device=dl_device)

    def __dlpack_device__(self) -> tuple[int, int]:
        return np.empty(0).__dlpack_device__()

    # NumPy's methods

    @property
    def T(self) -> "Array":
        """The view with its axes reversed."""
        return self._transposed(range(self.ndim)[::-1])

    @property
    def mT(self) -> "Array":
        """The view with its last two axes swapped."""
        if self.ndim < 2:
            raise ValueError("matrix transpose with ndim < 2 is undefined")
        return self._transposed([*range(self.ndim - 2), self.ndim - 1, self.ndim - 2])

    @property
    def real(self) -> "Array":
        """A view of the real parts."""
        part: Array = _do["component"](self, True)
        return part

    @real.setter
    def real(self, value: Any) -> None:
        self.real[...] = value

    @property
    def imag(self) -> "Array":
        """A view of the imaginary parts."""
        part: Array = _do["component"](self, False)
        return part

    @imag.setter
    def imag(self, value: Any) -> None:
        self.imag[...] = value

    @property
    def flat(self) -> Any:
        """Its elements in row-major order, to iterate over, index and assign to."""
        return _do["flat"](self)

    @flat.setter
    def flat(self, value: Any) -> None:
        self.flat[:] = value

    def copy(self, order: str = "C") -> "Array":
        """As `numpy.ndarray.copy`. No data moves until one of the two is written to."""
        is_plain = order == "C" or (order in ("K", "A") and not self._is_permuted)
        axes = () if is_plain else memory_order.axes_like(self._ghost, order)
        other = Array._of(self._read(), memory_order.strides_for(self._shape, axes))
        other._is_scalar = self._is_scalar
        return other

    def astype(
        self,
        dtype: Any,
        order: str = "K",
        casting: str = "unsafe",
        subok: bool = True,
        copy: bool = True,
    ) -> "Array":
        """As `numpy.ndarray.astype`."""
        _check_native(dtype)
        converted: Array = _do["astype"](self, dtype, order, casting, copy)
        return converted

    def reshape(self, *shape: Any, order: str = "C", copy: bool | None = None) -> "Array":
        """As `numpy.ndarray.reshape`."""
        result: Array = _do["reshape"](self, shape[0] if len(shape) == 1 else shape, order, copy)
        return result

    def transpose(self, *axes: Any) -> "Array":
        """As `numpy.ndarray.transpose`."""
        given = axes[0] if len(axes) == 1 and not isinstance(axes[0], int) else axes or None
        result: Array = _do["function"](self, np.transpose, (self, given), {})
        return result

    def flatten(self, order: str = "C") -> "Array":
        """As `numpy.ndarray.flatten`."""
        flat: Array = self.ravel(order)
        return flat.copy()

    def view(self, dtype: Any = None) -> "Array":
        """As `numpy.ndarray.view`."""
        _check_native(dtype)
        view: Array = _do["view"](self, dtype)
        return view

    def fill(self, value: Any) -> None:
        """As `numpy.ndarray.fill`."""
        self[...] = value

    def item(self, *index: Any) -> Any:
        """As `numpy.ndarray.item`. It fetches only that element."""
        if not index and self.size != 1:
            raise ValueError("can only convert an array of size 1 to a Python scalar")
        is_flat = len(index) == 1 and not isinstance(index[0], tuple)
        element = self.flat[index[0]] if is_flat else self[index[0] if len(index) == 1 else index]
        return element._export("item()").item()

    def tolist(self) -> Any:
        """As `numpy.ndarray.tolist`."""
        return self._export("tolist()").tolist()

    def tobytes(self, order: Any = "C") -> bytes:
        """As `numpy.ndarray.tobytes`."""
        return bytes(self.ravel(order)._export("tobytes()").tobytes())

    def tofile(self, fid: Any, /, sep: str = "", format: str = "%s") -> None:
        """As `numpy.ndarray.tofile`. The client writes it; `np.save` has the workers do that."""
        self._fetch().tofile(fid, sep, format)

    def setflags(self, write: bool | None = None) -> None:
        """As `numpy.ndarray.setflags`."""
        if write is not None:
            self.flags.writeable = write

    def is_integer(self) -> bool:
        """For a scalar, as `float.is_integer`."""
        if not self._is_scalar:
            raise AttributeError("only a scalar has is_integer")
        return float(self._fetch("is_integer()")).is_integer()

    def sort(self, axis: int = -1, *args: Any, **kwargs: Any) -> None:
        """As `numpy.ndarray.sort`, in place."""
        self[...] = _method(np.sort)(self, operator.index(axis), *args, **kwargs)

    def partition(self, kth: Any, axis: int = -1, *args: Any, **kwargs: Any) -> None:
        """As `numpy.ndarray.partition`, in place."""
        self[...] = _method(np.partition)(self, kth, operator.index(axis), *args, **kwargs)

    def compress(self, condition: Any, *args: Any, **kwargs: Any) -> Any:
        """As `numpy.ndarray.compress`."""
        return _do["function"](self, np.compress, (condition, self, *args), kwargs)

    def conjugate(self) -> "Array":
        """As `numpy.ndarray.conjugate`."""
        return _unary(np.conjugate)(self) if self._dtype.kind == "c" else self

    def clip(self, min: Any = None, max: Any = None, *args: Any, **kwargs: Any) -> Any:
        """As `numpy.ndarray.clip`."""
        return _method(np.clip)(self, min, max, *args, **kwargs)

    conj = conjugate
    all, any = _method(np.all), _method(np.any)
    max, min = _method(np.max), _method(np.min)
    argmax, argmin = _method(np.argmax), _method(np.argmin)
    sum, prod = _method(np.sum), _method(np.prod)
    mean, std, var = _method(np.mean), _method(np.std), _method(np.var)
    cumsum, cumprod = _method(np.cumsum), _method(np.cumprod)
    argsort, argpartition = _method(np.argsort), _method(np.argpartition)
    searchsorted, nonzero = _method(np.searchsorted), _method(np.nonzero)
    take, put, choose = _method(np.take), _method(np.put), _method(np.choose)
    diagonal, trace, dot = _method(np.diagonal), _method(np.trace), _method(np.dot)
    ravel, squeeze, swapaxes = _method(np.ravel), _method(np.squeeze), _method(np.swapaxes)
    repeat, round = _method(np.repeat), _method(np.round)


class Flags:
    """`Array.flags`."""

    def __init__(self, array: Array) -> None:
        self._array = array
        self.c_contiguous = self.contiguous = memory_order.is_contiguous(array._ghost, "C")
        self.f_contiguous = memory_order.is_contiguous(array._ghost, "F")
        self.forc = self.c_contiguous or self.f_contiguous
        self.owndata, self.aligned = not array._view, True

    @property
    def writeable(self) -> bool:
        """It can be set to False."""
        return self._array._is_writeable

    @writeable.setter
    def writeable(self, allowed: bool) -> None:
        if allowed and not self.writeable and not self.owndata:
            raise ValueError("cannot set WRITEABLE flag to True of this array")
        self._array._is_writeable = bool(allowed)

    def __getitem__(self, name: str) -> bool:
        short = {"C": "c_contiguous", "F": "f_contiguous", "W": "writeable", "O": "owndata"}
        return bool(getattr(self, short.get(name, name.lower())))
