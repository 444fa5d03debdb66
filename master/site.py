"""What the planners of all sessions know about the cluster."""

from collections.abc import Callable, Container, Hashable, Mapping

from graphspan.protocol.placement import TaskTraits

# A variable's container, and what tells it from the others there.
Identity = tuple[str, Hashable]

_MAX_HOMES = 100_000


class Site:
    """Used only on the master's planning thread."""

    def __init__(self, traits: Callable[[], Mapping[str, TaskTraits]] = dict) -> None:
        """`traits` gives those of each task that has reported them."""
        self.traits = traits
        # Where automatic placement put each shared variable, so that other sessions find it.
        self.homes: dict[Identity, str] = {}

    def remember(self, homes: Mapping[Identity, str]) -> None:
        """Add to `homes`, forgetting the oldest if there are too many."""
        self.homes.update(homes)
        for key in list(self.homes)[:-_MAX_HOMES]:
            del self.homes[key]

    def forget(self, containers: Container[str]) -> None:
        """Drop the homes of the variables that a reset clears."""
        self.homes = {key: home for key, home in self.homes.items() if key[0] not in containers}
