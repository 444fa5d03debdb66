"""Context managers that can be entered more than once."""

import contextlib
import functools
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from typing import Any, ParamSpec, TypeVar

_P = ParamSpec("_P")
_T = TypeVar("_T")


class _Reusable(AbstractContextManager[_T]):
    def __init__(self, make: Callable[[], AbstractContextManager[_T]]) -> None:
        self._make = make
        self._open: list[AbstractContextManager[_T]] = []

    def __enter__(self) -> _T:
        manager = self._make()
        value = manager.__enter__()
        self._open.append(manager)
        return value

    def __exit__(self, *exception: Any) -> bool | None:
        return self._open.pop().__exit__(*exception)


def reusable_contextmanager(
    generator: Callable[_P, Iterator[_T]],
) -> Callable[_P, AbstractContextManager[_T]]:
    """Like `contextlib.contextmanager`, but each `with` on one result runs the generator anew."""
    single_use = contextlib.contextmanager(generator)

    @functools.wraps(generator)
    def reusable(*args: _P.args, **kwargs: _P.kwargs) -> AbstractContextManager[_T]:
        return _Reusable(lambda: single_use(*args, **kwargs))

    return reusable
