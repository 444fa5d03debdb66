"""Turning messages into the plain tuples that travel, and back.

Nothing that a peer sends names a class: a message's kind picks one of ours, and the types of its
fields say which of its tuples are records.
"""

import dataclasses
import functools
import types
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, dataclass_transform, get_args, get_origin

from graphspan.wire.framing.frames import Arrays, Message, ProtocolError, unpacked
from graphspan.wire.framing.link import Link

_KINDS: dict[int, type["TypedMessage"]] = {}


@dataclass_transform(field_specifiers=(dataclasses.field,))
@dataclasses.dataclass
class TypedMessage:
    """A subclass is a dataclass, which travels as its `kind`, its fields, and its `arrays`.

    A field holds what msgpack can, or a record, which is a NamedTuple. A list arrives as a tuple.
    """

    kind: ClassVar[int]
    _types: ClassVar[dict[str, Any]]
    arrays: Arrays = dataclasses.field(default=(), kw_only=True)

    def __init_subclass__(cls, kind: int | None = None) -> None:
        super().__init_subclass__()
        fields = dataclasses.fields(dataclasses.dataclass(cls, repr=False, eq=False))
        cls._types = {field.name: field.type for field in fields if field.name != "arrays"}
        if kind is not None:
            assert kind not in _KINDS
            cls.kind, _KINDS[kind] = kind, cls

    def encode(self) -> Message:
        """All but the arrays."""
        return self.kind, *[getattr(self, name) for name in self._types]

    def send(self, link: Link, share: bool = True) -> None:
        """See `Link.send`."""
        link.send(self.encode(), self.arrays, share)


def decode(message: Message, arrays: Arrays = ()) -> TypedMessage:
    """The reverse of `TypedMessage.encode`. Raises ProtocolError."""
    if (cls := _KINDS.get(message[0])) is None:
        raise unknown(message)
    try:
        values = zip(cls._types.items(), message[1:], strict=True)
        fields = {name: builder(annotation)(value) for (name, annotation), value in values}
    except (TypeError, ValueError):
        raise ProtocolError(f"a malformed {cls.__name__} message") from None
    return cls(**fields, arrays=list(map(unpacked, arrays)))


def unknown(message: Message) -> ProtocolError:
    """The error for a message that does not belong on the link that it came by."""
    return ProtocolError(f"unknown message {message[0]!r}")


@functools.cache
def builder(annotation: Any) -> Callable[[Any], Any]:
    """What makes a record, a `record | None` or a `Sequence[record]` out of plain tuples."""
    if hasattr(annotation, "_fields"):
        fields = [builder(own) for own in annotation.__annotations__.values()]
        return lambda value: annotation._make(f(v) for f, v in zip(fields, value, strict=True))
    origin = get_origin(annotation)
    if origin in (types.UnionType, Sequence):
        build = builder(get_args(annotation)[0])
        if origin is Sequence:
            return lambda value: tuple(map(build, value))
        return lambda value: None if value is None else build(value)
    return lambda value: value
