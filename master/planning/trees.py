"""Arranging a plan's tasks in trees, so that no process starts or hears from more than a few."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from graphspan.master.planning.routes import Route
from graphspan.protocol.relays import Branch

FAN_OUT = 8


class Trees(NamedTuple):
    """How a step's start spreads, and how its reports gather."""

    # The tasks that get the start first, each with the step's feeds that go with it.
    starts: Sequence[tuple[str, Sequence[int]]]
    # The tasks that report to whoever started the step.
    reporters: Sequence[str]
    branches: Mapping[str, Branch]


def arrange(routes: Mapping[str, Route], roots: int) -> Trees:
    """Each tree has at most `roots` roots, apart from the tasks that must report for themselves."""
    branches = {task: Branch(results=route.fetches) for task, route in routes.items()}

    def spread(tasks: Sequence[str], ways: int) -> Iterator[tuple[str, Sequence[int]]]:
        for head, rest in _split(tasks, ways):
            below = list(spread(rest, FAN_OUT))
            own = routes[head].feeds
            feeds = dict.fromkeys(itertools.chain(own, *(feeds for _, feeds in below)))
            position = {feed: at for at, feed in enumerate(feeds)}
            branches[head] = branches[head]._replace(
                feed_count=len(own),
                starts=[(task, [position[feed] for feed in feeds]) for task, feeds in below],
            )
            yield head, list(feeds)

    def gather(tasks: Sequence[str], ways: int, parent: str | None) -> Iterator[str]:
        for head, rest in _split(tasks, ways):
            children = list(gather(rest, FAN_OUT, head))
            branches[head] = branches[head]._replace(parent=parent, children=len(children))
            yield head

    starts = list(spread([t for t, r in routes.items() if not r.plan.starts_on_tensor], roots))
    reporting = [task for task, route in routes.items() if not route.plan.ends_silently]
    # Backwards, so that the task that starts last, and likely ends last, is a root.
    relayed = [task for task in reversed(reporting) if not routes[task].prints]
    reporters = [*gather(relayed, roots, None), *(t for t in reporting if routes[t].prints)]
    return Trees(starts, reporters, branches)


def _split(tasks: Sequence[str], ways: int) -> Iterator[tuple[str, Sequence[str]]]:
    """Runs of neighbours, which tend to share a host: the first of each, and its others."""
    ways = min(ways, len(tasks))
    for way in range(ways):
        start, stop = len(tasks) * way // ways, len(tasks) * (way + 1) // ways
        yield tasks[start], tasks[start + 1 : stop]
