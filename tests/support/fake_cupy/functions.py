"""NumPy's functions under CuPy's names and parameters, with the ways in which CuPy differs."""

import functools
import sys
import threading
import weakref

import numpy as np
from support import fake_cupy
from support.fake_cupy import arrays, card, memory, record_api
from support.fake_cupy.arrays import launch, ndarray, stall, wrapped

API = {
    name: (kind, parameters)
    for name, kind, *parameters in map(str.split, record_api.FILE.read_text().splitlines()[1:])
}

# CuPy reads these in Python, or not at all if they are on the device.
_PLAIN_NUMBERS = {"shape", "newshape", "axis", "axes", "reps", "repeats", "k", "num", "N", "M"}
_PLAIN_NUMBERS |= {"shift", "pad_width", "step", "window_shape", "kth", "offset", "minlength"}
_STALLS = {"nonzero", "flatnonzero", "argwhere", "unique", "bincount", "compress", "extract"}
_CHANGE_FIRST_ARGUMENT = {"copyto", "put", "put_along_axis", "putmask", "place", "fill_diagonal"}
_CHANGE_FIRST_ARGUMENT |= {"ndarray.put", "ndarray.sort", "ndarray.partition"}
# What CuPy cannot do with bfloat16, or only for some shapes.
_NO_BFLOAT16 = {"sort", "argsort", "lexsort", "partition", "argpartition", "unique", "matmul"}
# The dtypes for which `ufunc.at` has an atomic operation.
_ATOMIC = {"add": "iIlLefd", "subtract": "iI", "maximum": "iIlLfd", "minimum": "iIlLfd"}
_ATOMIC |= dict.fromkeys(["bitwise_and", "bitwise_or", "bitwise_xor"], "iIlL")


def _is_before(*release):
    return tuple(map(int, fake_cupy.__version__.split(".")[:2])) < release


def _floor_divide(x, y):
    return np.floor(np.true_divide(x, y)) if np.result_type(x, y).kind in "fV" else x // y


def _power(x, y):
    if np.result_type(x, y).kind != "i":
        return np.power(x, y)
    return np.power(x, np.abs(y)) * ((y >= 0) | (np.abs(x) == 1))


def _fmod(x, y):
    if (dtype := np.result_type(x, y)).kind in "fV":
        return np.fmod(x, y)
    return np.where(y == 0, 0, np.fmod(x, y, dtype=np.float64)).astype(dtype)


_FORMULAS = {
    "fmod": _fmod,
    "floor_divide": _floor_divide,
    "remainder": lambda x, y: x - _floor_divide(x, y) * y,
    "power": _power,
}


class ufunc:
    def __init__(self, numpys):
        self._numpys = numpys
        self.__name__ = numpys.__name__

    def __call__(self, *args, out=None, dtype=None, casting="same_kind"):
        nin = self._numpys.nin
        if len(args) > nin:
            args, [out] = args[:nin], args[nin:]
        if any(isinstance(arg, list | tuple) for arg in args):
            raise TypeError("Unsupported type <class 'list'>")
        options = {"out": out, "dtype": dtype, "casting": casting}
        options = {name: value for name, value in options.items() if value is not None}
        return launch(self._compute, args, options, writes=[] if out is None else [out])

    def _compute(self, *args, **options):
        if self.__name__ in _FORMULAS:
            return np.positive(_FORMULAS[self.__name__](*map(_array_unless_weak, args)), **options)
        return self._numpys(*args, **options)

    def _method(self, method, **names):
        if self.__name__ not in names:
            raise NotImplementedError(f"CuPy has no {self.__name__}.{method}")
        return names[self.__name__]

    def reduce(self, array, axis=0, dtype=None, out=None, keepdims=False):
        name = self._method("reduce", add="sum", multiply="prod")
        return getattr(array, name)(axis, dtype, out, keepdims)

    def accumulate(self, array, axis=0, dtype=None, out=None):
        name = self._method("accumulate", add="cumsum", multiply="cumprod")
        return getattr(array, name)(axis, dtype, out)

    def reduceat(self, array, indices, axis=0, dtype=None):
        return launch(self._method("reduceat", add=np.add.reduceat), (array, indices, axis, dtype))

    def at(self, a, indices, b=None):
        char = a.dtype.char.translate({ord("q"): "l", ord("Q"): "L"})
        too_old = (self.__name__, char) == ("add", "l") and _is_before(14, 1)
        if too_old or char not in self._method("at", **_ATOMIC):
            raise TypeError(f"cupy.{self.__name__}.at does not support {a.dtype}")

        def scatter(x, key, value):
            atomic = {"maximum": np.fmax, "minimum": np.fmin}.get(self.__name__, self._numpys)
            atomic.at(x, wrapped(x, key), value)

        launch(scatter, (a, indices, b), writes=[a])


