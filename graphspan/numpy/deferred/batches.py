"""Turning pending values into a program, and finding those that anything else still needs."""

import collections
import sys
import weakref
from collections.abc import Iterable, Sequence

from graphspan.numpy.deferred.programs import Instruction, Program
from graphspan.numpy.deferred.traces import Mark, escaped
from graphspan.numpy.deferred.values import Call, Failure, Value

Pending = weakref.ref[Value]


def in_order(roots: Iterable[Pending]) -> list[Pending]:
    """The roots that are alive and pending, with all that they wait for, as they were recorded."""
    found: dict[int, tuple[int, int, Pending]] = {}
    stack = [value for root in roots if (value := root()) is not None]
    while stack:
        value = stack.pop()
        if (call := value.call) is not None and id(value) not in found:
            found[id(value)] = call.serial, value.index, weakref.ref(value)
            stack += call.inputs
    return [entry[2] for entry in sorted(found.values())]


class Batch:
    """The program has the `kept` values as its first outputs, and then the `fetched` ones.

    A value that only the batch's own calls refer to is a temporary, and is never stored. Such an
    input is `spare`. Python's reference counts tell, so the caller holds only weak references.
    """

    def __init__(self, pending: Sequence[Pending], wanted: Value | None, keeps: bool) -> None:
        """`wanted` is fetched. Unless it `keeps` that, it is not also stored."""
        self.values: list[Value] = []
        self.inputs: list[Value] = []
        self.calls: list[Call] = []
        self._slots: dict[int, int] = {}
        self._instructions: list[Instruction] = []
        self._uses: collections.Counter[int] = collections.Counter()
        self._read(pending)
        self.spare = [not is_held for is_held in self._held(self.inputs)]
        pairs = zip(self.values, self._held(self.values), strict=True)
        live = [value for value, is_held in pairs if is_held and (keeps or value is not wanted)]
        # A scalar comes back with the step, since the program is likely to look at it.
        self.kept = [value for value in live if value.kind[1]]
        self.fetched = [value for value in live if not value.kind[1] and value is not wanted]
        self.fetched += [wanted] if wanted and not isinstance(wanted.data, Failure) else []
        outputs = [self._slot(value) for value in (*self.kept, *self.fetched)]
        self.spare += [False] * (len(self.inputs) - len(self.spare))
        self.program = Program([x.kind for x in self.inputs], self._instructions, outputs)

    def _read(self, pending: Sequence[Pending]) -> None:
        first, count, used = 0, 0, list[int]()
        for reference in pending:
            if (value := reference()) is None or (call := value.call) is None:
                continue
            if not self.calls or call is not self.calls[-1]:
                if failures := [x.data for x in call.inputs if type(x.data) is Failure]:
                    value.settle(failures[0])
                    continue
                used += map(id, call.inputs)
                operands = tuple(map(self._slot, call.inputs))
                self._instructions.append((call.primitive, operands, call.origin))
                self.calls.append(call)
                first, count = count, count + call.count
            self._slots[id(value)] = first + value.index
            self.values.append(value)
        self._uses.update(used)

    def _slot(self, value: Value) -> int:
        if (slot := self._slots.get(id(value))) is None:
            if type(value.data) is Mark:
                raise escaped()
            slot = self._slots[id(value)] = ~len(self.inputs)
            self.inputs.append(value)
        return slot

    def _held(self, values: list[Value]) -> list[bool]:
        """Whether anything refers to each, besides this list and the batch's calls."""
        values.append(Value((None, ()), None))  # type: ignore[arg-type]
        *counts, unheld = map(sys.getrefcount, values)
        values.pop()
        return [n - self._uses.get(id(x), 0) > unheld for x, n in zip(values, counts, strict=True)]
