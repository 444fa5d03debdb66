"""The most that a cluster takes of anything. Each is far above real use."""

from graphspan import errors

# What describes a message and its tensors. The elements of large tensors do not count.
MAX_HEADER_BYTES = 64 << 20
# Of one session.
MAX_NODES = 5_000_000
# Of one master.
MAX_SESSIONS = 4096
MAX_STEPS = 4096


def refusal(what: str, limit: int, fix: str) -> errors.OpError:
    """The error for going beyond a limit."""
    return errors.ResourceExhaustedError(
        message=f"too many {what}: the limit is {limit:,}.", remedy=f"{fix}."
    )
