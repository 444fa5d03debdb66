"""Starting queue runners."""

import threading
from collections.abc import Iterable
from typing import Any

from graphspan.graph.defaults import GraphKeys
from graphspan.session.default import get_default_session
from graphspan.session.session import Session
from graphspan.train.coordinator import Coordinator
from graphspan.train.monitored.monitored_session import MonitoredSession


def start_queue_runners(
    sess: Session | MonitoredSession | None = None,
    coord: Coordinator | None = None,
    daemon: bool = True,
    start: bool = True,
    collection: Any = GraphKeys.QUEUE_RUNNERS,
) -> list[threading.Thread]:
    """Start the runners in a collection of the session's graph, and return their threads.

    For a `MonitoredSession`, which starts them itself, it does nothing. Raises ValueError without
    `sess` or a default session.
    """
    sess = get_default_session() if sess is None else sess
    if sess is None:
        raise ValueError("start_queue_runners needs a session; pass one, or make one the default")
    if isinstance(sess, MonitoredSession):
        return []
    if not isinstance(sess, Session):
        raise TypeError(f"sess must be a Session; got {sess!r}")
    return threads_of(sess.graph.get_collection(collection), sess, coord, daemon, start)


def threads_of(
    runners: Iterable[Any],
    session: Session,
    coord: Coordinator | None,
    daemon: bool = True,
    start: bool = True,
) -> list[threading.Thread]:
    """Have each runner make its threads, and return them all."""
    return [
        thread
        for runner in runners
        for thread in runner.create_threads(session, coord, daemon=daemon, start=start)
    ]
