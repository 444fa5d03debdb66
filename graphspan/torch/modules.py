"""Importing a whole exported program: its inputs, its state, its graph and its outputs."""

import dataclasses
import fnmatch
from collections.abc import Collection, Iterable, Mapping
from typing import Any, NamedTuple

import torch
from torch.export import ExportedProgram
from torch.export.graph_signature import InputKind, OutputKind
from torch.utils import _pytree as pytree

from graphspan._wording import quoted
from graphspan.autodiff import recomputed
from graphspan.graph.defaults import graph_of, name_scope
from graphspan.graph.tensor import Tensor
from graphspan.graph.types import dtypes
from graphspan.graph.types.spec import Spec
from graphspan.onnx.models import bound_input
from graphspan.onnx.scope import node_name
from graphspan.onnx.values import dim
from graphspan.ops.base.core import constant, identity, placeholder, stop_gradient
from graphspan.ops.variables.variable import Variable
from graphspan.torch import TorchModel
from graphspan.torch.draws import Draws
from graphspan.torch.gathering import Gathering
from graphspan.torch.guards import branch_tests
from graphspan.torch.interpreter import Interpreter
from graphspan.torch.state import Sources
from graphspan.torch.tensors import spec_of

_MUTATIONS = OutputKind.BUFFER_MUTATION, OutputKind.PARAMETER_MUTATION


class Imported(NamedTuple):
    """The model, and what else a call of its module does."""

    model: TorchModel
    # All that it returns, flattened, with what is not a tensor.
    results: list[Any]
    # The new values of the inputs that it changes in place. A feed is never changed.
    changed_inputs: dict[str, Tensor]


def import_program(
    program: ExportedProgram,
    sources: Sources,
    trainable: bool,
    input_map: Mapping[str, Any],
    name: str | None = None,
    recompute: Collection[str] = (),
) -> Imported:
    """See `import_torch`."""
    signature, examples = program.graph_signature, _examples(program)
    specs = {key: spec for key, own in examples.items() if (spec := _input_spec(own))}
    if unknown := [key for key in input_map if key not in specs]:
        raise ValueError(
            f"input_map names {quoted(unknown)}, but the module's inputs are {quoted(specs)}"
        )
    changed = {
        sources.tensors.get(str(own.target))
        for own in signature.output_specs
        if own.kind in _MUTATIONS
    }
    if trainable and (
        both := [
            key for key, own in sources.tensors.items() if own in changed and own.requires_grad
        ]
    ):
        raise ValueError(
            f"the module changes {quoted(both)} in place, and so its gradient would be wrong; "
            "freeze it, or change its variable in a step of your own"
        )
    saved = set(map(id, sources.saved.values()))

    graph = graph_of(input_map.values())
    outer = graph.get_name_scope()
    with graph.as_default(), name_scope(name or (outer and f"{outer}/")):
        inputs = {
            key: bound_input(key, spec, input_map[key])
            if key in input_map
            else placeholder(spec.dtype, spec.shape, node_name(key))
            for key, spec in specs.items()
        }
        state = {
            own: sources.make(own, own in changed or (trainable and id(own) in saved), trainable)
            for own in sources.ties
        }
        # Every use of a tensor that the step changes has to see its old value.
        values = {own: identity(x) if own in changed else x for own, x in state.items()}
        given = iter([inputs.get(key, example) for key, example in examples.items()])
        arguments = [
            next(given)
            if own.kind is InputKind.USER_INPUT
            else _tensor(values[sources.tensors[own.target]])
            if own.target in sources.tensors
            else constant(program.constants[str(own.target)])
            for own in signature.input_specs
        ]
        draws = Draws(resumable=trainable)
        regions = {path: recomputed() for path in recompute}
        interpreter = Interpreter(draws.draw, regions, Gathering(program, inputs.values()))
        _check_lengths(program, examples, inputs, interpreter)
        results = interpreter.run(program.graph_module, arguments)

        updates, returned, changed_inputs = [], [], {}
        names = [own.arg.name for own in signature.input_specs if own.kind is InputKind.USER_INPUT]
        keys = dict(zip(names, examples, strict=True))
        for own, result in zip(signature.output_specs, results, strict=True):
            if own.kind is OutputKind.USER_OUTPUT:
                returned.append(result)
            elif own.kind is OutputKind.USER_INPUT_MUTATION:
                changed_inputs[keys[own.target]] = result
            elif own.kind in _MUTATIONS:
                tensor = sources.tensors[str(own.target)]
                variable: Any = state[tensor]
                with graph.control_dependencies([values[tensor], *interpreter.checks]):
                    updates.append(variable.assign(stop_gradient(result)).op)
        named = dict(zip(_output_names(program), returned, strict=True))
        kept = {key: result for key, result in named.items() if not isinstance(result, str | None)}
        outputs = dict(zip(kept, interpreter.after_checks([*kept.values()], *updates), strict=True))
    made = {key: state[tensor] for key, tensor in sources.tensors.items()}
    variables = {key: own for key, own in made.items() if isinstance(own, Variable)}
    state_dict = {key: made.get(key, own) for key, own in sources.saved.items()}
    model = TorchModel(inputs, outputs, variables, state_dict)
    return Imported(model, [*(named | outputs).values()], changed_inputs)


