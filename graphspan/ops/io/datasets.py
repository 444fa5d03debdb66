"""The stages of an input pipeline.

No step runs these nodes. They describe a pipeline, which the master copies into the node that
starts it (see `graphspan.ops.io.iterators`). Their inputs are evaluated once for each start.
"""

import contextlib
import itertools
from collections.abc import Generator
from typing import Any, Protocol

import numpy as np

from graphspan.errors import OpError, OutOfRangeError
from graphspan.graph.node import Ref
from graphspan.graph.op import Array, op_base, register_op
from graphspan.graph.types.dtypes import DType
from graphspan.graph.types.spec import Shape, Spec, format_shape
from graphspan.ops.base.core import NoOp, Placeholder
from graphspan.ops.random.distributions import SEED_RANGE
from graphspan.ops.random.streams import Seed

AUTOTUNE = -1
_AUTOTUNED_COUNT = 4

Element = tuple[Array, ...]
# An error takes the place of its element, and the pipeline goes on behind it.
Item = Element | OpError
Items = Generator[Item, None, None]


class StageContext(Protocol):
    """What a worker offers to one pass over one stage. Everything here may block."""

    @property
    def epoch(self) -> int:
        """How many passes over this stage began before this one, since the pipeline started."""

    @property
    def entropy(self) -> int:
        """A random number that stays the same until the pipeline is started again."""

    def read(self, source: int = 0) -> Items:
        """Begin a pass over one of the stage's sources."""

    def read_ahead(self, count: int) -> Items:
        """Like `read`, with a thread that keeps up to `count` items ready."""

    def apply(self, parallel: int) -> Generator[tuple[Element, Item], None, None]:
        """Each element of the source, with what the stage's function makes of it, in order."""

    def generate(self, code: Array, *arguments: Array) -> Items:
        """Begin a pass over what a pickled generator function yields."""

    def receive(self) -> Items:
        """Begin a pass over the part of the pipeline that is on another device."""

    def explain(self, error: Exception) -> OpError:
        """The error as the user gets it, with this stage to blame."""


@register_op("DatasetFunction")
class DatasetFunction(NoOp):
    """Owns the one region that holds a function of `map` or `filter`."""


@register_op("DatasetArgument")
class DatasetArgument(Placeholder):
    """In that region, one component of the element."""


@op_base
class Stage(NoOp):
    """One dataset. `sources` are the ids of the stages that it reads."""

    sources: tuple[int, ...]

    def infer(self, *arguments: Spec) -> list[Spec]:
        return []

    def check(self, *arguments: Any, **unused: Any) -> None:
        """Raise ValueError unless the stage can run with these values of its inputs."""

    def items(self, context: StageContext, *arguments: Any, **unused: Any) -> Items:
        """Make one pass. An exception reaches the user, and ends the pass."""
        raise NotImplementedError


def whole_number(value: Array, name: str, least: int | None = None) -> int:
    """The value of a stage's input. Raises ValueError."""
    if np.ndim(value):
        raise ValueError(f"{name} must be a scalar; got shape {format_shape(value.shape)}")
    if least is not None and value < least:
        raise ValueError(f"{name} must be at least {least}; got {value}")
    return int(value)


def tunable(value: Array, name: str, least: int) -> int:
    """`whole_number`, for an input that may be AUTOTUNE."""
    return (
        _AUTOTUNED_COUNT
        if whole_number(value, name) == AUTOTUNE
        else whole_number(value, name, least)
    )


@register_op("TensorDataset")
class Tensors(Stage):
    def items(self, context: StageContext, *components: Array) -> Items:
        yield components


@register_op("TensorSliceDataset")
class TensorSlices(Stage):
    def check(self, *components: Array) -> None:
        lengths = {component.shape[:1] for component in components}
        if len(lengths) > 1 or () in lengths:
            shapes = ", ".join(format_shape(component.shape) for component in components)
            raise ValueError(f"all components must have the same first dimension; got {shapes}")

    def items(self, context: StageContext, *components: Array) -> Items:
        for index in range(len(components[0])):
            yield tuple([component[index, ...] for component in components])


@register_op("RangeDataset")
class Range(Stage):
    dtype: DType

    def check(self, start: Array, stop: Array, step: Array) -> None:
        whole_number(start, "start")
        whole_number(stop, "stop")
        if not whole_number(step, "step"):
            raise ValueError("step must not be 0")

    def items(self, context: StageContext, start: Array, stop: Array, step: Array) -> Items:
        for value in range(int(start), int(stop), int(step)):
            yield (np.array(value, self.dtype.numpy),)


@register_op("GeneratorDataset")
class Generated(Stage):
    """Its inputs are a pickled generator function and that function's arguments."""

    output_types: tuple[DType, ...]
    output_shapes: tuple[Shape, ...]

    def items(self, context: StageContext, code: Array, *arguments: Array) -> Items:
        return context.generate(code, *arguments)


@register_op("ZipDataset")
class Zip(Stage):
    def items(self, context: StageContext) -> Items:
        with contextlib.ExitStack() as stack:
            passes = [
                stack.enter_context(contextlib.closing(context.read(source)))
                for source in range(len(self.sources))
            ]
            for parts in zip(*passes, strict=False):
                elements = _all_elements(list(parts))
                yield elements if isinstance(elements, OpError) else sum(elements, ())


def _all_elements(items: list[Item]) -> list[Element] | OpError:
    """The items, or the first error among them."""
    elements = []
    for item in items:
        if isinstance(item, OpError):
            return item
        elements.append(item)
    return elements


