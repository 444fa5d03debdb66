"""How every command fails: one message on standard error, no traceback, and an exit code."""

import functools
import os
import sys
from collections.abc import Callable
from typing import ParamSpec

import typer

from graphspan import errors

FAILED = 1
BAD_INPUT = 2  # As for an unknown option.
INTERRUPTED = 130

_P = ParamSpec("_P")


def reporting_failures(command: Callable[_P, None]) -> Callable[_P, None]:
    """Wrap a command, which then only has to raise.

    ValueError and TypeError mean that its input is wrong; OpError, OSError and MemoryError that
    the work failed. Anything else is a bug, and keeps its traceback, as every error does when
    GRAPHSPAN_TRACEBACK is set.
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
        except (errors.OpError, OSError, MemoryError, ValueError, TypeError) as error:
            if os.environ.get("GRAPHSPAN_TRACEBACK"):
                raise
            print(f"error: {_describe(error)}", file=sys.stderr)
            bad_input = isinstance(error, ValueError | TypeError)
            raise typer.Exit(BAD_INPUT if bad_input else FAILED) from None

    return run


def _describe(error: Exception) -> str:
    if isinstance(error, OSError) and error.filename is not None:
        return f"{error.filename}: {error.strerror}"
    return str(error) or type(error).__name__
