"""Warning about the options of TensorFlow's training classes that graphspan cannot act on."""

import warnings
from typing import Any

from graphspan.graph.graph import _user_line

# What `warnings` has shown, so that each appears once for each line of the user's.
_shown: dict[Any, Any] = {}


def warn_ignored(reason: str, **options: object) -> None:
    """Warn about each of these options that is true."""
    for option in filter(options.get, options):
        message = f"{option} has no effect: {reason}"
        warnings.warn_explicit(message, UserWarning, *_user_line(), registry=_shown)