@op_base
class FunctionStage(Stage):
    """A stage with a function, which is the region of the DatasetFunction node `function`.

    Its inputs are the outer tensors that the function uses, and then `num_parallel_calls`.
    """

    function: int
    parameters: tuple[Ref, ...]
    results: tuple[Ref, ...]
    # The nodes with state, which run even if no result needs them.
    effects: tuple[int, ...]

    def check(self, *inputs: Array) -> None:
        self._parallel(*inputs)

    def _parallel(self, *inputs: Array) -> int:
        return tunable(inputs[-1], "num_parallel_calls", 1)


@register_op("MapDataset")
class Map(FunctionStage):
    def items(self, context: StageContext, *inputs: Array) -> Items:
        with contextlib.closing(context.apply(self._parallel(*inputs))) as pairs:
            for _, result in pairs:
                if isinstance(result, OutOfRangeError):
                    return
                yield result


@register_op("FilterDataset")
class Filter(FunctionStage):
    def items(self, context: StageContext, *inputs: Array) -> Items:
        with contextlib.closing(context.apply(self._parallel(*inputs))) as pairs:
            for element, result in pairs:
                if isinstance(result, OpError):
                    yield result
                elif shape := result[0].shape:
                    problem = f"the predicate must return a scalar; got shape {format_shape(shape)}"
                    yield context.explain(ValueError(problem))
                elif result[0]:
                    yield element


@register_op("BatchDataset")
class Batch(Stage):
    def check(self, size: Array, drop_remainder: Array) -> None:
        whole_number(size, "batch_size", 1)
        whole_number(drop_remainder, "drop_remainder")

    def items(self, context: StageContext, size: Array, drop_remainder: Array) -> Items:
        with contextlib.closing(context.read()) as source:
            while group := list(itertools.islice(source, int(size))):
                elements = _all_elements(group)
                if isinstance(elements, OpError):
                    yield elements
                elif len(elements) == size or not drop_remainder:
                    yield _stacked(elements, context)


def _stacked(elements: list[Element], context: StageContext) -> Item:
    columns = list(zip(*elements, strict=True))
    for column in columns:
        if len(shapes := dict.fromkeys([value.shape for value in column])) > 1:
            first, second, *_ = map(format_shape, shapes)
            problem = f"cannot batch elements of shapes {first} and {second}; pad them in a map"
            return context.explain(ValueError(problem))
    # np.array is several times faster, but would nest the arrays of strings.
    return tuple(np.stack(c) if c[0].dtype.hasobject else np.array(c) for c in columns)


@register_op("ShuffleDataset")
class Shuffle(Stage):
    """A second input, if there is one, takes the place of the node's own seed."""

    seed: Seed
    reshuffle: bool

    def check(self, size: Array, own_seed: Array = None) -> None:
        whole_number(size, "buffer_size", 1)
        if own_seed is not None:
            whole_number(own_seed, "seed")

    def items(self, context: StageContext, size: Array, own_seed: Array = None) -> Items:
        seed = self.seed or (context.entropy,)
        if own_seed is not None:
            seed = seed[0], int(own_seed) % SEED_RANGE
        stream = np.random.default_rng([*seed, context.epoch if self.reshuffle else 0])
        held: list[Element] = []

        def draw() -> Element:
            index = int(stream.random() * len(held))
            held[index], held[-1] = held[-1], held[index]
            return held.pop()

        capacity = int(size)
        with contextlib.closing(context.read()) as source:
            for item in source:
                if isinstance(item, OpError):
                    yield item
                    continue
                held.append(item)
                if len(held) == capacity:
                    yield draw()
        while held:
            yield draw()


class _Counted(Stage):
    """Its input is a count, which means "all" or "for ever" if it is negative."""

    def check(self, count: Array) -> None:
        whole_number(count, "count")


@register_op("RepeatDataset")
class Repeat(_Counted):
    def items(self, context: StageContext, count: Array) -> Items:
        for _ in itertools.count() if count < 0 else range(int(count)):
            with contextlib.closing(context.read()) as source:
                first = next(source, None)
                if first is not None:
                    yield first
                    del first
                    yield from source
                elif count < 0:
                    return


@register_op("TakeDataset")
class Take(_Counted):
    def items(self, context: StageContext, count: Array) -> Items:
        left = int(count)
        with contextlib.closing(context.read()) as source:
            while left and (item := next(source, None)) is not None:
                left -= not isinstance(item, OpError)
                yield item


@register_op("SkipDataset")
class Skip(_Counted):
    def items(self, context: StageContext, count: Array) -> Items:
        if count >= 0:
            with contextlib.closing(context.read()) as source:
                skipped = itertools.islice(source, int(count))
                yield from (item for item in skipped if isinstance(item, OpError))
                yield from source


@register_op("ShardDataset")
class Shard(Stage):
    def check(self, shards: Array, index: Array) -> None:
        if whole_number(shards, "num_shards", 1) <= whole_number(index, "index", 0):
            raise ValueError(f"index must be less than num_shards, {shards}; got {index}")

    def items(self, context: StageContext, shards: Array, index: Array) -> Items:
        period, own = int(shards), int(index)
        with contextlib.closing(context.read()) as source:
            for position, item in enumerate(source):
                if position % period == own or isinstance(item, OpError):
                    yield item


@register_op("PrefetchDataset")
class Prefetch(Stage):
    def check(self, size: Array) -> None:
        self.count(size)

    def count(self, size: Array) -> int:
        """How many items to keep ready."""
        return tunable(size, "buffer_size", 0)

    def items(self, context: StageContext, size: Array) -> Items:
        return context.read_ahead(self.count(size))


@register_op("CopyToDeviceDataset")
class Copy(Stage):
    """Cuts the pipeline. It has no sources: what comes before it is a pipeline of its own."""

    def items(self, context: StageContext) -> Items:
        return context.receive()
