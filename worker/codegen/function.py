"""One generated function: its statements, and the lifetimes of its local variables."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from graphspan.graph.node import Node, Ref


class Names(NamedTuple):
    """What a statement's values are called."""

    inputs: list[str]
    outputs: list[str]
    # The local variables among the inputs that nothing later needs.
    dying: list[str]


class Statement(NamedTuple):
    """Some lines of code. They must read all their inputs before they set any output."""

    node: Node | None
    inputs: Sequence[Ref]
    outputs: Sequence[Ref]
    render: Callable[[Names], Iterable[str]]


def free_values(statements: Sequence[Statement], known: Mapping[Ref, str]) -> list[Ref]:
    """The values that the statements use, but that neither they nor `known` provide."""
    made = {ref for statement in statements for ref in statement.outputs}
    used = dict.fromkeys(ref for statement in statements for ref in statement.inputs)
    return [ref for ref in used if ref not in made and ref not in known]


def render(
    statements: Sequence[Statement], lasting: Mapping[Ref, str], carried: Mapping[Ref, str]
) -> Iterator[tuple[str, Node | None]]:
    """Yield the lines, dropping each value after its last use and reusing its name.

    `lasting` names the values that outlive these statements, and `carried` the local ones that are
    set before them.
    """
    last_use = {ref: index for index, s in enumerate(statements) for ref in s.inputs}
    local = dict(carried)
    spare: list[str] = []
    count = 0
    for index, (node, inputs, outputs, write) in enumerate(statements):
        input_names = [local.get(ref) or lasting[ref] for ref in inputs]
        dying = []
        for ref in inputs:
            if last_use[ref] == index and ref in local:
                dying.append(local.pop(ref))
                if ref not in carried:
                    spare.append(dying[-1])
        for ref in outputs:
            if not spare:
                spare.append(f"v{count}")
                count += 1
            local[ref] = spare.pop()
        output_names = [local[ref] for ref in outputs]
        for line in write(Names(input_names, output_names, dying)):
            yield line, node
        unused = [local.pop(ref) for ref in outputs if ref not in last_use]
        spare += unused
        if dropped := [name for name in dying if name not in output_names] + unused:
            yield f"del {', '.join(dropped)}", node
