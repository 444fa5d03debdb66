"""Passing what a session's Python printed on a task to its client."""

from graphspan.master.plans import RegisteredPlan
from graphspan.master.steps import Steps
from graphspan.protocol import messages

# A dataset's functions also print between steps. This many of those lines wait for the next step.
_MAX_WAITING = 256


def pass_on(
    steps: Steps, plans: dict[int, RegisteredPlan], session_id: int, stream: str, text: str
) -> None:
    """Send the text ahead of the reply of the session's oldest open step, or of its next one."""
    message = messages.PRINTED, stream, text
    for step in steps.open.values():
        if step.plan.session.id == session_id:
            step.client.send(message)
            return
    session = next((p.session for p in plans.values() if p.session.id == session_id), None)
    if session is not None and len(session.printed) < _MAX_WAITING:
        session.printed.append(message)
