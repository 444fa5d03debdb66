"""`cond` and `while_loop`.

An If or While node owns two regions (see `graph.region`). Values leave them through one Merge
or Exit node each, so a step computes only the results and loop variables that it needs. None of
these ops has a kernel: the compiler turns them into `if` and `while`.
"""

import functools
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Self

from graphspan.graph import hooks, nest
from graphspan.graph.defaults import get_default_graph, name_scope
from graphspan.graph.indexed_slices import IndexedSlices
from graphspan.graph.node import Node
from graphspan.graph.op import Op, register_op
from graphspan.graph.region import BODY, CONDITION, ELSE, THEN, Region
from graphspan.graph.tensor import Operation, Tensor, TensorLike
from graphspan.graph.types import dtypes
from graphspan.graph.types.spec import Shape, Spec, common_shape, compatible, format_shape
from graphspan.graph.types.tensor_shape import TensorShape, as_shape
from graphspan.ops.array.casting import cast
from graphspan.ops.base.core import (
    Identity,
    PassThrough,
    constant,
    convert_to_tensor,
    identity,
    stop_gradient,
)
from graphspan.ops.base.unsupported import warn_if_set


class Flowing:
    """A handle on one tensor of any shape, which branches and loops carry in its place."""

    _flow: Tensor

    def _with_flow(self, flow: Tensor) -> Self:
        raise NotImplementedError


def _flow_of(value: Any) -> Any:
    return value._flow if isinstance(value, Flowing) else value


def _like(original: Any, tensor: Tensor) -> Any:
    return original._with_flow(tensor) if isinstance(original, Flowing) else tensor


def _is_for_arrays(values: Sequence[Any]) -> bool:
    if not hooks.arrays or any(isinstance(value, TensorLike) for value in values):
        return False
    return any(isinstance(x, hooks.RemoteArray) for x in values) or hooks.arrays["is_tracing"]()


def _check_predicate(predicate: Spec) -> None:
    if predicate.dtype is not dtypes.bool:
        raise TypeError(f"the condition must be bool; got {predicate}")
    if predicate.size not in (None, 1):
        raise ValueError(f"the condition must be a single value; got {predicate}")


@register_op("If")
class If(Op):
    """Owns the regions ELSE and THEN. Its input is the predicate."""

    def infer(self, predicate: Spec) -> list[Spec]:
        _check_predicate(predicate)
        return []


@register_op("Merge")
class Merge(Op):
    """One result of the If node `owner`: input `i` comes from region `regions[i]`.

    If the region taken gives no input, the result is a scalar zero that stands for "absent".
    """

    owner: int
    regions: tuple[int, ...]

    def infer(self, *values: Spec) -> Spec:
        if values[0].dtype is not values[-1].dtype:
            raise ValueError("both branches must return the same dtype")
        return Spec(values[0].dtype, functools.reduce(common_shape, [v.shape for v in values]))

    def gradient(self, node: Operation, dy: Tensor) -> list[Tensor]:
        return [dy] * len(node.inputs)


def branch(predicate: Tensor) -> tuple[Region, Region]:
    """Add an If node and return its regions, indexed by ELSE and THEN."""
    # The identity reads a variable once, and makes every part of the branch wait for the controls.
    predicate = identity(predicate, name="predicate")
    owner = predicate.graph._add(If(), [predicate], beside=[predicate.op])
    return Region(owner, ELSE), Region(owner, THEN)


def merge(values: Mapping[Region, Tensor]) -> Tensor:
    """Carry a value out of one or both regions of a branch, to the level of its If node."""
    owner = next(iter(values)).owner
    graph = owner.graph
    results = []
    for region, value in values.items():
        with graph._scopes.set(region=region):
            # Only a node made in the region is sure to read a variable there, and not before.
            inside = value.op._region is region
            results.append(value if inside else identity(value, name="result"))
    with graph._scopes.set(region=owner._region):
        op = Merge(owner._id, tuple(region.index for region in values))
        return graph._add(op, results, from_regions=True).outputs[0]


