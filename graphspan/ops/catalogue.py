"""Registering every op, for a process that meets ops by their names."""

import functools
import importlib
import pkgutil

from graphspan import ops

# It has the ops that the master adds, such as Send and Recv.
_PARTITION_OPS = "graphspan.protocol.partition"


@functools.cache
def load_all_ops() -> None:
    """Import each module that has one."""
    own = [module.name for module in pkgutil.walk_packages(ops.__path__, f"{ops.__name__}.")]
    for name in (*own, _PARTITION_OPS):
        importlib.import_module(name)
