"""A session for notebooks."""

import contextlib
import weakref

from graphspan.graph.graph import Graph, default_graphs
from graphspan.session.default import default_sessions
from graphspan.session.options.config import ConfigProto
from graphspan.session.session import Session
from graphspan.session.settings import default_config


class InteractiveSession(Session):
    """A session that is its thread's default one until it closes, with no `with` block.

    A `graph` that is given becomes the default graph too. An earlier one that you no longer refer
    to ends, so a cell that makes one can be run again and again. Without a `config`, it sets
    `place_pruned_graph`, so that a node with a mistaken device spoils only the steps that use it.
    """

    def __init__(
        self, target: str = "", graph: Graph | None = None, config: ConfigProto | None = None
    ) -> None:
        if config is None:
            config = default_config()
            config.graph_options.place_pruned_graph = True
        super().__init__(target, graph, config)
        stack, entry = default_sessions.stack, weakref.ref(self)
        stack.append(entry)
        default_sessions.interactive = self
        undo = contextlib.ExitStack()
        undo.callback(stack.remove, entry)
        if graph is not None:
            default_graphs.stack.append(graph)
            undo.callback(_remove_last, default_graphs.stack, graph)
        self._step_down = weakref.finalize(self, undo.close)

    def close(self) -> None:
        """Close the session, and make it the default one no more."""
        self._step_down()
        if default_sessions.interactive is self:
            default_sessions.interactive = None
        super().close()


def _remove_last(stack: list[Graph], graph: Graph) -> None:
    del stack[max(index for index, entry in enumerate(stack) if entry is graph)]
