"""The most that a cluster takes of anything. Each is far above real use."""

import errno
import resource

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


class PeerOutOfDescriptors(OSError):
    """The process at the other end of a connection has too many open files."""

    def __init__(self) -> None:
        super().__init__(errno.EMFILE, "it has too many open files")


def descriptor_shortage(action: str, error: BaseException) -> errors.OpError | None:
    """The error for `action`, if the cause of `error` is a lack of file descriptors."""
    if not isinstance(error, OSError) or error.errno not in (errno.EMFILE, errno.ENFILE):
        return None
    if isinstance(error, PeerOutOfDescriptors):
        cause, fix = error.strerror, "raise `ulimit -Hn` where the cluster is started"
    elif error.errno == errno.ENFILE:
        cause, fix = "this host has too many open files", "raise the sysctl fs.file-max"
    else:
        limit = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
        cause = f"this process has too many open files (its limit is {limit:,})"
        fix = "raise the limit with `ulimit -n`"
    return errors.ResourceExhaustedError(
        message=f"{action}: {cause}.",
        remedy=f"close the sessions and files that you no longer use, or {fix}.",
    )
