"""Arrays that have a shape but no elements. A kernel that runs on them gives `Value`s.

Whatever they cannot do raises, and the loop then calls that kernel instead.
"""

import dataclasses
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from graphspan.graph.op import Array
from graphspan.ops.base.accumulation import MAX_BLAS_CHAIN
from graphspan.worker.executor.expressions import functions, values, views
from graphspan.worker.executor.expressions.positions import Dims, Ranges
from graphspan.worker.executor.expressions.values import Indexed, Undefined, Value
from graphspan.worker.executor.expressions.views import Take
from graphspan.worker.fusion.symbols import UnsuitableError

# Between the elements of a longer step, a pass would have too many pieces.
_MAX_STEP = 8


@dataclasses.dataclass(eq=False, repr=False)
class Product(Value):
    """`numpy.matmul` of two matrices, or of two stacks of them."""


class Lazy(NDArrayOperatorsMixin):
    """Like an ndarray, it can be written to, and then its views and its base see that."""

    def __init__(self, value: Value, base: "Lazy | None" = None, take: Take | None = None) -> None:
        self.shape, self.dtype, self.size = value.shape, value.dtype, value.size
        self.ndim, self.nbytes, self.itemsize = len(value.shape), value.nbytes, value.dtype.itemsize
        self._value, self._base, self._take = value, base, take
        self._of = base.value if base is not None else None

    @property
    def value(self) -> Value:
        """What it holds now."""
        if self._base is not None and self._take and (of := self._base.value) is not self._of:
            self._value, self._of = views.viewed(of, self._take), of
        return self._value

    def _view(self, take: Take) -> "Lazy":
        return Lazy(views.viewed(self.value, take), self, take)

    def __getitem__(self, key: Any) -> "Lazy":
        key = key if isinstance(key, tuple) else (key,)
        if any(isinstance(own, Lazy | list | bool) or np.ndim(own) for own in key):
            raise UnsuitableError("it is indexed by an array")
        key = tuple([operator.index(own) if hasattr(own, "dtype") else own for own in key])
        return self._view(operator.itemgetter(key if ... in key else (*key, ...)))

    def __setitem__(self, key: Any, given: Any) -> None:
        target = self[key]
        target._assign(functions.cast(value_of(given, self.dtype), self.dtype))

    def _assign(self, value: Value) -> "Lazy":
        value = views.broadcast(value, self.shape)
        if self._base is None or self._take is None:
            self._value = value
        elif self.size:
            whole = Undefined(self._base.shape, self.dtype, ())
            ranges, order = _ranges_of(views.viewed(whole, self._take), whole)
            shape = tuple(map(len, ranges))
            part = views.viewed(value, lambda x: x.reshape(shape)[(*order, ...)])
            self._base._assign(views.patched(self._base.value, ranges, part))
        return self

    def __array_ufunc__(self, ufunc: np.ufunc, how: str, *inputs: Any, **options: Any) -> "Lazy":
        [out] = options.pop("out", [None])
        if how == "reduce":
            result = _reduce(ufunc, *inputs, **options)
        elif how != "__call__" or options or ufunc.nout != 1:
            raise UnsuitableError(f"a pass can only call {ufunc.__name__}, with no option but out")
        else:
            result = _call(ufunc, inputs)
        return Lazy(result) if out is None else out._assign(functions.cast(result, out.dtype))

    def __array_function__(self, function: Any, types: Any, args: Any, options: Any) -> Any:
        if function in _VIEWS:
            return self._view(lambda x: function(x, *args[1:], **options))
        return _FUNCTIONS[function](*args, **options)

    def __array__(self, *args: Any, **options: Any) -> Array:
        raise UnsuitableError("it has no elements")

    def __bool__(self) -> bool:
        raise UnsuitableError("it has no elements")

    def __len__(self) -> int:
        return self.shape[0]

    def __getattr__(self, name: str) -> Any:
        if name in ("reshape", "squeeze", "swapaxes", "transpose"):
            return lambda *args, **named: self._view(operator.methodcaller(name, *args, **named))
        if name in _REDUCTIONS:
            reduce = _REDUCTIONS[name].reduce
            return lambda axis=None, **named: reduce(self, axis, **named)
        raise AttributeError(name)

    @property
    def T(self) -> "Lazy":
        return self._view(np.transpose)

    @property
    def real(self) -> "Lazy":
        return self._part("cast")

    @property
    def imag(self) -> "Lazy":
        return self._part("imag")

    def _part(self, function: str) -> "Lazy":
        if self.dtype.kind != "c":
            raise UnsuitableError("it is not complex")
        return _Unwritable(functions.mapped(function, np.finfo(self.dtype).dtype, self.value))

    def astype(self, dtype: Any, copy: bool = True) -> "Lazy":
        return Lazy(functions.cast(self.value, np.dtype(dtype)))

    def fill(self, value: Any) -> None:
        self[...] = value

    def copy(self) -> "Lazy":
        return Lazy(self.value)

    def clip(self, low: Any, high: Any, out: "Lazy | None" = None) -> Any:
        return np._core.umath.clip(self, low, high, out=out)  # type: ignore[attr-defined]


class _Unwritable(Lazy):
    """In NumPy it would be a view."""

    def _assign(self, value: Value) -> Lazy:
        raise UnsuitableError("a pass cannot write to a part of a complex number")


def value_of(given: Any, dtype: np.dtype[Any] | None = None) -> Value:
    """Of a `Lazy` or an array, or of a Python number as `dtype`."""
    if isinstance(given, Lazy):
        return given.value
    return values.constant(np.asarray(given, None if hasattr(given, "dtype") else dtype))


def _promoted(inputs: Sequence[Any]) -> np.dtype[Any]:
    return np.result_type(*[getattr(own, "dtype", own) for own in inputs])


