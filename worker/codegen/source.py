"""Generated Python source, and the names that it uses."""

import itertools
from collections.abc import Callable, Iterable, Sequence
from types import TracebackType
from typing import Any, NamedTuple

from graphspan.graph.node import Node
from graphspan.wire.memory.buffers import trim_heap

_FILENAME = "<graphspan partition>"
# Compiling this many leaves some MB free in the heap of this thread, which no other one uses.
_MANY_LINES = 1000

LEAVE_LOOP = "if run.on_loop or not step.alive: yield"
CHECK_ALIVE = "if not step.alive: yield"


class Names(NamedTuple):
    """What things are called in the lines of one instruction."""

    inputs: list[str]
    outputs: list[str]
    # The local variables among the inputs that nothing later needs.
    dying: list[str]
    # The iteration counts of the enclosing loops, outermost first.
    counters: Sequence[str]
    # See `Source.refer`.
    refer: Callable[[str, Any], str]

    @property
    def targets(self) -> str:
        """The start of a line that unpacks a sequence into the outputs."""
        return f"{', '.join(self.outputs)}, = " if self.outputs else ""


def tuple_of(names: Sequence[str]) -> str:
    """The text of a tuple."""
    return f"({''.join([f'{name}, ' for name in names])})"


class Source:
    """The functions of one partition.

    Nothing that a user wrote enters the text: it holds only numbers and names that `refer` made.
    """

    def __init__(self, **helpers: Any) -> None:
        self._namespace = helpers
        self._names: dict[int, str] = {}
        self._counter = itertools.count()
        self._lines: list[str] = []
        self._nodes: list[Node | None] = []  # For each line.

    def refer(self, prefix: str, value: Any) -> str:
        """Return a global name for `value`."""
        if id(value) not in self._names:
            name = self._names[id(value)] = self.new_name(prefix)
            self._namespace[name] = value
        return self._names[id(value)]

    def new_name(self, prefix: str) -> str:
        """Return a name that is used nowhere else."""
        return f"{prefix}{next(self._counter)}"

    def add(self, lines: Iterable[tuple[str, Node | None]]) -> None:
        """Add lines, each with the node that it belongs to."""
        for line, node in lines:
            self._lines.append(line)
            self._nodes.append(node)

    def __str__(self) -> str:
        return "\n".join(self._lines)

    def load(self, name: str) -> Any:
        """Compile the text, and return one of its functions."""
        exec(compile(str(self), _FILENAME, "exec"), self._namespace)
        if len(self._lines) >= _MANY_LINES:
            trim_heap()
        return self._namespace[name]

    def unload(self) -> None:
        """Break the cycle between the functions and their globals, to free constants at once."""
        self._namespace.clear()

    def blame(self, traceback: TracebackType | None) -> Node | None:
        """The node whose line was running when an exception was raised."""
        node = None
        while traceback is not None:
            if traceback.tb_frame.f_globals is self._namespace:
                node = self._nodes[traceback.tb_lineno - 1]
            traceback = traceback.tb_next
        return node
