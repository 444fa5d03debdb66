"""Pointing at the line of the user's program that graphspan is working for."""

import sys
import warnings
from typing import Any

# Our context managers are entered through the second.
_OWN_MODULES = ("graphspan.", "contextlib")
# What `warnings` has shown, so that each appears once for each line of the user's.
_shown: dict[Any, Any] = {}


def user_line() -> tuple[str, int]:
    """The file and line of the innermost caller outside graphspan."""
    frame = sys._getframe(2)
    while frame.f_back and frame.f_globals.get("__name__", "").startswith(_OWN_MODULES):
        frame = frame.f_back
    return frame.f_code.co_filename, frame.f_lineno


def warn(message: str) -> None:
    """Warn at the user's line."""
    warnings.warn_explicit(message, UserWarning, *user_line(), registry=_shown)
