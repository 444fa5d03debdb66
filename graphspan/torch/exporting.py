"""Tracing a module with `torch.export`, and reducing it to the ops that have converters."""

import copy
import warnings
from collections.abc import Iterator, Mapping
from typing import Any

import torch
from torch.export import ExportedProgram

from graphspan._wording import counted, quoted
from graphspan.graph.user_code import warn
from graphspan.torch.converting import converter_of
from graphspan.torch.decompositions import DECOMPOSITIONS
from graphspan.torch.detaching import explicit_detaching
from graphspan.torch.interpreter import is_supported
from graphspan.torch.lines import autograd_functions, source_line


def export(
    module: Any,
    args: Any,
    kwargs: Mapping[str, Any] | None,
    dynamic_shapes: Any,
    trainable: bool = False,
) -> ExportedProgram:
    """Raises ValueError, and PyTorch's own errors for a module that it cannot trace."""
    if isinstance(args, Mapping):
        args, kwargs = (), {**args, **(kwargs or {})}
    args = tuple(args) if isinstance(args, tuple | list) else (args,)
    if any(tensor.is_meta for tensor in (*module.parameters(), *module.buffers())):
        # Memory that nothing writes to takes no room.
        module = copy.deepcopy(module).to_empty(device="cpu")
    # PyTorch would take one tensor that is given twice for one input.
    args, kwargs = torch.utils._pytree.tree_map_only(
        torch.Tensor, _fresh, (args, dict(kwargs or {}))
    )
    with warnings.catch_warnings(), torch.enable_grad():
        warnings.filterwarnings("ignore", ".*LeafSpec", FutureWarning)  # Of PyTorch's own code.
        warnings.filterwarnings("ignore", r"The tensor attributes self\.\S*_flat_weights")
        program = _traced(module, args, kwargs, dynamic_shapes)
        functions = autograd_functions(_calls(program)) if trainable else []
        table = torch.export.default_decompositions()
        kept = {node.target for node in _calls(program) if converter_of(node.target)}
        for op in {*kept, *filter(converter_of, table.keys())}:
            if op in table:
                table.pop(op)
        table.update(DECOMPOSITIONS)
        program = program.run_decompositions(table)
    _check_supported(program)
    if functions:
        warn(
            f"the backward of the autograd.Function {quoted(functions)} is not imported: "
            "gradients are the derivatives of its forward"
        )
    return program


def _traced(module: Any, args: Any, kwargs: Any, dynamic_shapes: Any) -> ExportedProgram:
    try:
        with explicit_detaching():
            return torch.export.export(module, args, kwargs, dynamic_shapes=dynamic_shapes)
    except RuntimeError as error:
        if "transformers.cache_utils" in str(error):
            error.add_note("A cache cannot be exported: pass example_kwargs={'use_cache': False}.")
        raise


def _fresh(example: torch.Tensor) -> torch.Tensor:
    return torch.zeros_like(example, device="cpu") if example.is_meta else example.detach().clone()


def _calls(program: ExportedProgram) -> Iterator[torch.fx.Node]:
    for module in program.graph_module.modules():
        if isinstance(module, torch.fx.GraphModule):
            yield from [node for node in module.graph.nodes if node.op == "call_function"]


def _check_supported(program: ExportedProgram) -> None:
    missing: dict[str, list[torch.fx.Node]] = {}
    for node in _calls(program):
        if not is_supported(node.target):
            is_wrapped = node.target is torch.ops.higher_order.with_effects
            missing.setdefault(str(node.args[1] if is_wrapped else node.target), []).append(node)
    if missing:
        lines = []
        for name, nodes in sorted(missing.items()):
            where = " at {}:{}".format(*line) if (line := source_line(nodes[0])) else ""
            first = ", first" * bool(where and nodes[1:])
            lines.append(f"\n  {name}: {counted(len(nodes), 'use')}{first}{where}")
        raise ValueError(
            f"the module has unsupported ops:{''.join(lines)}\n"
            "compute them with other ops, or outside the module"
        )
