"""Drawing one device's part of a random tensor, with the values that the whole would have.

A stateless draw is cut into blocks that each have a stream of their own, so a device makes only the
blocks that it needs. A seeded node has one stream, which a device has to follow up to its own part.
"""

import dataclasses
import functools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from graphspan.graph.op import OPS, Array, ArrayModule, Op, inputs_from, op_base, register_op
from graphspan.graph.types import dtypes
from graphspan.graph.types.spec import Spec
from graphspan.native import library
from graphspan.ops.base.arguments import Ints, read_ints, static_ints
from graphspan.ops.base.rules import INDEX, check_dimensions, check_kind, check_rank
from graphspan.ops.random.streams import RandomOp, Seed, Stream
from graphspan.sharding.boxes import Selection, read_box, selected, selected_shape, shape_of
from graphspan.sharding.rules import Part, Rule, Shard, Specs, numbered

# It is part of what a stateless seed means, so it never changes.
_BLOCK = 1 << 14
_CHUNK = 1 << 18
_WORD = 1 << 64
UNIFORM, NORMAL, TRUNCATED = "RandomUniform", "RandomStandardNormal", "TruncatedNormal"
INTEGERS = "RandomUniformInt"


@op_base
class _Drawing(Op):
    """Draws as the op of type `kind` does. The last inputs are the shape and any integer bounds."""

    kind: str
    dtype: dtypes.DType

    cpu_only = True
    host_inputs = inputs_from(0)

    def __post_init__(self) -> None:
        if self.kind not in (UNIFORM, NORMAL, TRUNCATED, INTEGERS):
            raise ValueError(f"there is no distribution {self.kind!r}")

    def _dims(self, shape: Array) -> Ints:
        check_dimensions(dims := read_ints(None, shape, "shape"))
        return dims

    def _draw(self, bounds: Sequence[Array], stream: Stream, count: int) -> Array:
        if self.kind != INTEGERS:
            op: Any = OPS[self.kind](self.dtype, None, None)  # type: ignore[call-arg]
            return op.draw(np, stream, count, np.promote_types(self.dtype.numpy, "f4"))
        return OPS[INTEGERS]((count,), None).kernel(np, stream, *bounds)  # type: ignore[call-arg]

    def _skip(self, draw: Callable[[int], Array], stream: Stream, count: int) -> None:
        if self.kind == UNIFORM and count > _BLOCK:
            # A float32 takes half of one of the generator's numbers, and it keeps the other half.
            halves, generator = self.dtype.size < 8, stream.bit_generator
            count -= draw(generator.state["has_uint32"]).size
            generator.advance(count >> halves)
            count &= halves
        for length in _chunks(count):
            draw(length)


def _chunks(count: int) -> Iterator[int]:
    return (min(count - start, _CHUNK) for start in range(0, count, _CHUNK))


@op_base
class _DrawingPart(_Drawing):
    """Makes the `selection` of a draw that its first input determines."""

    selection: Selection = ()

    def infer(self, source: Spec, shape: Spec, *bounds: Spec) -> Spec:
        check_dimensions(dims := static_ints(None, shape, "shape"))
        return Spec(self.dtype, dims and selected_shape(self.selection, dims))

    def _box(self, shape: Array) -> Any:
        return tuple(selected(self.selection, self._dims(shape)))

    def result_shape(self, source: Array, shape: Array, *bounds: Array) -> Ints:
        return shape_of(self._box(shape))

    def work(self, source: Array, shape: Array, *bounds: Array) -> int:
        return math.prod(read_ints(None, shape, "shape"))

    def kernel(
        self, xp: ArrayModule, source: Array, shape: Array, *bounds: Array, out: Array = None
    ) -> Array:
        read = self.reader(source, functools.partial(self._draw, bounds))
        out = np.empty(shape_of(self._box(shape)), self.dtype.numpy) if out is None else out
        return read_box(read, self._dims(shape), self._box(shape), out, _CHUNK)

    def reader(
        self, source: Array, draw: Callable[[Stream, int], Array]
    ) -> Callable[[int, int], Array]:
        """A function that gives the flat elements from a start to a stop, in ascending order."""
        raise NotImplementedError


