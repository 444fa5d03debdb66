"""Calls, branches, loops, and the ops that only hand values on."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

from graphspan.graph.defaults import control_dependencies, get_default_graph, name_scope
from graphspan.graph.region import THEN
from graphspan.graph.tensor import Tensor
from graphspan.graph.types import dtypes
from graphspan.onnx.values import map_tensors, scalar
from graphspan.ops.array import shapes, strings
from graphspan.ops.array.casting import cast
from graphspan.ops.base.core import constant, identity, no_op, stop_gradient
from graphspan.ops.control import checks, control_flow
from graphspan.ops.io.printing import Print
from graphspan.ops.math.elementwise.logic import equal, not_equal
from graphspan.ops.math.elementwise.selection import where_v2
from graphspan.tensorflow import schemas
from graphspan.tensorflow.graphs.building.branches import merged
from graphspan.tensorflow.graphs.building.loops import repeat
from graphspan.tensorflow.graphs.building.scope import Scope
from graphspan.tensorflow.graphs.converting import Call, converts, converts_own
from graphspan.tensorflow.graphs.reading.cases import INDEX_TEST
from graphspan.tensorflow.graphs.reading.frames import LOOP, Loop
from graphspan.tensorflow.graphs.reading.nodes import Ref, behind_identities
from graphspan.tensorflow.graphs.values import NESTED_GRADIENT, Effects, Maybe, is_variable, kind_of

_Branch = Callable[[], Effects]


@converts("Identity Snapshot DeepCopy GuaranteeConst DebugGradientIdentity", any_values=True)
def _identity(call: Call, x: Any) -> Any:
    return identity(x) if is_variable(x) else x


@converts("IdentityN RefIdentity", any_values=True)
def _identities(call: Call, *values: Any) -> list[Any]:
    return list(values)


@converts("StopGradient PreventGradient", any_values=True)
def _stop_gradient(call: Call, x: Any) -> Any:
    return stop_gradient(x) if isinstance(x, Tensor) else x


@converts("NoOp", any_values=True)
def _no_op(call: Call) -> Any:
    return no_op()


@converts("Assert", any_values=True)
def _assert(call: Call, condition: Tensor, *data: Tensor) -> Any:
    return checks.Assert(condition, data, call.get("summarize", 3))


@converts("CheckNumerics CheckNumericsV2")
def _check_numerics(call: Call, x: Tensor) -> Tensor:
    return checks.check_numerics(x, call["message"])


@converts("Print")
def _print(call: Call, x: Tensor, *data: Tensor) -> Tensor:
    limits = call.get("first_n", -1), call.get("summarize", 3)
    return Print(x, list(data), call.get("message", ""), *limits)


@converts("OptionalFromValue OptionalNone", any_values=True)
def _optional(call: Call, *parts: Any) -> Maybe:
    return Maybe((parts,) if parts else ())


@converts("OptionalGetValue", any_values=True)
def _optional_value(call: Call, optional: Maybe) -> list[Any]:
    wanted = list(map(schemas.type_name, call["output_types"]))
    found = [own for own in optional.contents if [kind_of(x).split()[0] for x in own] == wanted]
    if len(found) != 1:
        raise ValueError(NESTED_GRADIENT)
    return [
        shapes.ensure_shape(x, shape) if isinstance(x, Tensor) and x.spec.shape != shape else x
        for x, shape in zip(found[0], call["output_shapes"], strict=True)
    ]


@converts("PartitionedCall StatefulPartitionedCall", any_values=True)
def _call(call: Call, *arguments: Any) -> Effects:
    return call.scope.call(call["f"], arguments)


def _truth(x: Tensor) -> Tensor:
    """A scalar is true unless it is zero or empty, and any other tensor if it has elements."""
    if x.spec.shape:
        return shapes.size(x) > 0
    if x.dtype is dtypes.bool:
        return x
    return not_equal(strings.length(x) if x.dtype is dtypes.string else cast(x, dtypes.float64), 0)


@converts("ToBool")
def _to_bool(call: Call, x: Tensor) -> Tensor:
    return _truth(x)


def _branched(predicate: Tensor, if_true: _Branch, if_false: _Branch) -> Effects:
    results = {}
    for region in control_flow.branch(predicate):
        scope = "then" if region.index == THEN else "else"
        with get_default_graph()._scopes.set(region=region), name_scope(scope):
            outputs, operations = if_true() if region.index == THEN else if_false()
            with control_dependencies(operations):
                results[region] = outputs, constant(True, name="done"), bool(operations)
    outputs_of = [outputs for outputs, _, _ in results.values()]
    outputs = [
        merged(dict(zip(results, row, strict=True))) for row in zip(*outputs_of, strict=True)
    ]
    if not any(has_effects for _, _, has_effects in results.values()):
        return Effects(outputs, ())
    return Effects(outputs, [merged({region: own[1] for region, own in results.items()}).op])


@converts("If StatelessIf", any_values=True)
def _if(call: Call, condition: Tensor, *arguments: Any) -> Effects:
    yes, no = (
        functools.partial(call.scope.call, call[key], arguments)
        for key in ("then_branch", "else_branch")
    )
    return _branched(_truth(condition), yes, no)


@converts("Case StatelessCase", any_values=True)
def _case(call: Call, index: Tensor, *arguments: Any) -> Effects:
    names = call["branches"]
    # An index that is out of range means the last branch.
    index = where_v2(index < 0, len(names), scalar(index))

    def choose(options: Sequence[str], first: int) -> Effects:
        if len(options) < 2:
            return call.scope.call(options[0], arguments)
        half = len(options) // 2
        return _branched(
            index < first + half,
            lambda: choose(options[:half], first),
            lambda: choose(options[half:], first + half),
        )

    return choose(names, 0)


@converts("While StatelessWhile", any_values=True)
def _while(call: Call, *initial: Any) -> Effects:
    body = call.scope.model.library[call["body"]]
    if not len(initial) == len(body.arguments) == len(body.results):
        raise ValueError("its body must take and return as many values as it has inputs")
    # What the body only hands on, such as the weights, need not be carried.
    changing = [
        at
        for at, (name, result) in enumerate(zip(body.arguments, body.results, strict=True))
        if behind_identities(body.nodes, result)[0] != Ref(name)
    ]

    def iteration(values: list[Any], is_trial: bool) -> tuple[Effects, _Branch]:
        def step() -> Effects:
            with name_scope("body"):
                outputs, operations = call.scope.call(body.name, values, is_trial)
            return Effects([outputs[at] for at in changing], operations)

        with name_scope("cond"):
            [predicate], operations = call.scope.call(call["cond"], values, is_trial)
        return Effects([_truth(predicate)], operations), step

    window = max(call.get("parallel_iterations", 10), 1)
    return repeat(iteration, initial, changing, window, call.scope.is_trial)


@converts_own(LOOP)
def _frame(call: Call, *initial: Any) -> Effects:
    loop: Loop = call.node.loop

    def iteration(values: list[Any], is_trial: bool) -> tuple[Effects, _Branch]:
        scope = Scope(call.scope.model, is_trial)
        scope.names = {} if is_trial else call.scope.names
        scope.define(loop.arguments, values)
        scope.run(loop.condition)

        def step() -> Effects:
            scope.run(loop.body)
            return Effects([_result(scope, ref) for ref in loop.updates], ())

        return scope.results([loop.predicate]), step

    changing = list(range(len(loop.updates)))
    return repeat(iteration, initial, changing, loop.window, call.scope.is_trial)


def _result(scope: Scope, ref: Ref) -> Any:
    """Here each variable has its own effects, which a step that does not need it leaves out."""
    [value], operations = scope.results([ref])
    with control_dependencies(operations):
        return map_tensors(identity, value) if operations else value


@converts_own(INDEX_TEST)
def _index_is(call: Call, index: Tensor) -> Tensor:
    return equal(index, call["index"])
