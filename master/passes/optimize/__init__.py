"""Rewriting a step's graph so that it does less, and still gives the same results and errors."""

from collections.abc import Iterator, Sequence

from graphspan.graph.node import Node
from graphspan.master.passes.optimize.dependencies import simplify_dependencies
from graphspan.master.passes.optimize.duplicates import merge_duplicates
from graphspan.master.passes.optimize.folding import fold_constants
from graphspan.master.passes.optimize.simplify import simplify
from graphspan.master.passes.optimize.widening import absorb_casts
from graphspan.ops.base.core import Identity
from graphspan.ops.control.function_boundary import FunctionBoundary
from graphspan.protocol.settings import Optimizations

__all__ = ["optimize"]


def optimize(
    nodes: Sequence[Node], optimizations: Optimizations, new_ids: Iterator[int]
) -> list[Node]:
    """Apply each chosen pass once. Every node comes after its sources, before and afterwards.

    The nodes are pruned and placed, and reads of variables are explicit. Any of them may be a
    target of the step, so a node goes only if it can neither fail nor have an effect, or if its
    duplicate stays.
    """
    result = list(nodes)
    if optimizations.inline_functions:
        result = [n._replace(op=Identity()) if type(n.op) is FunctionBoundary else n for n in nodes]
    # Each pass leaves work for the later ones: constants, then identities, then equal inputs.
    if optimizations.simplify_shapes:
        result = simplify(result, shape_only=True)
    if optimizations.simplify_arithmetic:
        result = absorb_casts(result)  # Folding would widen a constant.
    if optimizations.fold_constants:
        result = fold_constants(result, optimizations.max_folded_bytes, new_ids)
    if optimizations.simplify_arithmetic:
        result = simplify(result, shape_only=False)
    if optimizations.simplify_dependencies:
        result = simplify_dependencies(result)
    if optimizations.simplify_arithmetic:
        result = absorb_casts(result)  # Those that were behind a transpose or an identity.
    if optimizations.merge_duplicates:
        result = merge_duplicates(result)
    return result
