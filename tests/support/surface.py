"""graphspan's public names, signatures and flags as plain data, and what breaks a caller."""

import dataclasses
import enum
import functools
import importlib
import inspect
import re
import sys
import typing

import typer

import graphspan
from graphspan.cli import app

# The manual tells users to import it, though no `__all__` leads to it.
BACKEND = "graphspan.onnx.backend"
BY_POSITION, BY_NAME, EITHER = "POSITIONAL_ONLY", "KEYWORD_ONLY", "POSITIONAL_OR_KEYWORD"
REQUIRED, SOME_DEFAULT = "<required>", "<default>"
# Any other special method that a class defines is an operator or a protocol, which callers use.
_BOOKKEEPING = {
    *("__init__", "__new__", "__post_init__", "__repr__", "__reduce__", "__getnewargs__"),
    *("__setattr__", "__delattr__", "__getattr__", "__getstate__", "__setstate__", "__del__"),
}


def describe(released=()):
    """Map each path to None for a value, to its parameters for a callable, or to a flag's facts.

    A class that is only returned, never exported, goes by the first path that leads to it, as in
    `graphspan.Session.explain()`. So it is free to move and to change its name. It also goes by
    any path that it has in `released`, since a new name can lead to it sooner.
    """
    found, earlier = {}, {path.rpartition(".")[0] for path in released}
    for module in (graphspan, importlib.import_module(BACKEND)):
        found |= dict(_module(module.__name__, module))
    classes = {path: value for path, value in found.items() if inspect.isclass(value)}
    # What `Op`'s methods return goes by `Op`, and not by a subclass that is exported later.
    ops = {path for path, kind in classes.items() if graphspan.Op in kind.__mro__[1:]}
    seen, waiting = set(classes.values()), sorted(found.items(), key=lambda item: item[0] in ops)
    for path, value in waiting:
        more = dict(_members(path, value)) if inspect.isclass(value) else {}
        for index, kind in enumerate(_own_classes(_result_type(value))):
            returned = f"{path}({index or ''})"
            if kind not in seen or returned in earlier:
                seen.add(kind)
                waiting.append((returned, kind))
        waiting += more.items()
        found |= more
    return {path: _parameters(value) for path, value in found.items()} | dict(_flags())


def _module(path, module):
    if sys.modules.get(path) is module:
        yield f"import {path}", None
    names = getattr(module, "__all__", None)
    if names is None:
        names = [name for name, value in vars(module).items() if _is_defined_in(module, value)]
    for name in names:
        if not name.startswith("_"):
            yield f"{path}.{name}", (value := getattr(module, name))
            # `compat.v1` is graphspan over again.
            if inspect.ismodule(value) and name != "v1":
                yield from _module(f"{path}.{name}", value)


def _is_defined_in(module, value):
    return getattr(value, "__module__", None) == module.__name__


@dataclasses.dataclass
class _Field:
    annotation: object


def _members(path, kind):
    for base in reversed(kind.__mro__):
        if not base.__module__.startswith("graphspan"):
            continue
        for name, annotation in inspect.get_annotations(base).items():
            if not name.startswith("_"):
                yield f"{path}.{name}", _Field(annotation)
        for name in re.findall(r"self\.([a-z]\w*)(?::[^=\n]+)? = ", _constructor_source(base)):
            yield f"{path}.{name}", None
        for name, member in vars(base).items():
            is_operator = name.endswith("__") and inspect.isfunction(member)
            if is_operator and name not in _BOOKKEEPING:
                yield f"{path}.{name}", None
            elif not name.startswith("_") and name not in inspect.get_annotations(base):
                yield f"{path}.{name}", getattr(kind, name, None)


def _constructor_source(kind):
    try:
        return inspect.getsource(vars(kind)["__init__"])
    except (KeyError, OSError, TypeError):  # It has none, or a generated one.
        return ""


def _result_type(value):
    if isinstance(value, _Field):
        return value.annotation
    if isinstance(value, property | functools.cached_property):
        value = value.fget if isinstance(value, property) else value.func
    return inspect.get_annotations(value).get("return") if _is_function(value) else None


def _is_function(value):
    return inspect.isroutine(value) and callable(value)


def _own_classes(annotation):
    if inspect.isclass(annotation) and annotation.__module__.startswith("graphspan"):
        yield annotation
    for argument in typing.get_args(annotation):
        yield from _own_classes(argument)


def _parameters(value):
    is_constant = inspect.isclass(value) and issubclass(value, enum.Enum)
    if is_constant or not (_is_function(value) or inspect.isclass(value)):
        return None
    try:
        parameters = inspect.signature(value).parameters.values()
    except ValueError:  # It is built in.
        return None
    return [[p.name, p.kind.name, _default(p.default)] for p in parameters if p.name != "self"]


def _default(value):
    if value is inspect.Parameter.empty:
        return REQUIRED
    is_plain = value is None or isinstance(value, int | float | str | tuple | graphspan.DType)
    return repr(value) if is_plain else SOME_DEFAULT


def _flags():
    group = typer.main.get_command(app)
    for name, command in [("", group), *group.commands.items()]:
        path = f"$ graphspan {name}".strip()
        yield path, None
        arguments = [p for p in command.params if p.param_type_name == "argument"]
        for p in command.params:
            spellings = [arguments.index(p)] if p in arguments else p.opts + p.secondary_opts
            facts = {"required": p.required, "default": _default(p.default), "repeats": p.multiple}
            facts["is_flag"] = getattr(p, "is_flag", False)
            yield from ((f"{path} {spelling}", facts) for spelling in spellings)


def breaks(released, today):
    """Say what a program that was written against `released` could trip over."""
    for path, old in released.items():
        if path not in today:
            yield f"{path} is gone"
        elif isinstance(old, dict) and old != today[path]:
            yield f"{path} was {old}, and is {today[path]}"
        elif isinstance(old, list) and today[path] is None:
            yield f"{path} can no longer be called"
        elif isinstance(old, list):
            yield from (f"{path}: {problem}" for problem in _signature_breaks(old, today[path]))


def _signature_breaks(old, new):
    kept = set()
    for position, (name, kind, default) in enumerate(old):
        if kind.startswith("VAR_"):
            candidates = [p for p in new if p[1] == kind]
            moved = kind == "VAR_POSITIONAL" and candidates != new[position : position + 1]
            candidates = [] if moved else candidates
        elif kind == BY_NAME:
            candidates = [p for p in new if p[0] == name and p[1] in (BY_NAME, EITHER)]
        else:
            candidates = [
                p
                for p in new[position : position + 1]
                if p[1] in (kind, EITHER) and (kind == BY_POSITION or p[0] == name)
            ]
        if not candidates:
            yield f"{name} is gone, or has moved"
            continue
        kept.add(candidates[0][0])
        if default not in (REQUIRED, candidates[0][2]):
            yield f"the default of {name} was {default}, and is {candidates[0][2]}"
    for name, kind, default in new:
        if name not in kept and default == REQUIRED and not kind.startswith("VAR_"):
            yield f"{name} is new, and has no default"