def merge_any(values: Mapping[Region, Any]) -> Any:
    """`merge`, which gives an `IndexedSlices` if all the values are one."""
    if not all(isinstance(value, IndexedSlices) for value in values.values()):
        return merge(_in_each_region(convert_to_tensor, values))
    parts = []
    for field in ("values", "indices", "dense_shape"):
        given = {region: getattr(value, field) for region, value in values.items()}
        if any(part is None for part in given.values()):
            break
        if field != "values" and len({part.dtype for part in given.values()}) > 1:
            given = _in_each_region(lambda part: cast(part, dtypes.int64), given)
        parts.append(merge(given))
    return IndexedSlices(*parts)


def _in_each_region(
    build: Callable[[Any], Tensor], values: Mapping[Region, Any]
) -> dict[Region, Tensor]:
    results = {}
    for region, value in values.items():
        with region.owner.graph._scopes.set(region=region):
            results[region] = build(value)
    return results


def cond(
    pred: Any,
    true_fn: Callable[[], Any] | None = None,
    false_fn: Callable[[], Any] | None = None,
    strict: bool = False,
    name: str | None = None,
    fn1: Callable[[], Any] | None = None,
    fn2: Callable[[], Any] | None = None,
) -> Any:
    """The result of `true_fn` if `pred` holds when the step runs, else that of `false_fn`.

    Both are called now, to build their nodes; a step runs only those of the branch taken. They
    return the same structure of tensors or operations. Unless `strict`, a list or tuple of one
    result is unpacked. `fn1` and `fn2` are the older names of the two functions.

    If `pred` is an `Array`, or inside `jit`, the functions work on Arrays and return them.
    """
    if (true_fn is not None and fn1 is not None) or (false_fn is not None and fn2 is not None):
        raise TypeError("give true_fn and false_fn or their older names fn1 and fn2, not both")
    true_fn = fn1 if true_fn is None else true_fn
    false_fn = fn2 if false_fn is None else false_fn
    if not callable(true_fn) or not callable(false_fn):
        raise TypeError("cond needs true_fn and false_fn, as functions without arguments")
    if _is_for_arrays([pred]):
        return hooks.arrays["cond"](pred, true_fn, false_fn)
    if isinstance(pred, bool):
        raise TypeError("pred must be a tensor, not a Python bool; use `if`, or constant(pred)")
    with name_scope(name, "cond", [pred]):
        regions = branch(convert_to_tensor(pred, name="pred"))
        when_true, true_leaves = _build_branch(regions[THEN], true_fn, "true_fn", strict)
        when_false, false_leaves = _build_branch(regions[ELSE], false_fn, "false_fn", strict)
        if not nest.same_structure(when_true, when_false):
            raise ValueError(
                f"both branches must return the same structure; got {when_true} and {when_false}"
            )
        merged = [
            merge_any({regions[ELSE]: no, regions[THEN]: yes})
            for no, yes in zip(false_leaves, true_leaves, strict=True)
        ]
        return nest.pack_as(when_true, map(_like, nest.flatten(when_true), merged))


def _build_branch(
    region: Region, function: Callable[[], Any], role: str, strict: bool
) -> tuple[Any, list[Any]]:
    with get_default_graph()._scopes.set(region=region):
        result = function()
        if result is None:
            raise ValueError(f"{role} must return a value")
        if not strict and isinstance(result, list | tuple) and len(result) == 1:
            result = result[0]
        return result, [_branch_result(leaf, region) for leaf in nest.flatten(result)]


def _branch_result(leaf: Any, region: Region) -> Any:
    if isinstance(leaf, IndexedSlices):
        return leaf
    if not isinstance(leaf, Operation):
        return convert_to_tensor(_flow_of(leaf))
    # As in TensorFlow, an operation's result is the predicate, once the operation has run.
    with leaf.graph.control_dependencies([leaf]):
        return constant(region.index == THEN, name="done")


@register_op("While")
class While(Op):
    """Owns the regions CONDITION and BODY. No task runs more than `window` iterations ahead."""

    window: int

    def infer(self) -> list[Spec]:
        return []


@register_op("Enter")
class Enter(PassThrough):
    """A loop variable's initial value, outside the loop, on the loop variable's device."""


@register_op("LoopVariable")
class LoopVariable(Op):
    """Its input in the first iteration, and after that the value of its NextIteration node."""

    shape: Shape

    def infer(self, initial: Spec) -> Spec:
        return Spec(initial.dtype, self.shape)


