"""How steps have ended, for the log and the metrics."""

import collections
from collections.abc import Iterator

from graphspan import errors
from graphspan.master.plans import MasterSession, RegisteredPlan
from graphspan.master.tasks import RemoteTask
from graphspan.protocol.events import Reading, log
from graphspan.wire.framing.link import Link

# Handing a duration to Ray takes a good part of a small step, so a busy cluster gives a sample.
_MAX_DURATIONS = 128


class Outcomes:
    """Used only on the loop. The tasks count the successes of leased steps."""

    def __init__(self) -> None:
        self.succeeded = 0
        # Of the latest steps that succeeded, since the last `readings`.
        self.durations_s: collections.deque[float] = collections.deque(maxlen=_MAX_DURATIONS)
        # By their clients' links. Only a client knows whether that failed one of its steps.
        self.ended_leases: dict[Link, tuple[int, RegisteredPlan, errors.OpError]] = {}
        self._failed: collections.Counter[str] = collections.Counter()

    def note_failure(
        self,
        step_id: int,
        plan: RegisteredPlan,
        error: errors.OpError,
        raiser: RemoteTask | None = None,
    ) -> None:
        """The text of an error that a task raised is not logged, since it can show values."""
        kind, session = type(error).__name__, plan.session
        self._failed[kind] += 1
        if raiser is None:
            log.warning("step %d of %s failed: %s: %s", step_id, session, kind, error._problem)
            return
        node_id = None if plan.key.program else error._node_id
        node = None if node_id is None else session.planner.label_of(node_id)
        place = raiser.name if node is None else f"{raiser.name}, in {node}"
        about = {"about": raiser.name}
        log.warning("step %d of %s failed on %s: %s", step_id, session, place, kind, extra=about)

    def note_refusal(self, session: MasterSession, error: errors.OpError) -> None:
        """A step could not be planned. The planner's text can show the values of constants."""
        self._failed[kind := type(error).__name__] += 1
        cause = f": {error._problem}" if isinstance(error, errors.UnavailableError) else ""
        log.warning("a step of %s could not start: %s%s", session, kind, cause)

    def readings(self) -> Iterator[Reading]:
        """Each duration is given once."""
        yield Reading("steps", self.succeeded)
        for kind, count in self._failed.items():
            yield Reading("step_errors", count, (kind,))
        while self.durations_s:
            yield Reading("step_seconds", self.durations_s.popleft())