def _array_unless_weak(value):
    return np.asarray(value) if isinstance(value, np.generic) else value


def _take(a, indices, axis=None, out=None):
    return np.take(a, indices, axis, out, mode="wrap")


def _take_along_axis(a, indices, axis=-1):
    length = a.size if axis is None else a.shape[axis]
    return np.take_along_axis(a, indices.astype(np.int64) % (length or 1), axis)


def _argsort(a, axis=-1, kind=None):
    if kind not in (None, "stable"):
        raise ValueError("kind can only be None or 'stable'")
    return _with_workspace(a, np.argsort(a, axis, "stable"))


def _with_workspace(a, result):
    """Thrust calls the allocator from C++, which only a MemoryError gets through properly."""
    try:
        memory.allocate(4 * a.nbytes)
        return result
    except MemoryError:
        pass
    except Exception as error:
        print(f"Exception ignored in: 'cupy.cuda.thrust.cupy_malloc'\n{error!r}", file=sys.stderr)
    if _is_before(14, 1):
        return np.zeros_like(result)
    raise MemoryError("std::bad_alloc")


def _bincount(x, weights=None, minlength=None):
    if not x.size and _is_before(14, 2):
        raise ValueError("zero-size array to reduction operation cupy_max which has no identity")
    return np.bincount(x, weights, minlength or 0)


def _check_bfloat16(name, args):
    if name in _NO_BFLOAT16 and args[0].dtype.name == "bfloat16":
        raise TypeError(f"CuPy's {name} does not support bfloat16")


def _where(*args):
    """It has no loop for bfloat16."""
    is_widened = any(np.asarray(arg).dtype.name == "bfloat16" for arg in args[1:])
    return np.where(*args).astype(np.float32) if is_widened else np.where(*args)


def _matmul(*args, **options):
    _check_bfloat16("matmul", args)
    card.use("cublas")
    return np.matmul(*args, **options)


_plans = weakref.WeakKeyDictionary()


def get_plan_cache():
    """This thread's cuFFT plans. Each holds a work area from the allocator."""
    return _plans.setdefault(threading.current_thread(), {})


def _planned(transform):
    def call(a, *args, **options):
        if a.shape not in get_plan_cache():
            card.use("cufft")
            get_plan_cache()[a.shape] = memory.allocate(a.nbytes)
        return transform(a, *args, **options)

    return call


def _nan_on_failure(function):
    """CuPy's linear algebra does not look at the solver's status."""

    def call(*args, **kwargs):
        if args[0].itemsize == 2 and args[0].dtype.kind in "fV":
            raise TypeError(f"{args[0].dtype} is unsupported in linalg")
        try:
            return function(*args, **kwargs)
        except np.linalg.LinAlgError:
            if args[0].ndim < 2 or args[0].shape[-1] != args[0].shape[-2]:
                raise
            return np.full_like(args[-1], np.nan)

    return call


def _unique(ar, *flags, **options):
    if len(flags) > 3 or options.get("axis") is not None:
        raise NotImplementedError("CuPy would sort in Python, and wait for each comparison")
    return np.unique(ar, *flags, **options)


def _as_strided(x, shape=None, strides=None):
    """The view shares the memory of `x`, but does not hold `x`."""
    view = launch(np.lib.stride_tricks.as_strided, (x, shape, strides))
    view.base = None
    return view


_DIFFERENT = {
    "unique": _unique,
    "where": _where,
    "take": _take,
    "take_along_axis": _take_along_axis,
    "argsort": _argsort,
    "bincount": _bincount,
    "matmul": _matmul,
    **{name: _planned(getattr(np.fft, name)) for name in ("fft", "ifft")},
    **{name: _nan_on_failure(getattr(np.linalg, name)) for name in ("inv", "solve", "cholesky")},
}
_OWN = {
    "lib.stride_tricks.as_strided": _as_strided,
    "array": arrays.array,
    "asarray": lambda a, dtype=None, order=None: arrays.array(a, dtype, False, order),
    "empty": arrays.empty,
    "empty_like": lambda a, dtype=None: arrays.empty(a.shape, dtype or a.dtype),
    "ascontiguousarray": lambda a, dtype=None: launch(np.asarray, (a, dtype, "C")),
}


