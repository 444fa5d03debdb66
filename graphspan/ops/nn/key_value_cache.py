"""The keys and values of the tokens that one layer of a language model has read."""

import functools
import itertools
import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from graphspan import errors
from graphspan.graph.defaults import GraphKeys, name_scope
from graphspan.graph.op import Array, ArrayModule, Cost, VariableRef, estimated_size, register_op
from graphspan.graph.tensor import Operation, Tensor
from graphspan.graph.types import dtypes
from graphspan.graph.types.spec import Shape, Spec, compatible, format_shape
from graphspan.native.narrow.calls import kernels
from graphspan.ops.array.creation import zeros
from graphspan.ops.base.core import convert_to_tensor, emit
from graphspan.ops.base.rules import INDEX, check_kind, check_rank
from graphspan.ops.state.variable_ops import Update, variable_tensor
from graphspan.ops.variables.variable import Variable
from graphspan.sharding.mesh import Sharding
from graphspan.sharding.rules import Rule, Specs

# The scores that are held at a time, for the queries of one head of keys.
_TILE_SCORES = 1 << 17
# Fewer queries than this make a slow matrix product.
_MIN_TILE_QUERIES = 16
# For estimates: how many keys a query sees.
_ASSUMED_KEYS = 256


class _Sequences(dict[int, Array]):
    """For each, its keys and its values: `[2, heads, capacity, depth]`."""

    @property
    def nbytes(self) -> int:
        return sum(own.nbytes for own in list(self.values()))


@register_op("gs.ReserveKeyValues")
class Reserve(Update):
    """The variable has an element for each head, and the sequences are attached to it."""

    depth: int

    host_inputs = (1, 2)

    def infer(self, heads: Spec, sequences: Spec, lengths: Spec) -> list[Spec]:
        for spec, name in (sequences, "sequences"), (lengths, "lengths"):
            check_kind(INDEX, spec.dtype, name)
        _check_vectors(sequences.shape, lengths.shape, "lengths")
        return []

    def kernel(self, xp: ArrayModule, heads: VariableRef, sequences: Array, lengths: Array) -> None:
        _check_vectors(sequences.shape, lengths.shape, "lengths")
        if (lengths < 0).any():
            raise ValueError(f"a length cannot be negative; got {lengths.min()}")
        held = heads.attached(_Sequences, _Sequences)
        for sequence, length in zip(sequences.tolist(), lengths.tolist(), strict=True):
            held.pop(sequence, None)
            if length:
                shape = 2, len(heads.read()), length, self.depth
                held[sequence] = heads.allocate(shape, np.dtype(np.float32))

    def sharding_rule(self, inputs: Specs, outputs: Specs) -> Rule:
        return Rule([["head"]], [])


