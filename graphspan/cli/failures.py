"""How every command fails: one message on standard error, no traceback, and an exit code."""

import contextlib
import functools
import os
import signal
import sys
import threading
from collections.abc import Callable, Iterator
from typing import Any, ParamSpec

import typer

from graphspan import errors

FAILED = 1
BAD_INPUT = 2  # As for an unknown option.
INTERRUPTED = 130

_P = ParamSpec("_P")


def reporting_failures(command: Callable[_P, None]) -> Callable[_P, None]:
    """Wrap a command, which then only has to raise.

    ValueError and TypeError mean that its input is wrong; OpError, OSError, MemoryError and
    the ImportError of a missing extra that the work failed. Anything else is a bug, and keeps its
    traceback, as every error does when GRAPHSPAN_TRACEBACK is set.
    """

    @functools.wraps(command)
    def run(*args: _P.args, **kwargs: _P.kwargs) -> None:
        try:
            command(*args, **kwargs)
        except KeyboardInterrupt:
            print("interrupted", file=sys.stderr)
            raise typer.Exit(INTERRUPTED) from None
        except BrokenPipeError:
            raise  # The reader has seen enough, and typer exits quietly.
        except (errors.OpError, OSError, MemoryError, ImportError, ValueError, TypeError) as error:
            if os.environ.get("GRAPHSPAN_TRACEBACK"):
                raise
            print(f"error: {_describe(error)}", file=sys.stderr)
            bad_input = isinstance(error, ValueError | TypeError)
            raise typer.Exit(BAD_INPUT if bad_input else FAILED) from None

    return run


@contextlib.contextmanager
def ending_in_order() -> Iterator[None]:
    """Let `kill` and `timeout` remove a half-written file and local workers, as Ctrl-C does."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return

    def end(number: int, frame: Any) -> None:
        raise SystemExit(128 + number)

    previous = signal.signal(signal.SIGTERM, end)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, previous)


def without_source(message: str) -> str:
    """The message without its line of Python, which here is never the user's."""
    lines = message.splitlines()
    return "\n".join(x for x in lines if not x.lstrip().startswith("created at:"))


def _describe(error: Exception) -> str:
    if isinstance(error, OSError) and error.filename is not None:
        return f"{error.filename}: {error.strerror}"
    return str(error) or type(error).__name__
