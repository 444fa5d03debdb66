"""Parsing a message, with an error that says where a damaged one goes wrong."""

from typing import Any

from google.protobuf import message_factory, text_format
from google.protobuf.message import DecodeError

from graphspan.tensorflow.encoding import Malformed, corrupt, varint

# How deep messages may nest. It is protobuf's own limit for the binary form.
MAX_DEPTH = 100
_TOO_DEEP = f"messages nest more than {MAX_DEPTH} deep"
_VARINT, _DELIMITED, _FIXED_BYTES = 0, 2, {1: 8, 5: 4}


def parse_binary(kind: Any, data: bytes, what: str, start: int = 0) -> Any:
    """A message of this class. `data` begins at byte `start` of `what`. Raises DataLossError."""
    try:
        return kind.FromString(data)
    except (DecodeError, UnicodeDecodeError):
        offset, cause = _fault(kind.DESCRIPTOR, memoryview(data), 0, len(data), 0)
        raise corrupt(what, start + offset, cause) from None


def _fault(descriptor: Any, data: memoryview, at: int, end: int, depth: int) -> tuple[int, str]:
    """The offset of the innermost field that protobuf refuses, which it does not tell, and why."""
    if depth >= MAX_DEPTH:
        return at, _TOO_DEEP
    kind, first = message_factory.GetMessageClass(descriptor), at
    while (start := at) < end:
        try:
            tag, body = varint(data, at, end)
            if tag & 7 == _VARINT:
                at = varint(data, body, end)[1]
            elif tag & 7 == _DELIMITED:
                length, body = varint(data, body, end)
                at = body + length
            else:
                at = body + _FIXED_BYTES.get(tag & 7, 0)
            if at > end:
                return start, f"a field needs {at - body} bytes, and only {end - body} are left"
            kind.FromString(bytes(data[start:at]))
        except Malformed as error:
            return error.offset, error.cause
        except (DecodeError, UnicodeDecodeError):
            field = next((own for own in descriptor.fields if own.number == tag >> 3), None)
            if field is not None and field.message_type is not None and tag & 7 == _DELIMITED:
                return _fault(field.message_type, data, body, at, depth + 1)
            return start, f"this is not a field of a {descriptor.name}"
    return first, _TOO_DEEP  # Each field parses alone, so only its depth can be at fault.


def parse_text(kind: Any, data: bytes, what: str) -> Any:
    """A message from protobuf's text form. Unknown fields are skipped. Raises DataLossError."""
    offsets = [0]  # Of each line that the parser has taken.

    def lines() -> Any:
        for line in data.splitlines(keepends=True):
            offsets.append(offsets[-1] + len(line))
            yield line.decode("utf-8-sig").rstrip("\r\n")

    try:
        message = text_format.MergeLines(lines(), kind(), allow_unknown_field=True)
        # The text parser is limited only by Python's stack.
        return kind.FromString(message.SerializeToString())
    except (RecursionError, DecodeError):
        line, cause = len(offsets) - 1, _TOO_DEEP
    except text_format.ParseError as error:
        line = min(error.GetLine() or len(offsets), len(offsets) - 1)
        cause = f"in line {line}, {str(error).rpartition(' : ')[2][-200:].rstrip('.')}"
    except (ValueError, TypeError, OverflowError) as error:
        line = len(offsets) - 1
        cause = f"in line {line}, {error!s:.200}"
    raise corrupt(what, offsets[max(line - 1, 0)], cause)
