"""Functions from higher layers that tensors and operations call.

Imports run one way, so the ops fill in `operators`, the session fills in `run`,
`graphspan.numpy` fills in `arrays`, and the TensorFlow importer `tensorflow`, when they are
imported. If that has not happened by the first call, it happens then.
"""

import importlib
from collections.abc import Callable
from typing import Any


class RemoteArray:
    """The base of `Array`, by which the layers below that know one."""

    __slots__ = ()


class _Table(dict[str, Callable[..., Any]]):
    def __init__(self, *providers: str) -> None:
        self._providers = providers

    def __missing__(self, name: str) -> Callable[..., Any]:
        for provider in self._providers:
            importlib.import_module(provider)
        return dict(self)[name]


def _load_and_run(fetch: Any, feed_dict: Any, session: Any) -> Any:
    importlib.import_module("graphspan.session.default")
    return run(fetch, feed_dict, session)


# By the name of the special method without underscores, such as "add" or "getitem". A reflected
# operator calls the same function with the operands in their written order. The ops that lie
# below them also find "gather", "gather_grad", "range" and "conj" here.
operators = _Table("graphspan.ops.operators", "graphspan.ops.indexing.indexed_slices")

# What a session, `cond` and `while_loop` do with Arrays. It is empty until there can be one.
arrays = _Table("graphspan.numpy")

# What `GraphDef` and `train.import_meta_graph` need of the importer of TensorFlow's graphs.
tensorflow = _Table("graphspan.tensorflow.graphs.meta_graphs")

# (fetch, feed_dict, session or None for the default one) -> result
run: Callable[[Any, Any, Any], Any] = _load_and_run
