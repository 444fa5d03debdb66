"""The kinds of message. Each is a tuple that starts with its kind; `+` marks the arrays.

A change here or in the codec needs a new `wire.handshake.VERSION`.
"""

import logging
from typing import Any

from graphspan import errors

logger = logging.getLogger(__name__)

# Client to master. A connection has one request open at a time, answered by OK, FAILED or STALE.
# The reply for a traced plan also has the master's times, and each task's trace as a last array.
RUN = 0  # plan, timeout in seconds or None + feeds -> + fetches
# A session ends with the connection that opened it. Its locations are all that PREPARE has told it.
OPEN = 1  # settings, its former id, master and locations -> session, the master's incarnation
CLOSE = 2  # session
EXTEND = 3  # session, whether these are the last + nodes
PREPARE = (
    4  # session, a plan key -> plan, the constants that tasks lack, its one-shots and locations
)
UPLOAD = 5  # plan, digest, shape, first element, whether it is the last + a part of a constant
DESCRIBE = 6  # session, a plan key -> + the plan of each task
LIST_DEVICES = 7  # session, or None for all -> devices
RESET = 8  # containers
STATUS = 9  # whether to ask the workers too -> the master's pid, tasks, counts of what is held
EXPLAIN = 10  # session, feeds, fetches, targets -> placements, transfers
CLOCKS = 11  # plan, whether to describe it -> each task's offset to the master + their plans
CLOCK = 12  # -> the time. The master also asks this of workers.
VARIABLES = 13  # session or None, names or None, whether to free them -> a row for each. Likewise.

OK = 17  # results
FAILED = 18  # an error
STALE = 19  # The plan is gone and the step did not start: prepare it again.

# Notices: from a worker to the master, and from there to a client, ahead of a reply.
PRINTED = -1  # session (only to the master), stream, text
WARNED = -2  # text

# Worker to master.
JOIN = 20  # task, pid, address, traits, its incarnation, its known restarts, its variables
DONE = 21  # step + fetches
STEP_FAILED = 22  # step, an error
ANSWER = 23  # request, an error or None, result
PEER_LOST = 24  # task, the cause or None
HOLDS = 25  # session, the one-shot pipelines that it has there

# Master to worker.
START = 30  # plan, step + feeds
DROP_PLAN = 31  # plan
DROP_SESSION = 32  # session
JOINED = 29  # the master's incarnation, the task's restarts, what HOLDS said of each open session
# These carry a request id first, and get an ANSWER.
REGISTER = 33  # plan, its time, session, settings, peers, traced + task plan -> missing constants
STORE_PART = 34  # plan, digest, shape, first element + a part of a constant
ABORT = 35  # step, the next step id, the steps that are still open
CLEAR = 36  # containers
COUNT = 37  # -> counts of what is held

# Worker to worker.
TENSOR = 40  # plan, step, key + the tensor, or nothing for a control edge
# A link that begins with STREAMS serves input pipelines. PULL and APPLY each get one ITEM back.
STREAMS = 41
PULL = 42  # request, whether to share memory, export, stream
APPLY = 43  # request, whether to share memory, exported variables + a node, its other inputs
END_STREAM = 44  # stream
ITEM = 45  # request, an error or None + an element or the node's outputs, or nothing at the end

EncodedError = tuple[int, str, str | None, int | None]

_CLASSES = {kind.error_code: kind for kind in errors.OpError.__subclasses__()}


def node_error(
    kind: type[errors.OpError], node_id: int, message: str, remedy: str | None = None
) -> errors.OpError:
    """An error that blames a node of the user's graph. The session adds the user's line."""
    error = kind(message=message, remedy=remedy)
    error._node_id = node_id
    return error


def encode_error(error: BaseException) -> EncodedError:
    """The wire form. Anything but an OpError is our own fault, and is logged as such."""
    if isinstance(error, errors.OpError):
        return error.error_code, error._problem, error.remedy, error._node_id
    if isinstance(error, MemoryError):
        return errors.RESOURCE_EXHAUSTED, f"out of memory: {error}", None, None
    logger.error("unexpected error", exc_info=error)
    return errors.INTERNAL, f"{type(error).__name__}: {error}", None, None


def decode_error(encoded: Any) -> errors.OpError:
    """The reverse of `encode_error`."""
    code, message, remedy, node_id = encoded
    return node_error(_CLASSES.get(code, errors.UnknownError), node_id, message, remedy)