def _ranges_of(view: Value, whole: Value) -> tuple[Ranges, list[slice]]:
    """The elements of `whole` that the view has, and which way it goes along each axis."""
    if views.unshaped(view) is whole:
        return tuple(map(range, whole.shape)), []
    moving = [axis for axis, n in enumerate(view.shape) if n > 1]
    if not isinstance(view, Indexed) or [own.axis for own in view.index if own.step] != moving:
        raise UnsuitableError("a pass can only write to a slice")
    if any(abs(own.step) > _MAX_STEP for own in view.index):
        raise UnsuitableError("it writes to a slice with a long step")
    taken = [
        range(at, at + step * view.shape[axis], step) if step else range(at, at + 1)
        for at, step, axis in view.index
    ]
    order = [slice(None, None, 1 if own.step > 0 else -1) for own in taken]
    return tuple([own[way] for own, way in zip(taken, order, strict=True)]), order


def _call(ufunc: np.ufunc, inputs: Sequence[Any]) -> Value:
    given = [value_of(own, _promoted(inputs)) for own in inputs]
    *dtypes, result = ufunc.resolve_dtypes((*[own.dtype for own in given], None))
    operands = list(map(functions.cast, given, dtypes))
    if ufunc is np.matmul:
        return _product(*operands)
    if ufunc.signature:
        raise UnsuitableError(f"{ufunc.__name__} is not elementwise")
    return functions.mapped(ufunc, result, *operands)


def _product(a: Value, b: Value) -> Value:
    (*batch, rows, terms), (*other, inner, columns) = a.shape, b.shape
    if batch != other or len(batch) > 1 or terms != inner or not a.size * b.size:
        raise UnsuitableError("it is broadcast, or empty")
    shape = *batch, rows, columns
    if a.size == terms == b.size > functions.SHORT_TOTAL and a.dtype.kind == "f":
        return views.viewed(functions.dot(a, b), lambda x: x.reshape(shape))
    if a.dtype.char not in "dD" and terms > MAX_BLAS_CHAIN:
        raise UnsuitableError("it needs a wider accumulator")
    functions.inner_loop(np.matmul, [a.dtype] * 3)
    return Product(shape, a.dtype, (a, b))


def _reduce(
    ufunc: np.ufunc, x: Lazy, axis: Any = 0, dtype: Any = None, keepdims: bool = False
) -> Value:
    axes: Dims = tuple(range(x.ndim))
    if axis is not None:
        axes = np.lib.array_utils.normalize_axis_tuple(axis, x.ndim)
    wide = ufunc.reduce(np.zeros(1, x.dtype), dtype=dtype).dtype
    result = functions.reduced(ufunc, functions.cast(x.value, wide), axes)
    return result if keepdims else views.viewed(result, lambda own: own.squeeze(axes))


def _where(test: Any, *choices: Any) -> Lazy:
    dtype = _promoted(choices)
    yes, no = (functions.cast(value_of(own, dtype), dtype) for own in choices)
    chosen = functions.cast(value_of(test), np.dtype(bool))
    return Lazy(functions.mapped("where", dtype, chosen, yes, no))


def _concatenate(parts: Sequence[Any], axis: int = 0) -> Lazy:
    shape = list(parts[0].shape)
    axis = np.lib.array_utils.normalize_axis_index(axis, len(shape))
    shape[axis] = sum(part.shape[axis] for part in parts)
    joined, start = XP.empty(tuple(shape), _promoted(parts)), 0
    for part in parts:
        target = joined[(*[slice(None)] * axis, slice(start, start + part.shape[axis]))]
        if target.shape != part.shape:
            raise ValueError("the parts do not fit")
        target[...] = part
        start += part.shape[axis]
    return joined


def _stack(parts: Sequence[Any], axis: int = 0) -> Lazy:
    return _concatenate([np.expand_dims(part, axis) for part in parts], axis)


def _roll(x: Lazy, shifts: Dims, axes: Dims) -> Lazy:
    for shift, axis in zip(shifts, axes, strict=True):
        lead, cut = [slice(None)] * (axis % x.ndim), -shift % x.shape[axis]
        x = _concatenate([x[(*lead, slice(cut, None))], x[(*lead, slice(cut))]], axis)
    return x


class _Module:
    """The `xp` of such a kernel: NumPy, but for new arrays."""

    def __getattr__(self, name: str) -> Any:
        return getattr(np, name)

    def empty(self, shape: Any, dtype: Any) -> Lazy:
        return Lazy(Undefined(np.broadcast_shapes(shape), np.dtype(dtype), ()))

    def full(self, shape: Any, value: Any, dtype: Any) -> Lazy:
        filled = self.empty(shape, dtype)
        filled[...] = value
        return filled

    def zeros(self, shape: Any, dtype: Any) -> Lazy:
        return self.full(shape, 0, dtype)

    def asarray(self, x: Any, dtype: Any = None) -> Any:
        return x.astype(dtype or x.dtype) if isinstance(x, Lazy) else np.asarray(x, dtype)


XP = _Module()

_REDUCTIONS = {
    **{"sum": np.add, "max": np.maximum, "min": np.minimum},
    **{"any": np.logical_or, "all": np.logical_and},
}
_VIEWS = {np.broadcast_to, np.expand_dims, np.moveaxis, np.reshape, np.squeeze, np.transpose}
_FUNCTIONS: dict[Any, Callable[..., Any]] = {
    np.clip: Lazy.clip,
    np.concatenate: _concatenate,
    np.roll: _roll,
    np.stack: _stack,
    np.where: _where,
    np.zeros_like: lambda x: XP.zeros(x.shape, x.dtype),
}
