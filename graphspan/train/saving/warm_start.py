"""Making variables start from the values in a checkpoint."""

import os
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from graphspan import errors
from graphspan.checkpoint import files
from graphspan.checkpoint.reader import Reader
from graphspan.graph.defaults import get_default_graph
from graphspan.graph.tensor import Tensor
from graphspan.ops.base.core import emit
from graphspan.ops.distributed.sharded import FromParts
from graphspan.ops.io.checkpoints import ReadCheckpoint
from graphspan.ops.state.variable_ops import initializer
from graphspan.ops.variables.initial_values import Registry
from graphspan.ops.variables.variable import Variable
from graphspan.train.saving.checkpoint_reader import load_checkpoint
from graphspan.train.saving.checkpoint_state import StrPath
from graphspan.train.saving.saveables import Saveable, saveables
from graphspan.train.saving.saver_steps import cpu_of


def init_from_checkpoint(ckpt_dir_or_file: StrPath, assignment_map: Any) -> None:
    """Make the initializers of some variables read a checkpoint, or a folder's latest.

    `assignment_map` is a dict, or a list of pairs. A saved name maps to a variable, to the parts of
    a partitioned one, or to the name of either. A saved scope such as "old/", or "/" for the root,
    maps to a scope of the graph, and so covers every variable in that.

    Call it before `global_variables_initializer`. Each task reads its own variables when their
    initializers run. Raises ValueError, and changes nothing, if a name, shape or dtype is wrong.
    """
    reader = load_checkpoint(ckpt_dir_or_file)._reader
    pairs = assignment_map.items() if isinstance(assignment_map, Mapping) else assignment_map
    parts: dict[Tensor, dict[int | None, Saveable]] = {}
    for saved, target in pairs:
        for name, variables in _matched(saved, target):
            for item in saveables({name: variables}):
                try:
                    reader.check_pieces(item.find(reader, reshape=False))
                except errors.InvalidArgumentError as error:
                    raise ValueError(error._problem) from None
                except errors.NotFoundError as error:
                    if name in reader.names():
                        raise
                    raise ValueError(error._problem) from None
                parts.setdefault(item.variable, {})[item.part] = item
    for tensor, items in parts.items():
        variable = tensor.graph._state(Registry).variables[tensor.op]
        _start_from(variable, list(items.values()), reader)


def _matched(saved: str, target: Any) -> Iterator[tuple[str, Any]]:
    """Each saved name, with its variable or that one's parts."""
    if not isinstance(saved, str):
        raise TypeError(f"the keys of assignment_map must be saved names or scopes; got {saved!r}")
    if not isinstance(target, str):
        yield saved, target
        return
    by_name: dict[str, list[Variable]] = {}
    for variable in get_default_graph()._state(Registry).variables.values():
        info = variable._save_slice_info
        by_name.setdefault(info.full_name if info else variable.op.name, []).append(variable)
    if not saved.endswith("/") and (name := target.removesuffix(":0")) in by_name:
        yield saved, by_name[name]
        return
    if not saved.endswith("/") or not (target.endswith("/") or not target):
        raise ValueError(
            f"cannot map {saved!r} to {target!r}: map a name to a variable of the graph, or a "
            "scope to a scope, where both end in '/'"
        )
    old, new = saved.lstrip("/"), target.lstrip("/")
    if not (inside := [name for name in by_name if name.startswith(new)]):
        raise ValueError(f"the graph has no variable in the scope {target!r}; build it first")
    for name in inside:
        yield old + name.removeprefix(new), by_name[name]


def _start_from(variable: Variable, items: Sequence[Saveable], reader: Reader) -> None:
    graph, path = variable.graph, os.fsencode(files.absolute(reader.path))
    entry = reader.entry(items[0].name)
    with (
        graph.as_default(),
        graph._scopes.set(devices=(), colocate=(), controls=(), region=None, exact=True),
        graph.name_scope(f"{variable.op.name}/"),
    ):
        values = []
        for item in items:
            op = ReadCheckpoint(
                path, item.name, entry.dtype, entry.shape, item.box and (*item.box,)
            )
            with graph.device(cpu_of(item)):
                values.append(emit(op, name="checkpoint_initializer"))
        [value, *_] = values
        if (sharding := items[0].sharding) is not None:
            value = emit(FromParts(sharding._encoded(), entry.shape), *values)
        with graph.colocate_with(variable):
            variable._initializer = initializer(variable.value(), value)
    variable._initial_value = variable._guarded_initial_value = value
    variable._initialized_value = None
