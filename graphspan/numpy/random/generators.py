"""`Generator` and `RandomState`, whose methods return Arrays with the values of NumPy's."""

import contextlib
import operator
from collections.abc import Callable
from typing import Any, Self

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from graphspan.numpy.core.array import Array
from graphspan.numpy.core.operands import UnsupportedError, as_array
from graphspan.numpy.deferred.options import warn_of_fetch
from graphspan.numpy.deferred.traces import context, leave_replays
from graphspan.numpy.functions.arguments import along, known, new_shape
from graphspan.numpy.random.drawing import draw, in_numpy, is_for_workers
from graphspan.numpy.random.state import State


class _Drawing:
    """What the two classes share."""

    _state: State

    @classmethod
    def _around(cls, source: Any) -> Self:
        """One that shares the state of NumPy's."""
        self = cls(source._bit_generator)  # type: ignore[call-arg]
        self._state = State(source)
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        with self._state.on_client() as source:
            return self._around, (source,)

    def _choice(self, a: Any, size: Any, replace: Any, p: Any, axis: int, **options: Any) -> Any:
        """`options` are the keywords that only `Generator.choice` has, but for `axis`."""
        if is_for_workers(self._state, size, a, p):
            with contextlib.suppress(UnsupportedError):
                items = as_array(a) if np.ndim(a) else None
                count = a if items is None else items.shape[normalize_axis_index(axis, items.ndim)]
                if items is None or options or items.ndim == 1:
                    picks = draw(self._state, "choice", count, size, replace, p, **options)
                    return picks if items is None else _taken(items, picks, axis).copy()
        options |= {"axis": axis} if options else {}
        return in_numpy(self._state, "choice", a, size, replace, p, **options)

    def _permutation(self, x: Any, **options: Any) -> Any:
        if isinstance(x, int | np.integer) or (type(x) is Array and x._is_scalar):
            return draw(self._state, "permutation", max(operator.index(x), 0))
        if np.ndim(x) and is_for_workers(self._state, None, x):
            with contextlib.suppress(UnsupportedError):
                items = as_array(x)
                axis = normalize_axis_index(options.get("axis", 0), items.ndim)
                return _taken(items, self._permutation(items.shape[axis]), axis)
        return in_numpy(self._state, "permutation", x, **options)

    def _shuffle(self, x: Any, **options: Any) -> None:
        if type(x) is Array and x.ndim and x.flags.writeable:
            if x.size:
                x[...] = self._permutation(x, **options)
        else:
            in_numpy(self._state, "shuffle", x, **options)


def _taken(items: Array, picks: Any, axis: int) -> Array:
    return items[along(axis % items.ndim, picks)]


class Generator(_Drawing, np.random.Generator):
    """As `numpy.random.Generator`. A distribution's `device=` may be a sharding."""

    def __init__(self, bit_generator: np.random.BitGenerator) -> None:
        super().__init__(bit_generator)
        self._state = State(np.random.Generator(bit_generator))

    def spawn(self, n_children: int) -> list[Any]:
        """As `numpy.random.Generator.spawn`."""
        if not self._state.is_known:
            leave_replays()
        return [Generator(child) for child in self.bit_generator.spawn(n_children)]

    def choice(
        self,
        a: Any,
        size: Any = None,
        replace: Any = True,
        p: Any = None,
        axis: Any = 0,
        shuffle: Any = True,
    ) -> Any:
        """As `numpy.random.Generator.choice`."""
        return self._choice(a, size, replace, p, axis, shuffle=shuffle)

    def permutation(self, x: Any, axis: Any = 0) -> Any:
        """As `numpy.random.Generator.permutation`."""
        return self._permutation(x, axis=axis)

    def shuffle(self, x: Any, axis: Any = 0) -> None:
        """As `numpy.random.Generator.shuffle`."""
        self._shuffle(x, axis=axis)

    def multivariate_normal(
        self, mean: Any, cov: Any, size: Any = None, *args: Any, **options: Any
    ) -> Any:
        """As `numpy.random.Generator.multivariate_normal`. The client factors `cov`."""
        shape = *(() if size is None else new_shape(size)), *np.shape(mean)
        is_fixed = type(cov) is not Array or context.trace is None
        if not (is_fixed and is_for_workers(self._state, shape, mean, cov)):
            return in_numpy(self._state, "multivariate_normal", mean, cov, size, *args, **options)
        matrix = cov
        if type(cov) is Array:
            warn_of_fetch(cov.nbytes, "factoring the covariance as")
            matrix = cov._fetch()
        zeros = np.zeros(np.shape(mean), complex if np.iscomplexobj(mean) else float)
        factor = _Basis(np.random.PCG64(0)).multivariate_normal(
            zeros, matrix, zeros.size, *args, **options
        )
        normals = draw(self._state, "standard_normal", shape)
        return normals @ factor + as_array(mean, np.float64)


class _Basis(np.random.Generator):
    """With unit vectors for its normal draws, it gives NumPy's own factor of a covariance."""

    def standard_normal(self, size: Any) -> Any:  # type: ignore[override]
        return np.eye(*size)


class RandomState(_Drawing, np.random.RandomState):
    """As `numpy.random.RandomState`. A distribution's `device=` may be a sharding."""

    def __init__(self, seed: Any = None) -> None:
        source = np.random.RandomState(_seed(seed))
        super().__init__(source._bit_generator)
        self._state = State(source)

    def rand(self, *shape: Any, **options: Any) -> Any:
        """As `numpy.random.RandomState.rand`."""
        return draw(self._state, "random_sample", shape or None, **options)

    def randn(self, *shape: Any, **options: Any) -> Any:
        """As `numpy.random.RandomState.randn`."""
        return draw(self._state, "standard_normal", shape or None, **options)

    def choice(self, a: Any, size: Any = None, replace: Any = True, p: Any = None) -> Any:
        """As `numpy.random.RandomState.choice`."""
        return self._choice(a, size, replace, p, 0)

    def permutation(self, x: Any) -> Any:
        """As `numpy.random.RandomState.permutation`."""
        return self._permutation(x)

    def shuffle(self, x: Any) -> None:
        """As `numpy.random.RandomState.shuffle`."""
        self._shuffle(x)


def _add_methods(ours: type, theirs: type) -> None:
    def method_for(name: str) -> Callable[..., Any]:
        def method(self: _Drawing, /, *args: Any, **kwargs: Any) -> Any:
            return draw(self._state, name, *args, **kwargs)

        method.__name__, method.__qualname__ = name, f"{ours.__name__}.{name}"
        method.__doc__ = f"As `numpy.random.{theirs.__name__}.{name}`."
        return method

    for name, member in vars(theirs).items():
        if callable(member) and not name.startswith("_") and name not in vars(ours):
            setattr(ours, name, method_for(name))


_add_methods(Generator, np.random.Generator)
_add_methods(RandomState, np.random.RandomState)


def default_rng(seed: Any = None) -> Generator:
    """As `numpy.random.default_rng`. Given one of NumPy's generators, it shares its state."""
    if isinstance(seed, Generator):
        return seed
    return Generator(np.random.default_rng(_seed(seed)).bit_generator)


def _seed(seed: Any) -> Any:
    if seed is None or isinstance(seed, np.random.Generator | np.random.BitGenerator):
        leave_replays()  # A replay would begin with the same state each time.
    return known(seed)
