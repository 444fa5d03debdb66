"""Union-find, for gathering nodes into groups."""


class DisjointSets:
    """Sets of integers. Each is alone in its set until it is joined to another."""

    def __init__(self) -> None:
        self._parents: dict[int, int] = {}

    def leader_of(self, member: int) -> int:
        """The one member that stands for the whole set."""
        parents = self._parents
        while member in parents:
            parent = parents[member]
            parents[member] = grandparent = parents.get(parent, parent)
            member = grandparent
        return member

    def join(self, member: int, other: int) -> None:
        """Make one set of the two, which keeps the leader of `other`."""
        own, leader = self.leader_of(member), self.leader_of(other)
        if own != leader:
            self._parents[own] = leader
