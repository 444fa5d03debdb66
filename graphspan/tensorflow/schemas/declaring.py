"""Making protobuf classes from a short notation, without a compiler."""

from collections.abc import Mapping
from typing import Any

from google.protobuf import any_pb2, descriptor_pb2, descriptor_pool, message_factory, wrappers_pb2
from google.protobuf.internal.enum_type_wrapper import EnumTypeWrapper

_Field = descriptor_pb2.FieldDescriptorProto
_SCALARS = {name.removeprefix("TYPE_").lower(): number for name, number in _Field.Type.items()}

_pool = descriptor_pool.DescriptorPool()
_files = [
    _pool.AddSerializedFile(module.DESCRIPTOR.serialized_pb).name
    for module in (any_pb2, wrappers_pb2)
]


def declare(file: str, messages: Mapping[str, str], enums: Mapping[str, str] | None = None) -> Any:
    """Add messages and enums, which may use all earlier ones. Return the file, for `find`.

    A message is its fields, as `number name type`, with commas between them. The type may be
    `type*` (repeated) or `key>value` (a map), and the name of a oneof may follow it. An enum is
    `NAME=number ...`. `Outer.Inner` is nested, and comes after `Outer`.
    """
    proto = descriptor_pb2.FileDescriptorProto(
        name=file, package="tensorflow", syntax="proto3", dependency=_files
    )
    made: dict[str, Any] = {}
    for name, fields in messages.items():
        outer, _, own = name.rpartition(".")
        made[name] = (made[outer].nested_type if outer else proto.message_type).add(name=own)
        for field in filter(str.strip, fields.split(",")):
            _add_field(made[name], name, *field.split())
    for name, values in (enums or {}).items():
        outer, _, own = name.rpartition(".")
        enum = (made[outer] if outer else proto).enum_type.add(name=own)
        for label, _, number in (value.partition("=") for value in values.split()):
            enum.value.add(name=label, number=int(number))
    added = _pool.AddSerializedFile(proto.SerializeToString())
    _files.append(file)
    return added


def _add_field(
    message: Any, full_name: str, number: str, name: str, kind: str, oneof: str | None = None
) -> None:
    if ">" in kind:
        entry = message.nested_type.add(name=f"{name.title().replace('_', '')}Entry")
        entry.options.map_entry = True
        key, value = kind.split(">")
        _add_field(entry, "", "1", "key", key)
        _add_field(entry, "", "2", "value", value)
        kind = f"{full_name}.{entry.name}*"
    label = _Field.LABEL_REPEATED if kind.endswith("*") else _Field.LABEL_OPTIONAL
    field = message.field.add(name=name, number=int(number), label=label)
    if (kind := kind.removesuffix("*")) in _SCALARS:
        field.type = _SCALARS[kind]
    else:
        field.type_name = f".{kind}" if kind.startswith("google.") else f".tensorflow.{kind}"
    if oneof is not None:
        if oneof not in (known.name for known in message.oneof_decl):
            message.oneof_decl.add(name=oneof)
        field.oneof_index = [known.name for known in message.oneof_decl].index(oneof)


def find(file: Any, name: str) -> Any:
    """A file's message class, enum, or enum's value. Raises KeyError."""
    if name in file.message_types_by_name:
        return message_factory.GetMessageClass(file.message_types_by_name[name])
    if name in file.enum_types_by_name:
        return EnumTypeWrapper(file.enum_types_by_name[name])
    for enum in file.enum_types_by_name.values():
        if name in enum.values_by_name:
            return enum.values_by_name[name].number
    raise KeyError(name)
