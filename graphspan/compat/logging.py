"""A program's log, as in `tf.logging`. It is the standard logger named "graphspan"."""

import collections
import logging
import sys
from collections.abc import Callable
from logging import DEBUG, ERROR, FATAL, INFO, WARN
from typing import TYPE_CHECKING, Any

from graphspan._absent import explainer

__all__ = [
    "DEBUG",
    "ERROR",
    "FATAL",
    "INFO",
    "WARN",
    "debug",
    "error",
    "fatal",
    "get_verbosity",
    "info",
    "log",
    "log_every_n",
    "log_first_n",
    "log_if",
    "set_verbosity",
    "warn",
    "warning",
]


class _Fallback(logging.Handler):
    """Writes to stderr for as long as the program has set up no logging of its own."""

    def emit(self, record: logging.LogRecord) -> None:
        if _logger.handlers == [self] and not (_logger.propagate and logging.root.handlers):
            print(f"{record.levelname}:graphspan:{self.format(record)}", file=sys.stderr)


_logger = logging.getLogger("graphspan")
_fallback = _Fallback()


def get_logger() -> logging.Logger:
    """The logger of `logging.info` and its kin, and of graphspan's own messages."""
    _logger.addHandler(_fallback)
    return _logger


def set_verbosity(v: int | str) -> None:
    """Show messages of level `v` and above, such as `INFO`."""
    get_logger().setLevel(v)


def get_verbosity() -> int:
    """The lowest level that is shown."""
    return _logger.getEffectiveLevel()


def log(level: int, msg: object, *args: object, **kwargs: Any) -> None:
    """Log `msg % args` at `level`."""
    get_logger().log(level, msg, *args, **{"stacklevel": 2, **kwargs})


def log_if(level: int, msg: object, condition: object, *args: object) -> None:
    """`log`, if the condition holds."""
    if condition:
        log(level, msg, *args, stacklevel=3)


def log_every_n(level: int, msg: object, n: int, *args: object) -> None:
    """`log`, at the first call from this line and then once in every `n` calls."""
    if _earlier_calls() % n == 0:
        log(level, msg, *args, stacklevel=3)


def log_first_n(level: int, msg: object, n: int, *args: object) -> None:
    """`log`, at the first `n` calls from this line."""
    if _earlier_calls() < n:
        log(level, msg, *args, stacklevel=3)


_calls: collections.Counter[tuple[str, int]] = collections.Counter()


def _earlier_calls() -> int:
    caller = sys._getframe(2)
    _calls[line := (caller.f_code.co_filename, caller.f_lineno)] += 1
    return _calls[line] - 1


def _at(level: int) -> Callable[..., None]:
    def write(msg: object, *args: object, **kwargs: Any) -> None:
        log(level, msg, *args, **{"stacklevel": 3, **kwargs})

    write.__doc__ = f"Log `msg % args` at level {logging.getLevelName(level)}."
    return write


debug, info, warning, error, fatal = map(_at, (DEBUG, INFO, WARN, ERROR, FATAL))
warn = warning


if not TYPE_CHECKING:
    __getattr__ = explainer(__name__)
