"""A `CostModel` as a JSON file: its fields under their own names, with a format and a version."""

import dataclasses
import json
import os
import sys
import typing
from pathlib import Path
from typing import Any

from graphspan import errors
from graphspan.checkpoint.drafts import replacing
from graphspan.tracing.cost_model import CostModel
from graphspan.wire.limits import descriptor_shortage

FORMAT = "graphspan-cost-model"
VERSION = 1

_REMAKE = "build it again with GraphOptions(build_cost_model=N) and session.cost_model.save(path)."
_LARGEST = {int: 2**63 - 1, float: sys.float_info.max}


def save(model: CostModel, path: str | os.PathLike[str]) -> None:
    """Replace the file in one move, so that a reader finds the old model or the new one."""
    fields = json.loads(json.dumps(dataclasses.asdict(model)))
    try:
        _model(fields)
    except ValueError as error:
        message = f"cannot save a cost model to {os.fspath(path)}: {error}."
        raise errors.InvalidArgumentError(message=message) from None
    text = json.dumps({"format": FORMAT, "version": VERSION, **fields}, indent=1) + "\n"
    try:
        with replacing(path) as file:
            file.write(text.encode())
    except OSError as error:
        raise _file_error(f"cannot save a cost model to {os.fspath(path)}", error) from error


def load(path: str | os.PathLike[str]) -> CostModel:
    """Read and check the file. `CostModel.load` lists the errors."""
    failed = f"cannot load a cost model from {os.fspath(path)}"
    try:
        document = json.loads(Path(path).read_bytes())
    except OSError as error:
        raise _file_error(failed, error) from error
    except (ValueError, RecursionError) as error:
        message = f"{failed}: it is cut off, damaged or not JSON ({error})."
        raise errors.DataLossError(message=message, remedy=_REMAKE) from None
    if not isinstance(document, dict) or document.get("format") != FORMAT:
        raise errors.InvalidArgumentError(
            message=f'{failed}: it is some other JSON file, with no "format": "{FORMAT}".',
            remedy="give the path of a file that CostModel.save wrote.",
        )
    try:
        version = _number(int, document.get("version"), "version")
        if version > VERSION:
            raise errors.UnimplementedError(
                message=f"{failed}: it has version {version}, and this graphspan reads up to "
                f"version {VERSION}.",
                remedy="upgrade graphspan, or build the model again with this one.",
            )
        if version < 1:
            raise ValueError("version should be 1 or more, but is 0")
        return _model(document)
    except ValueError as error:
        raise errors.DataLossError(message=f"{failed}: {error}.", remedy=_REMAKE) from None


def _file_error(failed: str, error: OSError) -> errors.OpError:
    kinds: dict[type[OSError], type[errors.OpError]] = {
        FileNotFoundError: errors.NotFoundError,
        PermissionError: errors.PermissionDeniedError,
    }
    kind = kinds.get(type(error), errors.FailedPreconditionError)
    return descriptor_shortage(failed, error) or kind(message=f"{failed}: {error.strerror}.")


def _model(document: dict[str, Any]) -> CostModel:
    """Raises ValueError, which names the field at fault."""
    model: CostModel = _read(CostModel, document, "")
    ids: set[int] = set()
    for index, node in enumerate(model.node):
        if node.id in ids:
            raise ValueError(f"node[{index}].id is {node.id}, as an earlier node's is")
        ids.add(node.id)
    for index, node in enumerate(model.node):
        inputs = {*node.control_input, *(source.preceding_node for source in node.input_info)}
        if unknown := inputs - ids:
            raise ValueError(f"node[{index}] has node {min(unknown)} as an input, but no such id")
    return model


def _read(kind: Any, value: Any, where: str) -> Any:
    """Turn what JSON gave into `kind`, which is the annotation of a field."""
    if kind in _LARGEST:
        return _number(kind, value, where)
    if kind == tuple[int, ...] and isinstance(value, list):
        # A shape, where -1 is a dimension that was never measured.
        return tuple(-1 if n == -1 else _number(int, n, f"a dimension of {where}") for n in value)
    if kind is str:
        _expect(isinstance(value, str), "a string", value, where)
        return value
    if typing.get_origin(kind):
        _expect(isinstance(value, list), "a list", value, where)
        item_kind = typing.get_args(kind)[0]
        return [_read(item_kind, item, f"{where}[{n}]") for n, item in enumerate(value)]
    _expect(isinstance(value, dict), "an object", value, where)
    fields = {}
    for field in dataclasses.fields(kind):
        inner = f"{where}.{field.name}" if where else field.name
        if field.name not in value:
            raise ValueError(f"{inner} is missing")
        fields[field.name] = _read(field.type, value[field.name], inner)
    return kind(**fields)


def _number(kind: Any, value: Any, where: str) -> Any:
    # JSON has one type of number, so 3.0 is as good as 3. NaN fails the comparison.
    valid = type(value) in _LARGEST and 0 <= value <= _LARGEST[kind]
    if kind is int:
        _expect(valid and value == int(value), "a whole number, 0 or more", value, where)
    else:
        _expect(valid, "a finite number, 0 or more", value, where)
    return kind(value)


def _expect(holds: bool, expected: str, value: Any, where: str) -> None:
    if not holds:
        containers: dict[type, str] = {list: "a list", dict: "an object"}
        found = containers.get(type(value)) or json.dumps(value)[:40]
        raise ValueError(f"{where} should be {expected}, but is {found}")
