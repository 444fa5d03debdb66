"""What `Session.explain` returns."""

from graphspan.tracing.plan import Plan

__all__ = ["Plan"]
