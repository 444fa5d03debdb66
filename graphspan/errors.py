"""The errors that a step can raise, under TensorFlow's names and codes."""

from typing import Any, ClassVar

from graphspan._wording import with_remedy

__all__ = [
    "ABORTED",
    "ALREADY_EXISTS",
    "CANCELLED",
    "DATA_LOSS",
    "DEADLINE_EXCEEDED",
    "FAILED_PRECONDITION",
    "INTERNAL",
    "INVALID_ARGUMENT",
    "NOT_FOUND",
    "OK",
    "OUT_OF_RANGE",
    "PERMISSION_DENIED",
    "RESOURCE_EXHAUSTED",
    "UNAUTHENTICATED",
    "UNAVAILABLE",
    "UNIMPLEMENTED",
    "UNKNOWN",
    "AbortedError",
    "AlreadyExistsError",
    "CancelledError",
    "DataLossError",
    "DeadlineExceededError",
    "FailedPreconditionError",
    "InternalError",
    "InvalidArgumentError",
    "NotFoundError",
    "OpError",
    "OutOfRangeError",
    "PermissionDeniedError",
    "ResourceExhaustedError",
    "UnauthenticatedError",
    "UnavailableError",
    "UnimplementedError",
    "UnknownError",
]

OK = 0
CANCELLED = 1
UNKNOWN = 2
INVALID_ARGUMENT = 3
DEADLINE_EXCEEDED = 4
NOT_FOUND = 5
ALREADY_EXISTS = 6
PERMISSION_DENIED = 7
RESOURCE_EXHAUSTED = 8
FAILED_PRECONDITION = 9
ABORTED = 10
OUT_OF_RANGE = 11
UNIMPLEMENTED = 12
INTERNAL = 13
UNAVAILABLE = 14
DATA_LOSS = 15
UNAUTHENTICATED = 16


class OpError(Exception):
    """A step or a request to the cluster failed.

    `op` is the `Operation` at fault and `node_def` its description; both are None when no single
    node is to blame. `remedy` says what to do next, or is None. `message` is the whole text, whose
    last line gives that remedy.
    """

    error_code: ClassVar[int] = UNKNOWN

    def __init__(
        self, node_def: Any = None, op: Any = None, message: str = "", *, remedy: str | None = None
    ) -> None:
        self.message = with_remedy(message, remedy)
        super().__init__(self.message)
        self.node_def = node_def
        self.op = op
        self.remedy = remedy
        # Masters and workers know a node only by its id. The session turns that into `op`.
        self._node_id: int | None = None

    @property
    def _problem(self) -> str:
        """The message without the remedy."""
        return self.message.removesuffix(with_remedy("", self.remedy))

    def __str__(self) -> str:
        return self.message

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (None, None, self.message), {"remedy": self.remedy}


class CancelledError(OpError):
    """The step was cancelled, for example because its session was closed."""

    error_code = CANCELLED


class UnknownError(OpError):
    """A failure that fits no other class."""

    error_code = UNKNOWN


class InvalidArgumentError(OpError):
    """A node got values that it cannot take, lacks a feed, or cannot be placed."""

    error_code = INVALID_ARGUMENT


class DeadlineExceededError(OpError):
    """The step did not finish within its timeout."""

    error_code = DEADLINE_EXCEEDED


class NotFoundError(OpError):
    """Something that was asked for by name does not exist."""

    error_code = NOT_FOUND


class AlreadyExistsError(OpError):
    """Something that was to be created exists already."""

    error_code = ALREADY_EXISTS


class PermissionDeniedError(OpError):
    """The caller may not do this."""

    error_code = PERMISSION_DENIED


class ResourceExhaustedError(OpError):
    """A task ran out of memory or of another resource."""

    error_code = RESOURCE_EXHAUSTED


class FailedPreconditionError(OpError):
    """The state is not ready, most often because a variable is not initialised."""

    error_code = FAILED_PRECONDITION


class AbortedError(OpError):
    """The step was ended by a conflict with another one."""

    error_code = ABORTED


class OutOfRangeError(OpError):
    """A read went past the end of its input."""

    error_code = OUT_OF_RANGE


class UnimplementedError(OpError):
    """graphspan does not support what was asked."""

    error_code = UNIMPLEMENTED


class InternalError(OpError):
    """A fault in graphspan itself."""

    error_code = INTERNAL


class UnavailableError(OpError):
    """The master or a task that the step needs cannot be reached."""

    error_code = UNAVAILABLE


class DataLossError(OpError):
    """Data was damaged or cut off."""

    error_code = DATA_LOSS


class UnauthenticatedError(OpError):
    """The token is missing or wrong."""

    error_code = UNAUTHENTICATED