@register_op("gs.StatelessRandom")
class StatelessRandom(_DrawingPart):
    """Its first input is the seed."""

    def infer(self, source: Spec, shape: Spec, *bounds: Spec) -> Spec:
        check_kind(INDEX, source.dtype, "the seed")
        _check_seed(source.shape)
        return super().infer(source, shape, *bounds)

    def reader(
        self, source: Array, draw: Callable[[Stream, int], Array]
    ) -> Callable[[int, int], Array]:
        _check_seed(source.shape)
        words = np.array([number % _WORD for number in source.tolist()], np.uint64).view(np.uint32)

        core = library.core() if (self.kind, self.dtype) == (UNIFORM, dtypes.float32) else None

        @functools.lru_cache(1)
        def block(index: int) -> Array:
            # An array of words is the same seed as a list, and is read in half the time.
            own = [*words.tolist(), index]
            seed = np.random.SeedSequence(own if index >> 32 else np.array(own, np.uint32))
            if core is None:
                return draw(np.random.default_rng(seed), _BLOCK)
            values = np.empty(_BLOCK, np.float32)
            core.gs_uniform(seed.generate_state(4, np.uint64).tobytes(), values.ctypes.data, _BLOCK)
            return values

        def read(start: int, stop: int) -> Array:
            first = start // _BLOCK
            values = np.concatenate([block(index) for index in range(first, -(-stop // _BLOCK))])
            return values[start - first * _BLOCK : stop - first * _BLOCK]

        return read

    def sharding_rule(self, inputs: Specs, outputs: Specs) -> Rule | None:
        def local(shard: Shard) -> Part:
            return shard.emit(dataclasses.replace(self, selection=shard.selection()), *shard.inputs)

        return Rule([], [numbered(outputs[0])], local=local)


def _check_seed(shape: Any) -> None:
    check_rank(shape, 1, "the seed")
    if shape is not None and shape[0] not in (2, None):
        raise ValueError(f"the seed must be two integers; got {shape[0]}")


@register_op("_DrawSeed")
class DrawSeed(RandomOp):
    """A new seed for a stateless draw."""

    seed: Seed = None

    cpu_only = True

    def infer(self) -> Spec:
        return Spec(dtypes.int64, (2,))

    def kernel(self, xp: ArrayModule, stream: Stream) -> Array:
        return stream.integers(1 << 63, size=2)


@register_op("_ReserveDraws")
class ReserveDraws(_Drawing, RandomOp):
    """Moves a node's stream past one draw, and gives the states from which to repeat that.

    There is one for each pass over the tensor, since a truncated draw goes back for its outliers.
    """

    seed: Seed

    def infer(self, shape: Spec, *bounds: Spec) -> Spec:
        return Spec(dtypes.uint64, (None if self.kind == TRUNCATED else 1, 6))

    def work(self, shape: Array, *bounds: Array) -> int:
        return math.prod(read_ints(None, shape, "shape"))

    def kernel(self, xp: ArrayModule, stream: Stream, shape: Array, *bounds: Array) -> Array:
        count, states = math.prod(self._dims(shape)), list[list[int]]()
        wide = np.promote_types(self.dtype.numpy, "f4")
        while not states or count:
            states.append(_saved(stream))
            if self.kind != TRUNCATED:
                self._skip(functools.partial(self._draw, bounds, stream), stream, count)
                break
            chunks = (stream.standard_normal(length, wide) for length in _chunks(count))
            count = sum(int(np.count_nonzero(abs(values) >= 2)) for values in chunks)
        return np.array(states, np.uint64)


def _saved(stream: Stream) -> list[int]:
    state = stream.bit_generator.state
    words = (word for key in ("state", "inc") for word in divmod(state["state"][key], _WORD))
    return [*words, state["has_uint32"], state["uinteger"]]


def _restored(words: Sequence[int]) -> Stream:
    generator = np.random.PCG64(0)
    generator.state = {
        "bit_generator": "PCG64",
        "state": {"state": words[0] * _WORD + words[1], "inc": words[2] * _WORD + words[3]},
        "has_uint32": words[4],
        "uinteger": words[5],
    }
    return np.random.Generator(generator)


class _Passes:
    """Stands for the stream in a truncated draw: each call is served by the next pass's."""

    def __init__(self, streams: Sequence[Stream]) -> None:
        self._streams = iter(streams)

    def standard_normal(self, count: int, dtype: Any) -> Array:
        return next(self._streams).standard_normal(count, dtype)


@register_op("_RepeatDraws")
class RepeatDraws(_DrawingPart):
    """Its first input is from `ReserveDraws`."""

    def reader(
        self, source: Array, draw: Callable[[Stream, int], Array]
    ) -> Callable[[int, int], Array]:
        streams, position = [*map(_restored, source.tolist())], 0

        def following(count: int) -> Array:
            return draw(_Passes(streams) if self.kind == TRUNCATED else streams[0], count)

        def read(start: int, stop: int) -> Array:
            nonlocal position
            self._skip(following, streams[0], start - position)
            position = stop
            return following(stop - start)

        return read


def drawn_part(shard: Shard, kind: str, dtype: dtypes.DType, seed: Seed, *inputs: Part) -> Part:
    """A device's part of the node's draw. The inputs are the whole's shape and any bounds."""
    if seed is None:
        op = StatelessRandom(kind, dtype, shard.selection())
        return shard.emit(op, shard.once(DrawSeed()), *inputs)
    states = shard.once(ReserveDraws(kind, dtype, seed), *inputs)
    return shard.emit(RepeatDraws(kind, dtype, shard.selection()), states, *inputs)


def rule_for_draw(op: RandomOp, shape: Ints | None, result: Spec) -> Rule | None:
    """For an op whose inputs are any integer bounds and then, unless given here, the shape."""
    if op.seed is not None and op.type == INTEGERS and result.dtype.size < 4:
        return None  # One number of the stream makes several of these, but only within one call.

    def local(shard: Shard) -> Part:
        bounds = [*shard.inputs]
        dims = bounds.pop() if shape is None else shard.constant(shape, np.int64)
        return drawn_part(shard, op.type, result.dtype, op.seed, dims, *bounds)

    return Rule([], [numbered(result)], local=local)
