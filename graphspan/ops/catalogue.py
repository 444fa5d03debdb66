"""Registering every op, for a process that meets ops by their names."""

import functools
import importlib
import pkgutil

from graphspan import ops

# It has the ops that the master adds, such as Send and Recv.
_PARTITION_OPS = "graphspan.protocol.partition"
# Few graphs have queues or read data files, so a task loads these when one does.
_RARE = ("graphspan.ops.queues", "graphspan.ops.io.inputs")


def _modules() -> list[str]:
    own = [module.name for module in pkgutil.walk_packages(ops.__path__, f"{ops.__name__}.")]
    return [*own, _PARTITION_OPS]


@functools.cache
def load_common_ops() -> None:
    """Import the modules of those that a task has ready at its start."""
    for name in _modules():
        if not name.startswith(_RARE):
            importlib.import_module(name)


@functools.cache
def load_all_ops() -> None:
    """Import each module that has one."""
    for name in _modules():
        importlib.import_module(name)
