"""Following the edges of a graph, without recursion."""

from collections.abc import Callable, Hashable, Iterable
from typing import TypeVar

_T = TypeVar("_T", bound=Hashable)


def upstream(roots: Iterable[_T], sources: Callable[[_T], Iterable[_T]]) -> dict[_T, list[_T]]:
    """Map the roots, and all that they depend on through `sources`, each to its direct users."""
    users: dict[_T, list[_T]] = {root: [] for root in roots}
    pending = list(users)
    while pending:
        item = pending.pop()
        for source in sources(item):
            if source not in users:
                users[source] = []
                pending.append(source)
            users[source].append(item)
    return users


def downstream(starts: Iterable[_T], users: dict[_T, list[_T]]) -> set[_T]:
    """The part of a result of `upstream` that is one of `starts`, or depends on one."""
    return set(upstream((start for start in starts if start in users), users.__getitem__))