@register_op("LoopCond")
class LoopCond(PassThrough):
    """The predicate of a loop; the last node of its CONDITION region."""

    def infer(self, predicate: Spec) -> Spec:
        _check_predicate(predicate)
        return predicate


@register_op("NextIteration")
class NextIteration(PassThrough):
    """Gives the LoopVariable node `variable` its value for the next iteration."""

    variable: int


@register_op("Exit")
class Exit(Op):
    """The last value of a loop variable of the While node `owner`."""

    owner: int

    def infer(self, variable: Spec) -> Spec:
        return variable


# The ops that own regions, and those that carry an owner's results out of them.
OWNERS, RESULTS = (If, While), (Merge, Exit)


def loop_updates(nodes: Iterable[Node]) -> dict[int, Node]:
    """The NextIteration node of each loop variable, by that variable's id."""
    return {node.op.variable: node for node in nodes if isinstance(node.op, NextIteration)}


def enclosing_loop(node: Node, by_id: Mapping[int, Node]) -> int | None:
    """The id of the innermost While node that `node` lies in, if there is one."""
    while node.region is not None:
        if isinstance((node := by_id[node.region[0]]).op, While):
            return node.id
    return None


def while_loop(
    cond: Callable[..., Any],
    body: Callable[..., Any],
    loop_vars: Any,
    shape_invariants: Any = None,
    parallel_iterations: int = 10,
    back_prop: bool = True,
    swap_memory: bool = False,
    name: str | None = None,
    maximum_iterations: Any = None,
    return_same_structure: bool = False,
) -> Any:
    """Repeat `body` while `cond` holds, on the workers, and return the last loop variables.

    Each variable keeps its dtype and its static shape, or the looser one in `shape_invariants`.
    Tasks that share the body drift at most `parallel_iterations` apart. `back_prop=False` makes the
    results constants to `gradients`; otherwise a step that needs a gradient keeps the values of
    every iteration. A single loop variable is returned unpacked, unless `return_same_structure`.

    If a loop variable is an `Array`, or inside `jit`, the functions work on Arrays.
    """
    warn_if_set(swap_memory=swap_memory or None)
    if not callable(cond) or not callable(body):
        raise TypeError("while_loop needs cond and body as functions of the loop variables")
    if parallel_iterations < 1:
        raise TypeError("parallel_iterations must be at least 1")
    arguments = loop_vars if isinstance(loop_vars, list | tuple) else [loop_vars]
    leaves = nest.flatten(arguments)
    if not leaves:
        raise ValueError("while_loop needs at least one loop variable")
    unpack = arguments is not loop_vars or (len(arguments) == 1 and not return_same_structure)
    if _is_for_arrays(leaves):
        last = hooks.arrays["while_loop"](cond, body, arguments, maximum_iterations)
        return last[0] if unpack else last

    def pack(values: Sequence[Tensor]) -> Any:
        return nest.pack_as(arguments, map(_like, leaves, values))

    def step(*values: Tensor) -> list[Any]:
        result = body(*pack(values))
        if not nest.same_structure(arguments, result):
            result = [result]
        if not nest.same_structure(arguments, result):
            raise ValueError(f"body must return the structure of {loop_vars}; got {result[0]}")
        return [_flow_of(leaf) for leaf in nest.flatten(result)]

    def test(*values: Tensor) -> Tensor:
        return convert_to_tensor(cond(*pack(values)))

    with name_scope(name, "while", leaves):
        initial = [convert_to_tensor(_flow_of(leaf)) for leaf in leaves]
        shapes = _invariants(leaves, initial, shape_invariants)
        if maximum_iterations is None:
            results = _loop(test, step, initial, shapes, parallel_iterations)
        else:
            limit = convert_to_tensor(maximum_iterations, name="maximum_iterations")
            if limit.spec.rank not in (None, 0):
                raise ValueError(f"maximum_iterations must be a scalar; got {limit.spec}")
            results = _loop(
                lambda count, *values: (count < limit) & test(*values),
                lambda count, *values: [count + 1, *step(*values)],
                [constant(0, limit.dtype, name="iteration_counter"), *initial],
                [(), *shapes],
                parallel_iterations,
            )[1:]
        if not back_prop:
            results = [stop_gradient(result) for result in results]
    packed = pack(results)
    return packed[0] if unpack else packed


