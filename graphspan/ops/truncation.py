"""For imports that are still to be moved."""

from graphspan.ops.division import truncatediv, truncatemod

__all__ = ["truncatediv", "truncatemod"]
