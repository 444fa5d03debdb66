"""Messages that get an answer, and how a master or a worker serves them."""

import dataclasses
import logging
from collections.abc import Callable
from typing import Any, Generic, NamedTuple, Self, TypeVar, get_args

from graphspan import errors
from graphspan.protocol.typed import TypedMessage, builder, decode
from graphspan.wire.framing.frames import Arrays, Message
from graphspan.wire.framing.link import Link
from graphspan.wire.loop.event_loop import Coroutine, Loop, outcome_of

logger = logging.getLogger(__name__)

R = TypeVar("R")
_Route = tuple[int, Callable[..., Any]]
_CLASSES = {kind.error_code: kind for kind in errors.OpError.__subclasses__()}


class ErrorRecord(NamedTuple):
    """An `OpError` on its way to another process."""

    code: int
    problem: str
    remedy: str | None = None
    node_id: int | None = None

    @classmethod
    def of(cls, error: BaseException) -> Self:
        """Anything but an OpError is our own fault, and is logged as such."""
        if isinstance(error, errors.OpError):
            return cls(error.error_code, error._problem, error.remedy, error._node_id)
        if isinstance(error, MemoryError):
            return cls(errors.RESOURCE_EXHAUSTED, f"out of memory: {error}")
        logger.error("unexpected error", exc_info=error)
        return cls(errors.INTERNAL, f"{type(error).__name__}: {error}")

    def exception(self) -> errors.OpError:
        """The reverse of `of`."""
        kind = _CLASSES.get(self.code, errors.UnknownError)
        error = kind(message=self.problem, remedy=self.remedy)
        error._node_id = self.node_id
        return error


class Answer(TypedMessage, kind=23):
    """The result or the error of the request with this id. A client's failed step gets one too."""

    id: int = 0
    result: Any = None
    error: ErrorRecord | None = None


class Request(TypedMessage, Generic[R]):
    """Its result is an `R`. If that has a field `arrays`, they travel as those of the answer."""

    # A client has one request open on a connection, and so need not number it.
    id: int = dataclasses.field(default=0, kw_only=True)

    @classmethod
    def served_by(cls, handler: Callable[[Link, Self], R | Coroutine[R]]) -> _Route:
        """An entry for a `Server`. The handler is a `Coroutine` if it has to wait."""
        return cls.kind, handler

    @classmethod
    def result_in(cls, answer: Answer) -> R:
        """Raises the OpError of a request that failed."""
        if answer.error is not None:
            raise answer.error.exception()
        record = builder(*get_args(vars(cls)["__orig_bases__"][0]))(answer.result)
        result: R = record._replace(arrays=answer.arrays) if answer.arrays else record
        return result


class Server:
    """Answers each request with its handler's result or error. Used only on the loop."""

    def __init__(self, loop: Loop, *routes: _Route) -> None:
        self._loop = loop
        self._handlers = dict(routes)

    def serve(self, link: Link, message: Message, arrays: Arrays) -> bool:
        """Begin a request, or return False for a message that has no handler."""
        if served := message[0] in self._handlers:
            self._loop.spawn(self._answer(link, message[1], message, arrays))
        return served

    def _answer(self, link: Link, id: int, message: Message, arrays: Arrays) -> Coroutine[None]:
        try:
            handler = self._handlers[message[0]]
            result = yield from outcome_of(handler, link, decode(message, arrays))
            if arrays := getattr(result, "arrays", ()):
                result = result._replace(arrays=())
            Answer(id, result, arrays=arrays).send(link, share=False)
        except Exception as error:
            Answer(id, error=ErrorRecord.of(error)).send(link)
            # The traceback and the future that carried it refer to each other, and to the arrays.
            error.__traceback__ = None
