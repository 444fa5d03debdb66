"""Pointing at the line of the user's program that graphspan is working for."""

import functools
import sys
import warnings
from types import FrameType

# Our context managers are entered through the second.
_OWN_MODULES = ("graphspan.", "contextlib")


def is_own_code(frame: FrameType) -> bool:
    """Whether the frame runs graphspan's code, and not the user's."""
    return bool(frame.f_globals.get("__name__", "").startswith(_OWN_MODULES))


def _user_frame() -> tuple[FrameType, int]:
    """The innermost frame outside graphspan, and its `stacklevel` from the caller."""
    frame, level = sys._getframe(2), 2
    while frame.f_back and is_own_code(frame):
        frame, level = frame.f_back, level + 1
    return frame, level


def user_line() -> tuple[str, int]:
    """The file and line of the innermost caller outside graphspan."""
    frame, _ = _user_frame()
    return frame.f_code.co_filename, frame.f_lineno


def warn(message: str, category: type[Warning] = UserWarning) -> None:
    """Warn at the user's line. Python's default filter shows it once for each such line."""
    warnings.warn(message, category, stacklevel=_user_frame()[1])


@functools.cache
def warn_once(message: str) -> None:
    """`warn`, once in a process. For a fixed text, about what a program passes on many lines."""
    warn(message)


def warn_ignored(reason: str, **options: object) -> None:
    """`warn` that each of these options that is true has no effect, and why."""
    for option, value in options.items():
        if value:
            warn(f"{option} has no effect: {reason}")
