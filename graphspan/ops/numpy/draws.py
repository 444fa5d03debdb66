"""Drawing what one of NumPy's generators would, from a state that is a tensor.

Devices hand the state on from each block of rows to the next, or where the generator can skip
ahead, all begin at once. Those that share rows all draw them, and each keeps its own columns.
"""

import dataclasses
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from graphspan.graph.op import Array, ArrayModule, Op, register_op
from graphspan.graph.tensor import Operation, Tensor
from graphspan.graph.types import dtypes
from graphspan.graph.types.spec import Spec
from graphspan.ops.array.broadcast import unbroadcast
from graphspan.ops.array.casting import cast
from graphspan.ops.base.arguments import Gradients, Ints
from graphspan.ops.base.core import Identity, add_node
from graphspan.ops.numpy.slices import if_static
from graphspan.ops.random.generators import (
    METHODS,
    OPTIONS,
    Kind,
    Source,
    new_source,
    restore,
    state_of,
)
from graphspan.sharding.boxes import Box, read_box, shape_of
from graphspan.sharding.rules import BY_LOCAL, Part, Rule, Shard, Specs, numbered

_CHUNK = 1 << 16
# Each element takes one number of the stream; or as float32, half of one.
_EVEN_METHODS = "random", "random_sample", "uniform"
_SKIPPING = "PCG64", "PCG64DXSM"
# These shift and stretch the draw that their default parameters give.
_LINEAR_METHODS = "normal", "laplace", "logistic", "gumbel", "uniform", "exponential", "rayleigh"


@register_op("gs.Draw")
class Draw(Op):
    """From a state and the parameters `names`: a box of a draw, and the state after all of it."""

    kind: Kind
    method: str
    names: tuple[str, ...]
    options: tuple[tuple[str, Any], ...]
    dtype: dtypes.DType
    shape: Ints
    box: Box
    # So many elements are drawn before it.
    skipped: int = 0

    cpu_only = True
    raises = ValueError

    def __post_init__(self) -> None:
        if self.method not in METHODS or not dict(self.options).keys() <= OPTIONS:
            raise ValueError(f"workers do not draw {self.method!r} with {self.options}")

    @property
    def _is_one_call(self) -> bool:
        """Whether two calls for its halves would give other values."""
        is_packed = self.dtype.size < 4  # One number makes several, but only within one call.
        return is_packed or self.method == "permutation" or ("replace", False) in self.options

    @property
    def _can_skip(self) -> bool:
        return self.method in _EVEN_METHODS and self.kind[0] in _SKIPPING

    def infer(self, state: Spec, *parameters: Spec) -> list[Spec]:
        return [Spec(self.dtype, shape_of(self.box)), Spec(state.dtype, state.shape)]

    def work(self, *inputs: Array) -> int:
        return _CHUNK + math.prod(self.shape)

    def kernel(self, xp: ArrayModule, state: Array, *parameters: Array) -> Sequence[Array]:
        restore(source := new_source(self.kind), state)
        given = dict(zip(self.names, parameters, strict=True))
        fixed = {name: x if x.ndim else x.item() for name, x in given.items()} | dict(self.options)
        method = getattr(source, self.method)
        if self._is_one_call:
            size = {} if self.method == "permutation" else {"size": self.shape}
            return np.asarray(method(**fixed, **size)), state_of(source)
        varying = {
            name: np.broadcast_to(x, self.shape).flat
            for name, x in given.items()
            if x.ndim and self.method != "choice"
        }

        def draw(start: int, stop: int) -> Array:
            own = {name: elements[start:stop] for name, elements in varying.items()}
            return method(**fixed | own, size=stop - start)

        # Each call of `choice` adds up all its probabilities.
        chunk = max([_CHUNK, *[x.size for name, x in given.items() if name not in varying]])
        return self._follow(source, draw, chunk), state_of(source)

    def _follow(self, source: Source, draw: Callable[[int, int], Array], chunk: int) -> Array:
        position = -self.skipped

        def pass_to(start: int) -> None:
            if self._can_skip:
                _skip(source, start - position, self.dtype.numpy)
            else:
                for first in range(position, start, chunk):
                    draw(first, min(first + chunk, start))

        def read(start: int, stop: int) -> Array:
            nonlocal position
            pass_to(start)
            position = stop
            return draw(start, stop)

        result = np.empty(shape_of(self.box), self.dtype.numpy)
        read_box(read, self.shape, self.box, result, chunk)
        pass_to(math.prod(self.shape))
        return result

    def gradient(self, node: Operation, dy: Tensor, *unused: Any) -> Gradients:
        if self.method not in _LINEAR_METHODS:
            raise LookupError(f"a draw by {self.method} has no gradient for its parameters")
        state, *parameters = node.inputs
        stretched = dy * add_node(dataclasses.replace(self, names=()), [state]).outputs[0]
        slopes = {"loc": dy, "scale": stretched, "low": dy - stretched, "high": stretched}
        return [None] + [
            cast(unbroadcast(slopes[name], x, self.shape), x.dtype) if x.dtype.is_floating else None
            for name, x in zip(self.names, parameters, strict=True)
        ]

    def sharding_rule(self, inputs: Specs, outputs: Specs) -> Rule | None:
        if self._is_one_call or not self.shape:
            return None

        def drawn(shard: Shard, state: Part) -> Sequence[Part]:
            start, stop = shard.range(0) or self.box[0]
            box = [shard.range(axis) or span for axis, span in enumerate(self.box)]
            own = dataclasses.replace(
                self,
                shape=(stop - start, *self.shape[1:]),
                box=((0, stop - start), *box[1:]),
                skipped=start * math.prod(self.shape[1:]) * self._can_skip,
            )
            return shard.emit_all(own, state, *shard.inputs[1:])

        def local(shard: Shard) -> list[Part]:
            peers = [*shard.peers(0)]
            state = peers[0].inputs[0]
            for peer in peers:
                values, state = drawn(peer, peer.inputs[0] if self._can_skip else state)
                if peer is shard:
                    own = values
            return [own, shard.emit(Identity(), state)]

        def has_rows(x: Spec) -> bool:
            is_each = self.method != "choice" and x.rank == len(self.shape)
            return is_each and (x.shape or ())[0] == self.shape[0]

        given = [[0, *[None] * (len(self.shape) - 1)] if has_rows(x) else None for x in inputs[1:]]
        rule = Rule([None, *given], [numbered(outputs[0]), [None]], BY_LOCAL, local=local)
        return if_static(inputs, rule)


def _skip(source: Any, count: int, dtype: np.dtype[Any]) -> None:
    """Leave the state as `count` uniform numbers would."""
    bits = getattr(source, "bit_generator", None) or source._bit_generator
    before = bits.state
    if dtype.itemsize == 8:
        bits.advance(count)  # That forgets a half which is left over.
        bits.state = before | {"state": bits.state["state"]}
        return
    if count > 4:
        count -= source.random(before["has_uint32"], dtype).size
        bits.advance(count // 2 - 1)
        count = 2 + count % 2
    source.random(count, dtype)