def _function(name, numpys):
    bare = name.rpartition(".")[2]
    parameters = ["self"] * name.startswith("ndarray.") + API[name][1]
    stars = [index for index, p in enumerate(parameters) if p.startswith("*")]
    positional = [p for p in parameters[: stars[0] if stars else None] if p != "/"]
    takes_more = bool(stars) and parameters[stars[0]] != "*" and parameters[stars[0]][1] != "*"
    numpys = _DIFFERENT.get(bare, numpys)

    def call(*args, **kwargs):
        unknown = set(kwargs) - set(parameters)
        if unknown and not any(p.startswith("**") for p in parameters):
            raise TypeError(f"CuPy's {name} has no keyword {unknown.pop()!r}")
        if len(args) > len(positional) and not takes_more:
            raise TypeError(f"CuPy's {name} takes at most {len(positional)} arguments")
        named = dict(zip(positional, args, strict=False)) | kwargs
        numbers = named if bare == "arange" else _PLAIN_NUMBERS & set(named)
        if any(isinstance(named[parameter], ndarray) for parameter in numbers):
            raise TypeError(f"CuPy's {name} was given a device array for a plain number")
        _check_bfloat16(bare, args)
        if name in _OWN:
            return _OWN[name](*args, **kwargs)
        if bare in _STALLS or bare.startswith("unique") or (bare == "where" and len(named) == 1):
            stall()
        written = [args[0]] if name in _CHANGE_FIRST_ARGUMENT else [named.get("out")]
        return launch(numpys, args, kwargs, [array for array in written if array is not None])

    return call


def namespace(prefix, numpys):
    """What the CuPy module with this prefix has."""
    found = {}
    for name, (kind, _) in API.items():
        bare = name.removeprefix(prefix)
        if name.startswith(prefix) and "." not in bare and hasattr(numpys, bare):
            value = getattr(numpys, bare)
            if kind == "ufunc" and isinstance(value, np.ufunc):
                value = ufunc(value)
            elif kind == "function":
                value = _function(name, value)
            elif kind != "same":
                continue
            found[bare] = value
    return found


_OPERATORS = {
    **{"add": np.add, "sub": np.subtract, "mul": np.multiply, "truediv": np.true_divide},
    **{"floordiv": np.floor_divide, "mod": np.remainder, "pow": np.power, "or": np.bitwise_or},
    **{"and": np.bitwise_and, "xor": np.bitwise_xor, "lshift": np.left_shift},
    **{"rshift": np.right_shift, "eq": np.equal, "ne": np.not_equal, "lt": np.less},
    **{"le": np.less_equal, "gt": np.greater, "ge": np.greater_equal},
    **{"neg": np.negative, "abs": np.absolute, "invert": np.invert},
}


def add_methods():
    for name, method in namespace("ndarray.", np.ndarray).items():
        if not hasattr(ndarray, name):
            setattr(ndarray, name, method)
    for name, numpys in _OPERATORS.items():
        own = ufunc(numpys)
        setattr(ndarray, f"__{name}__", lambda *args, own=own: own(*args))
        setattr(ndarray, f"__r{name}__", lambda x, y, own=own: own(y, x))
        setattr(ndarray, f"__i{name}__", lambda x, y, own=own: own(x, y, out=x))
    ndarray.__matmul__ = lambda x, y: launch(_matmul, (x, y))
    # NumPy's operators then leave the work to ours, and its ufuncs refuse.
    ndarray.__array_ufunc__ = None


class XORWOW:
    """Its values differ from those of NumPy's default, as the real one's do."""

    def __init__(self, seed=None, *, size=-1):
        self.numpys = np.random.Generator(np.random.Philox(seed))
        self.state = launch(np.zeros, (48 * (size if size > 0 else 2048 * 132), np.int8))


class Generator:
    def __init__(self, bit_generator):
        self._numpys = bit_generator.numpys
        self._draw = functools.partial(launch, writes=[bit_generator.state])

    def random(self, size=(), dtype=np.float64):
        return self._draw(self._numpys.random, (size, dtype))

    def standard_normal(self, size=(), dtype=np.float64):
        return self._draw(self._numpys.standard_normal, (size, dtype))

    def integers(self, low, high=None, size=(), dtype=np.int64):
        if high is not None and int(low) >= int(high):
            raise ValueError("low >= high")
        return self._draw(self._numpys.integers, (low, high, size, dtype))
