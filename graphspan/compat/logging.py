"""A program's log, as in `tf.logging`. It is the standard logger named "graphspan"."""

import logging
import sys
from collections.abc import Callable
from logging import DEBUG, ERROR, FATAL, INFO, WARN
from typing import Any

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


def _at(level: int) -> Callable[..., None]:
    def write(msg: object, *args: object, **kwargs: Any) -> None:
        log(level, msg, *args, **{"stacklevel": 3, **kwargs})

    write.__doc__ = f"Log `msg % args` at level {logging.getLevelName(level)}."
    return write


debug, info, warning, error, fatal = map(_at, (DEBUG, INFO, WARN, ERROR, FATAL))
warn = warning