def submodules_named(module: torch.nn.Module, patterns: str | Iterable[str]) -> set[str]:
    """The names that match. Raises ValueError for a pattern that none does."""
    names, found = [name for name, _ in module.named_modules() if name], set[str]()
    for pattern in [patterns] if isinstance(patterns, str) else patterns:
        if not (matches := fnmatch.filter(names, pattern)):
            raise ValueError(
                f"recompute names {pattern!r}, which matches no submodule; "
                f"the first ones are {quoted(names[:5])}"
            )
        found.update(matches)
    return found


def _tensor(value: Variable | Tensor) -> Tensor:
    return value.value() if isinstance(value, Variable) else value


def _path(keys: Any) -> list[str]:
    return [str(*dataclasses.astuple(key)) for key in keys]


def _examples(program: ExportedProgram) -> dict[str, Any]:
    """What stood for each of the user's inputs while the module was traced, by its name."""
    kinds = [own.kind for own in program.graph_signature.input_specs]
    nodes = program.graph.find_nodes(op="placeholder")
    own = [
        node.meta["val"]
        for node, kind in zip(nodes, kinds, strict=True)
        if kind is InputKind.USER_INPUT
    ]
    call = program.module_call_graph[0].signature
    assert call is not None
    args, kwargs = pytree.tree_unflatten(own, call.in_spec)
    named = {**dict(zip(call.forward_arg_names or (), args, strict=False)), **kwargs}
    return {"/".join(_path(keys)): x for keys, x in pytree.tree_leaves_with_path(named)}


def _input_spec(example: Any) -> Spec | None:
    if isinstance(example, torch.SymInt):
        return Spec(dtypes.int64, ())
    return spec_of(example) if isinstance(example, torch.Tensor) else None


def _output_names(program: ExportedProgram) -> list[str]:
    spec = program.call_spec.out_spec
    marks = pytree.tree_unflatten([torch.empty(0) for _ in range(spec.num_leaves)], spec)
    paths = [keys for keys, _ in pytree.tree_leaves_with_path(marks)]
    is_unnamed = isinstance(marks, torch.Tensor) or type(marks) in (tuple, list)
    return ["/".join(["output"] * is_unnamed + _path(keys)) for keys in paths]


def _check_lengths(
    program: ExportedProgram,
    examples: Mapping[str, Any],
    inputs: Mapping[str, Tensor],
    interpreter: Interpreter,
) -> None:
    """The trace may have taken a branch of the module's code that holds only for these lengths."""
    first: dict[Any, tuple[str, Any]] = {}
    shape_env = None
    for key, tensor in inputs.items():
        for axis, symbol in enumerate(getattr(examples[key], "shape", ())):
            if not isinstance(symbol, torch.SymInt):
                continue
            shape_env = symbol.node.shape_env
            what, length = f"axis {axis} of {key!r}", dim(tensor, axis)
            other, same = first.setdefault(symbol.node.expr, (what, length))
            if other != what:
                is_equal = (length <= same) & (length >= same)
                interpreter.require(is_equal, f"{what} must be as long as {other}")
            elif (bounds := program.range_constraints.get(symbol.node.expr)) is not None:
                # PyTorch traces as if no length were 0 or 1, and takes the result for those too.
                if bounds.lower > 2:
                    interpreter.require(
                        length >= int(bounds.lower), f"{what} must be at least {bounds.lower} long"
                    )
                if bounds.upper < dtypes.int32.max:
                    interpreter.require(
                        length <= int(bounds.upper), f"{what} can be {bounds.upper} long at most"
                    )
    if shape_env is not None:
        for test, message in branch_tests(shape_env, {key: own[1] for key, own in first.items()}):
            interpreter.require(test, message)
