"""The lines of a module's code from which the nodes of its exported graph come."""

import os
import re
from collections.abc import Iterable, Iterator
from typing import Any

import torch
from torch.fx import Node

_FRAME = re.compile(r'File "([^"<]+)", line (\d+)')
_PYTORCH = os.path.dirname(torch.__file__) + os.sep
_OURS = os.path.dirname(__file__) + os.sep


def is_users(file: str) -> bool:
    """Whether the code in that file is neither PyTorch's nor the importer's."""
    return not file.startswith((_PYTORCH, _OURS, "<"))


def _frames(node: Node) -> list[tuple[str, int]]:
    found = _FRAME.findall(node.meta.get("stack_trace") or "")
    return [(file, int(line)) for file, line in found if not file.startswith(("torch/", _OURS))]


def source_line(node: Node) -> tuple[str, int] | None:
    """The innermost line of the module's own code that made the node, or else of PyTorch's."""
    frames = _frames(node)
    own = [frame for frame in frames if is_users(frame[0])]
    return next(reversed(own or frames), None)


def autograd_functions(nodes: Iterable[Node]) -> list[str]:
    """Those whose `forward` made any of the nodes. Exporting drops their `backward`."""
    frames, names = {frame for node in nodes for frame in _frames(node)}, set()
    for function in _subclasses(torch.autograd.Function):
        code = getattr(function.forward, "__code__", None)
        if code and any((code.co_filename, line) in frames for *_, line in code.co_lines()):
            names.add(function.__qualname__)
    return sorted(names)


def _subclasses(base: Any) -> Iterator[Any]:
    for own in base.__subclasses__():
        yield own
        yield from _subclasses(own)
