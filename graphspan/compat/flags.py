"""Command-line flags, as in `tf.flags`: the names of `absl.flags`, which is loaded on first use.

Unlike Abseil's, `FLAGS` parses `sys.argv` when it is first read, and ignores unknown flags then.
"""

import sys
from collections.abc import Callable, Iterator
from typing import Any

__all__ = [
    "FLAGS",
    "DEFINE_bool",
    "DEFINE_boolean",
    "DEFINE_float",
    "DEFINE_integer",
    "DEFINE_string",
]

_OLD_KEYWORDS = {"flag_name": "name", "default_value": "default", "docstring": "help"}


def _absl() -> Any:
    from absl import flags

    flags.disclaim_key_flags()  # A flag belongs to the module that called this one.
    return flags


class _Flags:
    """The values of all flags, as attributes."""

    def __getattr__(self, name: str) -> Any:
        values = _absl().FLAGS
        if name in values and not values.is_parsed():
            values(sys.argv, known_only=True)
        return getattr(values, name)

    def __setattr__(self, name: str, value: Any) -> None:
        setattr(_absl().FLAGS, name, value)

    def __delattr__(self, name: str) -> None:
        delattr(_absl().FLAGS, name)

    def __call__(self, argv: list[str], known_only: bool = False) -> Any:
        return _absl().FLAGS(argv, known_only)

    def __getitem__(self, name: str) -> Any:
        return _absl().FLAGS[name]

    def __iter__(self) -> Iterator[str]:
        yield from _absl().FLAGS

    def __len__(self) -> int:
        return len(_absl().FLAGS)

    def __dir__(self) -> list[str]:
        return dir(_absl().FLAGS)

    def __str__(self) -> str:
        return str(_absl().FLAGS)


FLAGS: Any = _Flags()


def _definer(kind: str) -> Callable[..., Any]:
    def define(*args: Any, **options: Any) -> Any:
        options = {_OLD_KEYWORDS.get(key, key): value for key, value in options.items()}
        return getattr(_absl(), f"DEFINE_{kind}")(*args, **options)

    define.__name__ = define.__qualname__ = f"DEFINE_{kind}"
    define.__doc__ = f"Add a {kind} flag, given its name, its default and its help text."
    return define


DEFINE_string = _definer("string")
DEFINE_integer = _definer("integer")
DEFINE_float = _definer("float")
DEFINE_bool = DEFINE_boolean = _definer("boolean")


def __getattr__(name: str) -> Any:
    if name.startswith("_"):
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(_absl(), name)
