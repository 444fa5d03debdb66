"""Sessions, and the plans that they have registered with the tasks."""

import secrets
from typing import Any

from numpy.typing import NDArray

from graphspan.master.planner import Planner
from graphspan.master.prune import Signature
from graphspan.master.routes import Route
from graphspan.master.tasks import RemoteTask
from graphspan.protocol.settings import SessionSettings


def _unique_id() -> int:
    # Random, so that nothing from before a restart of the master is mistaken for something new.
    return secrets.randbits(63)


class Session:
    """One client's graph and plans."""

    def __init__(self, settings: SessionSettings, planner: Planner) -> None:
        self.id = _unique_id()
        self.settings = settings
        self.planner = planner
        self.plans: dict[Signature, Plan] = {}
        self.closed = False


class Plan:
    """One kind of step, in the form that starting and finishing one needs."""

    def __init__(
        self,
        session: Session,
        signature: Signature,
        routes: dict[RemoteTask, Route],
        encoded: dict[RemoteTask, NDArray[Any]],
    ) -> None:
        self.id = _unique_id()
        self.session = session
        self.signature = signature
        self.share = session.settings.share_memory
        self.encoded = encoded
        self.tasks = list(routes)
        self.peers = {task: route.peers for task, route in routes.items()}
        self.starts = [(t, r.feeds) for t, r in routes.items() if not r.plan.starts_on_tensor]
        self.reports = {t: r.fetches for t, r in routes.items() if not r.plan.ends_silently}
        # The large constants that tasks still lack, by digest.
        self.missing: dict[bytes, list[RemoteTask]] = {}
        self.last_step = -1
