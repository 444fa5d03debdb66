"""Saying who holds the memory of a task."""

import collections
from collections.abc import Iterable, Mapping

from graphspan import errors
from graphspan._wording import clipped, size
from graphspan.master.plans import MasterSession
from graphspan.master.tasks import RemoteTask
from graphspan.protocol import admin
from graphspan.wire.loop.event_loop import Coroutine

_NAMED_HOLDERS = 3


def described(holding: admin.Holding, sessions: Mapping[int, MasterSession]) -> str:
    """Such as "the variable 'w' of session 0a1b2c3d (ana@laptop)"."""
    what = f"the {holding.kind} {clipped(holding.name)!r}" if holding.name else holding.kind
    owner = sessions.get(holding.session)
    return what if owner is None else f"{what} of {owner}"


def bytes_by_session(holdings: Iterable[admin.Holding]) -> collections.Counter[int]:
    """By the sessions' ids."""
    totals: collections.Counter[int] = collections.Counter()
    for holding in holdings:
        totals[holding.session] += holding.nbytes
    return totals


def with_holders(
    error: errors.OpError, task: RemoteTask, sessions: Mapping[int, MasterSession]
) -> Coroutine[errors.OpError]:
    """The task's error. If it has run out of memory, a note says who has the most there."""
    if not isinstance(error, errors.ResourceExhaustedError) or task.address is None:
        return error
    try:
        holdings: list[admin.Holding] = yield task.ask_briefly(admin.Holdings())
    except errors.OpError:
        return error
    # A closed session's shared variables each stand alone.
    groups: dict[object, list[admin.Holding]] = collections.defaultdict(list)
    for holding in holdings:
        groups[holding.session if holding.session in sessions else holding].append(holding)
    largest = sorted(groups.values(), key=lambda own: -sum(one.nbytes for one in own))
    lines = [_holder(own, sessions) for own in largest[:_NAMED_HOLDERS]]
    if not lines:
        return error
    note = f"\n  {'':12}".join(lines)
    noted = type(error)(message=f"{error._problem}\n  holders:    {note}", remedy=error.remedy)
    noted._node_id = error._node_id
    return noted


def _holder(holdings: list[admin.Holding], sessions: Mapping[int, MasterSession]) -> str:
    most = max(holdings, key=lambda holding: holding.nbytes)
    if (session := sessions.get(most.session)) is None:
        return f"{size(most.nbytes)}: {described(most, {})}, left by a closed session"
    total = sum(holding.nbytes for holding in holdings)
    return f"{size(total)}: {session}, with {size(most.nbytes)} in {described(most, {})}"