def _invariants(leaves: list[Any], initial: list[Tensor], shape_invariants: Any) -> list[Shape]:
    given = (
        [t.shape for t in initial] if shape_invariants is None else nest.flatten(shape_invariants)
    )
    if len(given) != len(initial) or not all(isinstance(s, TensorShape | None) for s in given):
        raise ValueError("shape_invariants must hold one TensorShape for each loop variable")
    shapes = [
        None if isinstance(leaf, Flowing) else as_shape(shape)
        for leaf, shape in zip(leaves, given, strict=True)
    ]
    for tensor, shape in zip(initial, shapes, strict=True):
        _check_invariant(tensor, shape)
    return shapes


def _check_invariant(tensor: Tensor, invariant: Shape) -> None:
    shape = tensor.spec.shape
    if not compatible(shape, invariant) or common_shape(shape, invariant) != invariant:
        raise ValueError(
            f"a loop variable must keep the shape {format_shape(invariant)}, but {tensor.name!r} "
            f"has {format_shape(shape)}; allow that with shape_invariants, or use set_shape"
        )


def _loop(
    test: Callable[..., Tensor],
    step: Callable[..., list[Any]],
    initial: list[Tensor],
    shapes: list[Shape],
    window: int,
) -> list[Tensor]:
    # A loop variable lives where its next value is made, so it moves only if the body moves it.
    # That device is not known yet: its nodes ask for none, and NextIteration ties them to it.
    graph = get_default_graph()
    entered = [graph._add(Enter(), [tensor], beside=[]) for tensor in initial]
    owner = graph._add(While(window), [], beside=[])
    condition = Region(owner, CONDITION)
    with graph._scopes.set(region=condition):
        variables = [
            graph._add(LoopVariable(shape), enter.outputs, beside=[enter]).outputs[0]
            for enter, shape in zip(entered, shapes, strict=True)
        ]
        predicate = test(*variables)
        graph._add(LoopCond(), [predicate], beside=[predicate.op])
    with graph._scopes.set(region=Region(owner, BODY, condition)):
        # With the identities, a value that only the body uses is not sent in the last pass.
        results = step(*[graph._add(Identity(), [v], beside=[v.op]).outputs[0] for v in variables])
        ends = [_next_iteration(*pair) for pair in zip(variables, results, strict=True)]
    return [
        graph._add(Exit(owner._id), [variable], beside=[end], from_regions=True).outputs[0]
        for variable, end in zip(variables, ends, strict=True)
    ]


def _next_iteration(variable: Tensor, result: Any) -> Operation:
    value = convert_to_tensor(result, dtype_hint=variable.dtype)
    if value.dtype is not variable.dtype:
        raise ValueError(
            f"a loop variable must stay {variable.dtype.name}, "
            f"but the body returns {value.name!r}, which is {value.dtype.name}"
        )
    _check_invariant(value, variable.spec.shape)
    op = NextIteration(variable.op._id)
    return variable.graph._add(op, [value], beside=[variable.op, value.op])


def add_loop_variable(
    condition: Region, initial: Tensor, shape: Shape, beside: Sequence[Operation] = ()
) -> Tensor:
    """Add a variable to the loop of this CONDITION region, which may already be complete."""
    graph = initial.graph
    with graph._scopes.set(region=condition.parent):
        enter = graph._add(Enter(), [initial], beside=beside)
    with graph._scopes.set(region=condition):
        return graph._add(LoopVariable(shape), enter.outputs, beside=[enter]).outputs[0]


def end_loop_variable(body: Region, variable: Tensor, value: Tensor) -> Tensor:
    """Give such a variable its next value, unchecked, and return its last one."""
    graph = variable.graph
    with graph._scopes.set(region=body):
        end = graph._add(NextIteration(variable.op._id), [value], beside=[variable.op, value.op])
    with graph._scopes.set(region=body.parent):
        return graph._add(
            Exit(body.owner._id), [variable], beside=[end], from_regions=True
        ).outputs[0]
