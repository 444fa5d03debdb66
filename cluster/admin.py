"""Asking a master to change its cluster, and about its sessions and its log."""

import time
from collections.abc import Iterator, Mapping, Sequence

from graphspan import errors
from graphspan.cluster.spec.jobs import JobSpec, job_specs
from graphspan.cluster.spec.settings import checked_setting
from graphspan.cluster.status import TIMEOUT_S
from graphspan.protocol import admin
from graphspan.protocol.client import ClusterConnector, MasterClient, ask_once
from graphspan.protocol.settings import Client
from graphspan.wire.address import Address

_FOLLOW_POLL_S = 0.25
# A master that is only restarting is back by then.
_GONE_AFTER_S = 60.0


def resize(
    master: Address, wanted: Mapping[str, int | JobSpec], force: bool, timeout_s: float | None
) -> dict[str, int]:
    """Return how many tasks each job now has. See `Cluster.resize`."""
    jobs = {job: spec.tasks for job, spec in job_specs(wanted).items()}
    admin.check_counts(jobs)
    limit_s = None if timeout_s is None else checked_setting("timeout_s", timeout_s)
    return dict(ask_once(str(master), admin.Resize(jobs, bool(force), limit_s, Client.here())))


def list_sessions(master: Address) -> Sequence[admin.OpenSession]:
    """Oldest first."""
    return ask_once(str(master), admin.ListSessions(), TIMEOUT_S)


def cancel_steps(master: Address, which: str) -> int:
    """Cancel a step, or every running step of a session, and return how many that was."""
    return ask_once(str(master), admin.CancelSteps(which, Client.here()), TIMEOUT_S)


def close_session(master: Address, label: str) -> None:
    """Its client is told who did it."""
    ask_once(str(master), admin.CloseSession(label, Client.here()), TIMEOUT_S)


def read_log(master: Address, source: str | None, follow: bool) -> Iterator[admin.LogLine]:
    """With `follow` it waits for more, also while the master restarts."""
    client = MasterClient(ClusterConnector(str(master)))
    position, last_seen = None, 0.0
    try:
        while position is None or follow:
            try:
                lines, end = client.ask(
                    admin.ReadLog(source, position), time.monotonic() + TIMEOUT_S
                )
            except errors.UnavailableError:
                if position is None or time.monotonic() > last_seen + _GONE_AFTER_S:
                    raise
            else:
                position, last_seen = end, time.monotonic()
                yield from lines
            time.sleep(_FOLLOW_POLL_S * follow)
    finally:
        client.close()