@register_op("gs.AttendKeyValues")
class Attend(Update):
    """See `KeyValueCache.attend`."""

    depth: int
    window: int | None
    scale: float

    host_inputs = (4, 5)

    def infer(self, heads: Spec, query: Spec, key: Spec, value: Spec, *places: Spec) -> Spec:
        for spec, name in (query, "query"), (key, "key"), (value, "value"):
            if spec.dtype is not dtypes.float32:
                raise TypeError(f"{name} must be float32; got {spec.dtype.name}")
        for spec, name in zip(places, ("sequences", "positions"), strict=True):
            check_kind(INDEX, spec.dtype, name)
        count = (heads.shape or (None,))[0]
        _check_shapes(count, self.depth, *(spec.shape for spec in (query, key, value, *places)))
        return Spec(query.dtype, query.shape)

    def work(self, heads: VariableRef, query: Array, *others: Array) -> int:
        return int(query.size * (max(others[-1].ravel().tolist(), default=0) + 1))

    def cost(self, inputs: Specs, outputs: Specs) -> Cost:
        queries, keys = (estimated_size(spec) * _ASSUMED_KEYS for spec in inputs[1:3])
        return Cost(4 * queries, 8 * keys)

    def kernel(
        self,
        xp: ArrayModule,
        heads: VariableRef,
        query: Array,
        key: Array,
        value: Array,
        sequences: Array,
        positions: Array,
    ) -> Array:
        given = query, key, value, sequences, positions
        _check_shapes(len(heads.read()), self.depth, *[own.shape for own in given])
        native = xp is np and kernels()
        held, out = heads.attached(_Sequences, _Sequences), xp.empty(query.shape, query.dtype)
        for rows, sequence, start in _runs(sequences.tolist(), positions.tolist()):
            stop = start + rows.stop - rows.start
            room = _room_for(held, sequence, start, stop, key.shape[1:])
            if native and stop - start < _MIN_TILE_QUERIES:
                for row, at in enumerate(range(start, stop), rows.start):
                    first = max(at + 1 - self.window, 0) if self.window else 0
                    native.attend(given[:3], room, out, self.scale, first, at, row)
            else:
                room[0, :, start:stop] = key[rows].swapaxes(0, 1)
                room[1, :, start:stop] = value[rows].swapaxes(0, 1)
                self._attend(xp, query[rows], room, start, out[rows])
        return out

    def _attend(self, xp: ArrayModule, query: Array, room: Array, start: int, out: Array) -> None:
        tokens, heads, group, depth = query.shape
        window = self.window or room.shape[2]
        step = max(_TILE_SCORES // (min(start + tokens, window) * group or 1), _MIN_TILE_QUERIES)
        for head, first in itertools.product(range(heads), range(0, tokens, step)):
            tile = query[first : first + step, head] * self.scale
            at = xp.arange(start + first, start + first + len(tile))[:, None, None]
            low, high = max(start + first - window + 1, 0), start + first + len(tile)
            keys, values = room[:, head, low:high]
            scores = (tile.reshape(-1, depth) @ keys.T).reshape(len(tile), group, len(keys))
            # Only the keys at either end are hidden from some of the tile's queries.
            early, late = xp.arange(low, low + len(tile)), xp.arange(high - len(tile), high)
            xp.copyto(scores[..., : len(tile)], -np.inf, where=early <= at - window)
            xp.copyto(scores[..., -len(tile) :], -np.inf, where=late > at)
            scores -= scores.max(-1, keepdims=True)
            totals = xp.exp(scores, out=scores).sum(-1, keepdims=True)
            mixed = scores.reshape(-1, len(keys)) @ values
            out[first : first + step, head] = mixed.reshape(tile.shape) / totals

    def sharding_rule(self, inputs: Specs, outputs: Specs) -> Rule:
        queries, keys = [None, "head", None, None], [None, "head", None]
        return Rule([["head"], queries, keys, keys], [queries])


@functools.lru_cache(256)
def _check_shapes(heads: int | None, depth: int, query: Shape, *others: Shape) -> None:
    key, value, sequences, positions = others
    _check_vectors(sequences, positions, "positions")
    wanted = (sequences or (None,))[0], heads, depth
    for name, shape in ("query", query), ("key", key), ("value", value):
        own = (*wanted[:2], None, depth) if name == "query" else wanted
        if not compatible(shape, own):
            raise ValueError(
                f"{name} must have the shape {format_shape(own)}; got {format_shape(shape)}"
            )


def _check_vectors(sequences: Shape, other: Shape, name: str) -> None:
    check_rank(sequences, 1, "sequences")
    if not compatible(sequences, other):
        raise ValueError(
            f"sequences has the shape {format_shape(sequences)}, but {name} {format_shape(other)}"
        )


def _runs(sequences: list[int], positions: list[int]) -> Iterator[tuple[slice, int, int]]:
    """The rows that are neighbours in one sequence, with that and the position of the first."""
    first = 0
    for row, place in enumerate(zip(sequences, positions, strict=True), 1):
        if row == len(sequences) or place != (sequences[row], positions[row] - 1):
            yield slice(first, row), place[0], positions[first]
            first = row


def _room_for(held: _Sequences, sequence: int, start: int, stop: int, token: Shape) -> Array:
    # Another graph may have used the same name for a cache of another size.
    if (room := held.get(sequence)) is None or room.shape[1::2] != token:
        raise errors.FailedPreconditionError(
            message=f"the cache has no room for the sequence {sequence}.",
            remedy="run its reserve first.",
        )
    if start < 0 or stop > room.shape[2]:
        raise errors.OutOfRangeError(
            message=f"the sequence {sequence} has room for {room.shape[2]} tokens, and so none at "
            f"position {start if start < 0 else stop - 1}.",
            remedy="reserve a greater length.",
        )
    return room


class KeyValueCache:
    """The float32 keys and values that one layer of attention has seen, for some sequences.

    They stay on the devices of their heads, and are never copied. `sharding`, such as
    `mesh.split("model")`, splits the `heads` of keys, which are `depth` wide. With a `window`, a
    token sees only so many of the latest keys, its own among them.

    Run `initializer` first. The local `variable` stands for the cache: it shows its size in
    `Session.list_variables`, and freeing it frees the cache. Checkpoints leave the cache out.
    """

    def __init__(
        self,
        heads: int,
        depth: int,
        *,
        window: int | None = None,
        sharding: Sharding | None = None,
        name: str | None = None,
    ) -> None:
        for what, size in ("heads", heads), ("depth", depth), ("window", window):
            if size is not None and size < 1:
                raise ValueError(f"{what} must be at least 1; got {size}")
        self._depth, self._window = int(depth), window and int(window)
        self.variable = Variable(
            lambda: zeros([heads], dtypes.int8),
            trainable=False,
            collections=[GraphKeys.LOCAL_VARIABLES],
            name=name or "KeyValueCache",
            sharding=sharding,
        )
        self.initializer = self.variable.initializer

    def reserve(self, sequences: Any, lengths: Any, name: str | None = None) -> Operation:
        """Make room for so many tokens of each sequence, and forget those that it had.

        `sequences` are integers of your choice. A length of 0 frees a sequence's memory.
        """
        with name_scope(name, "ReserveKeyValues", [sequences, lengths]) as scope:
            inputs = [variable_tensor(self.variable), *map(convert_to_tensor, (sequences, lengths))]
            return self.variable.graph._add(Reserve(self._depth), inputs, scope)

    def attend(
        self,
        query: Any,
        key: Any,
        value: Any,
        sequences: Any,
        positions: Any,
        scale: float | None = None,
        name: str | None = None,
    ) -> Tensor:
        """Store each token's key and value, and attend to those up to its own.

        `key` and `value` are `[tokens, heads, depth]`. `query` and the result are `[tokens, heads,
        group, depth]`, where a group is the query heads that share their keys. `sequences` and
        `positions` say where each token belongs. Give a sequence's tokens in order from position 0;
        giving a position again replaces it. `scale` multiplies the scores, and by default is one
        over the root of the depth. There is no gradient.
        """
        scale = 1 / math.sqrt(self._depth) if scale is None else float(scale)
        with name_scope(name, "AttendKeyValues", [query, key, value]) as scope:
            floats = [convert_to_tensor(x, dtype_hint=dtypes.float32) for x in (query, key, value)]
            inputs = *floats, *map(convert_to_tensor, (sequences, positions))
            op = Attend(self._depth, self._window, scale)
            return emit(op, variable_tensor(self.variable), *inputs, name=scope)
