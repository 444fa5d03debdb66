"""Passing what a session's Python printed on a task to its client."""

from collections.abc import Iterable

from graphspan.master.plans import RegisteredPlan
from graphspan.master.steps import Steps
from graphspan.protocol.messages import Printed

# A dataset's functions also print between steps. This many of those lines wait for the next step.
_MAX_WAITING = 256


def pass_on(steps: Steps, plans: Iterable[RegisteredPlan], message: Printed) -> None:
    """Send the text ahead of the reply of the session's oldest open step, or of its next one."""
    for step in steps.open.values():
        if step.plan.session.id == message.session:
            message.send(step.client)
            return
    session = next((p.session for p in plans if p.session.id == message.session), None)
    if session is not None and len(session.printed) < _MAX_WAITING:
        session.printed.append(message)
