"""Finding the work that gives the same in every iteration, and is worth keeping from the first."""

import functools
from collections.abc import Iterable, Sequence

import numpy as np

from graphspan.wire.memory.pool import SMALL_BYTES
from graphspan.worker.codegen.instructions import Opcode
from graphspan.worker.executor.expressions.lowering import Effect, flat
from graphspan.worker.executor.expressions.values import Given, Mapped, Reduced, Value
from graphspan.worker.executor.expressions.views import underlying

# To do one of these again costs no more than to read its result.
_CHEAP = {
    *("copy", "cast", "where", np.add, np.subtract, np.multiply, np.negative, np.square),
    *(np.less, np.less_equal, np.greater, np.greater_equal, np.equal, np.not_equal),
}


def hoist(effects: Sequence[Effect], fixed: Iterable[Value]) -> tuple[list[Effect], list[Effect]]:
    """What runs before the first iteration, and what in each. The `fixed` values never change."""
    # These get a buffer that changes places.
    leaving = {
        underlying(value)
        for effect in flat(effects)
        if effect.opcode is not Opcode.CALL
        for value in effect.inputs
    }
    # Any other kernel could fail, in a loop that would never have run it.
    made = [
        effect
        for effect in effects
        if effect.node and effect.node.op.is_pure and not effect.node.inputs
        if leaving.isdisjoint(effect.outputs)
    ]
    fixed = {*fixed, *(value for effect in made for value in effect.outputs)}
    outer = {value for effect in effects for value in effect.outputs}
    leaving |= {value for effect in flat(effects) for value in effect.outputs} - outer

    @functools.cache
    def is_fixed(value: Value) -> bool:
        if isinstance(value, Given):
            return value in fixed
        return not (value.operands and value in leaving) and all(map(is_fixed, value.operands))

    kept: dict[Value, None] = {}

    @functools.cache
    def visit(value: Value, is_stored: bool = False) -> None:
        value = underlying(value)
        is_costly = isinstance(value, Mapped) and value.function not in _CHEAP
        pays = is_stored or is_costly or isinstance(value, Reduced) or value.nbytes <= SMALL_BYTES
        if value.operands and pays and is_fixed(value):
            kept[value] = None
            return
        for operand in value.operands:
            visit(operand)

    first, each = list[Effect](), list[Effect]()
    for effect in effects:
        is_once = effect.node is None and all(map(is_fixed, [*effect.inputs, *effect.outputs]))
        (first if is_once or effect in made else each).append(effect)
    for effect in flat(each):
        for value in effect.inputs:
            visit(value, effect.opcode is Opcode.CALL)
    return [*first, Effect(Opcode.CALL, None, [*kept])], each
