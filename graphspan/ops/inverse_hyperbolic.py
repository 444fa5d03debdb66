"""For imports that are still to be moved."""

from graphspan.ops.transcendental import acosh, asinh, atanh

__all__ = ["acosh", "asinh", "atanh"]
