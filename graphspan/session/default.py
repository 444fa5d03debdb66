"""The default session, which `Tensor.eval` and `Operation.run` use."""

import threading
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from graphspan.graph import hooks

if TYPE_CHECKING:
    from graphspan.session.session import Session


class _DefaultSessions(threading.local):
    def __init__(self) -> None:
        # Each gives its session, or None once it is gone.
        self.stack: list[Callable[[], Session | None]] = []
        # The latest `InteractiveSession`, which lives even if its user keeps no name for it.
        self.interactive: Session | None = None


default_sessions = _DefaultSessions()


def get_default_session() -> "Session | None":
    """The innermost `with Session()`, `as_default()` or `InteractiveSession` of this thread."""
    sessions = (entry() for entry in reversed(default_sessions.stack))
    return next((session for session in sessions if session is not None), None)


def _run_one(fetch: Any, feed_dict: Any, session: "Session | None") -> Any:
    session = session or get_default_session()
    if session is None:
        raise ValueError(
            f"cannot run {fetch.name!r}: there is no default session. "
            "Do this inside `with Session():`, or pass session=."
        )
    return session.run(fetch, feed_dict)


hooks.run = _run_one
