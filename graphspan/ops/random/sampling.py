"""Drawing classes at random: from logits, or as candidates from a fixed distribution."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from graphspan.graph.defaults import name_scope
from graphspan.graph.op import Array, ArrayModule, Op, op_base, register_op
from graphspan.graph.tensor import Tensor
from graphspan.graph.types import dtypes
from graphspan.graph.types.spec import Shape, Spec, format_shape, merge_shapes
from graphspan.ops.base.arguments import int_argument, read_int, static_int
from graphspan.ops.base.core import add_node, convert_to_tensor, emit
from graphspan.ops.base.rules import FLOAT, INDEX, check_dimensions, check_kind, check_rank
from graphspan.ops.indexing.row_kernels import check_indices
from graphspan.ops.random.distributions import node_seed
from graphspan.ops.random.parts import UNIFORM, drawn_part
from graphspan.ops.random.streams import RandomOp, Seed, Stream
from graphspan.sharding.rules import Part, Rule, Shard, Specs


@register_op("Multinomial")
class Multinomial(RandomOp):
    num_samples: int | None
    output_dtype: dtypes.DType
    seed: Seed

    host_inputs = (1,)

    def infer(self, logits: Spec, count: Spec | None = None) -> Spec:
        check_kind(FLOAT, logits.dtype, "logits")
        shape = _samples_shape(logits.shape, static_int(self.num_samples, count, "num_samples"))
        return Spec(check_kind(INDEX, self.output_dtype, "the result"), shape)

    def work(self, logits: Array, count: Array = None) -> int:
        rows = math.prod(logits.shape[:1])
        return int(logits.size) + rows * read_int(self.num_samples, count, "num_samples")

    def kernel(self, xp: ArrayModule, stream: Stream, logits: Array, count: Array = None) -> Array:
        shape = _samples_shape(logits.shape, read_int(self.num_samples, count, "num_samples"))
        return _picks(xp, logits, lambda: stream.random(shape), self.output_dtype)

    def sharding_rule(self, inputs: Specs, outputs: Specs) -> Rule | None:
        def local(shard: Shard) -> Part:
            logits, *count = shard.inputs
            shape = shard.emit(
                SamplesShape(self.num_samples), shard.joined_shape(0, {0: 0}), *count
            )
            uniform = drawn_part(shard, UNIFORM, dtypes.float64, self.seed, shape)
            return shard.emit(PickClasses(self.output_dtype), logits, uniform)

        return Rule([[0, None]], [[0, None]], local=local)


def _picks(xp: ArrayModule, logits: Array, draw: Callable[[], Array], dtype: dtypes.DType) -> Array:
    """The class that each number in [0, 1) stands for. Bad logits fail before any is drawn."""
    finite = xp.isfinite(logits)
    if not (usable := finite.any(1)).all():
        raise ValueError(f"row {int(usable.argmin())} of logits has no finite value to draw")
    if not logits.size:
        return xp.empty(draw().shape, dtype.numpy)
    wide = xp.where(finite, logits, -np.inf).astype(np.float64)
    totals = xp.exp(wide - wide.max(1, keepdims=True)).cumsum(1)
    draws = draw() * totals[:, -1:]
    if draws.shape[1] == 1:
        return (totals <= draws).sum(1, dtype.numpy, keepdims=True)
    picks = xp.empty(draws.shape, dtype.numpy)
    for row, total in enumerate(totals):
        picks[row] = xp.searchsorted(total, draws[row], "right")
    return picks


@register_op("_SamplesShape")
class SamplesShape(Op):
    """That of a `Multinomial`, given that of its logits."""

    num_samples: int | None

    cpu_only = True
    constant_time = True

    def infer(self, logits: Spec, *count: Spec) -> Spec:
        return Spec(dtypes.int64, (2,))

    def kernel(self, xp: ArrayModule, logits: Array, count: Array = None) -> Array:
        return np.array([logits[0], read_int(self.num_samples, count, "num_samples")], np.int64)


@register_op("_PickClasses")
class PickClasses(Op):
    """A `Multinomial` whose uniform numbers are given."""

    dtype: dtypes.DType

    def infer(self, logits: Spec, uniform: Spec) -> Spec:
        return Spec(self.dtype, uniform.shape)

    def kernel(self, xp: ArrayModule, logits: Array, uniform: Array) -> Array:
        return _picks(xp, logits, lambda: uniform, self.dtype)


def _samples_shape(logits: Shape, count: int | None) -> Shape:
    check_rank(logits, 2, "logits")
    check_dimensions((count,))
    return (logits[0] if logits else None, count)


def categorical(
    logits: Any,
    num_samples: Any,
    dtype: Any = None,
    seed: int | None = None,
    name: str | None = None,
) -> Tensor:
    """For each row of `logits`, `num_samples` classes drawn from its softmax; int64 by default.

    A class whose logit is not finite is never drawn.
    """
    with name_scope(name, "categorical", [logits, num_samples]) as scope:
        x = convert_to_tensor(logits, name="logits")
        count, inputs = int_argument(num_samples, "num_samples")
        op = Multinomial(count, dtypes.as_dtype(dtype or dtypes.int64), node_seed(seed))
        return emit(op, x, *inputs, name=scope)


def multinomial(
    logits: Any,
    num_samples: Any,
    seed: int | None = None,
    name: str | None = None,
    output_dtype: Any = None,
) -> Tensor:
    """`random.categorical`, with its arguments in their older order."""
    return categorical(logits, num_samples, output_dtype, seed, name or "multinomial")


class Candidates(NamedTuple):
    """Sampled classes, and how often each true and each sampled class is expected among them."""

    sampled_candidates: Tensor
    true_expected_count: Tensor
    sampled_expected_count: Tensor


@op_base
class Sampler(RandomOp):
    num_true: int
    num_sampled: int
    unique: bool
    range_max: int
    seed: Seed

    cpu_only = True

    def _classes(self, uniform: Array) -> Array:
        """The class for each number in [0, 1), before rounding down."""
        raise NotImplementedError

    def _probabilities(self, classes: Array) -> Array:
        raise NotImplementedError

    def infer(self, true: Spec) -> list[Spec]:
        check_kind(INDEX, true.dtype, "true_classes")
        if min(self.num_true, self.num_sampled, self.range_max) < 1:
            raise ValueError("num_true, num_sampled and range_max must be positive")
        if self.unique and self.num_sampled > self.range_max:
            raise ValueError(f"cannot draw {self.num_sampled} distinct classes of {self.range_max}")
        sampled = (self.num_sampled,)
        counts = [Spec(dtypes.float32, shape) for shape in (self._checked(true.shape), sampled)]
        return [Spec(dtypes.int64, sampled), *counts]

    def _checked(self, shape: Shape) -> Shape:
        try:
            return merge_shapes(shape, (None, self.num_true))
        except ValueError:
            raise ValueError(
                f"the true classes must have shape [batch, {self.num_true}], "
                f"not {format_shape(shape)}"
            ) from None

    def work(self, true: Array) -> int:
        return int(true.size) + self.num_sampled

    def kernel(self, xp: ArrayModule, stream: Stream, true: Array) -> tuple[Array, ...]:
        self._checked(true.shape)
        check_indices(true, self.range_max, "true class")
        sampled, tries = self._draw(stream)
        counts = [self._probabilities(classes) for classes in (true, sampled)]
        if tries == self.num_sampled:
            counts = [p * tries for p in counts]
        else:
            counts = [-np.expm1(tries * np.log1p(-p)) for p in counts]
        return sampled, *(count.astype(np.float32) for count in counts)

    def _draw(self, stream: Stream) -> tuple[Array, int]:
        """The classes, and how many draws it took to find them."""
        found, tries, count = np.empty(0, np.int64), 0, self.num_sampled
        while True:
            draws = self._classes(stream.random(count)).astype(np.int64)
            draws = np.minimum(draws, self.range_max - 1)
            if not self.unique:
                return draws, count
            joined = np.concatenate([found, draws])
            firsts = np.sort(np.unique(joined, return_index=True)[1])[: self.num_sampled]
            if len(firsts) == self.num_sampled:
                return joined[firsts], tries + int(firsts[-1]) + 1 - len(found)
            found, tries = joined[firsts], tries + count


@register_op("UniformCandidateSampler")
class UniformSampler(Sampler):
    def _classes(self, uniform: Array) -> Array:
        return uniform * self.range_max

    def _probabilities(self, classes: Array) -> Array:
        return np.full(classes.shape, 1 / self.range_max)


@register_op("LogUniformCandidateSampler")
class LogUniformSampler(Sampler):
    def _classes(self, uniform: Array) -> Array:
        return np.expm1(uniform * math.log1p(self.range_max))

    def _probabilities(self, classes: Array) -> Array:
        return np.log1p(1 / (classes + 1.0)) / math.log1p(self.range_max)


@register_op("FixedUnigramCandidateSampler")
class UnigramSampler(Sampler):
    # The probability of a class below each of 0 to `range_max`.
    cumulative: NDArray[Any]

    def _classes(self, uniform: Array) -> Array:
        return self.cumulative.searchsorted(uniform, "right") - 1

    def _probabilities(self, classes: Array) -> Array:
        return self.cumulative[classes + 1] - self.cumulative[classes]


def _sample(
    op: type[Sampler],
    true_classes: Any,
    settings: tuple[int, int, bool, int],
    seed: int | None,
    name: str | None,
    **more: Any,
) -> Candidates:
    num_true, num_sampled, unique, range_max = settings
    with name_scope(name, op.type, [true_classes]) as scope:
        true = convert_to_tensor(true_classes, name="true_classes")
        fields = int(num_true), int(num_sampled), bool(unique), int(range_max)
        return Candidates(*add_node(op(*fields, node_seed(seed), **more), [true], scope).outputs)


def uniform_candidate_sampler(
    true_classes: Any,
    num_true: int,
    num_sampled: int,
    unique: bool,
    range_max: int,
    seed: int | None = None,
    name: str | None = None,
) -> Candidates:
    """Draw `num_sampled` classes below `range_max`, each as likely; with `unique`, none twice.

    `true_classes` has shape `[batch, num_true]`.
    """
    return _sample(
        UniformSampler, true_classes, (num_true, num_sampled, unique, range_max), seed, name
    )


def log_uniform_candidate_sampler(
    true_classes: Any,
    num_true: int,
    num_sampled: int,
    unique: bool,
    range_max: int,
    seed: int | None = None,
    name: str | None = None,
) -> Candidates:
    """As `uniform_candidate_sampler`, by Zipf's law: for classes in order of falling frequency."""
    settings = num_true, num_sampled, unique, range_max
    return _sample(LogUniformSampler, true_classes, settings, seed, name)


def fixed_unigram_candidate_sampler(
    true_classes: Any,
    num_true: int,
    num_sampled: int,
    unique: bool,
    range_max: int,
    vocab_file: str = "",
    distortion: float = 1.0,
    num_reserved_ids: int = 0,
    num_shards: int = 1,
    shard: int = 0,
    unigrams: Sequence[float] = (),
    seed: int | None = None,
    name: str | None = None,
) -> Candidates:
    """As `uniform_candidate_sampler`, in proportion to `unigrams ** distortion`.

    Before those come `num_reserved_ids` classes that are never drawn.
    """
    if vocab_file or (num_shards, shard) != (1, 0):
        raise ValueError("vocab_file and shards are not supported; pass all counts as unigrams")
    weights = np.asarray(unigrams, np.float64) ** distortion
    if weights.shape != (range_max - num_reserved_ids,):
        raise ValueError(f"unigrams must hold {range_max - num_reserved_ids} counts")
    if not (np.isfinite(weights).all() and (weights >= 0).all() and weights.any()):
        raise ValueError("unigrams must be finite and not negative, and not all zero")
    cumulative = np.concatenate([np.zeros(num_reserved_ids + 1), weights.cumsum()])
    cumulative /= cumulative[-1]
    if unique and (possible := np.count_nonzero(np.diff(cumulative))) < num_sampled:
        raise ValueError(f"cannot draw {num_sampled} distinct classes: only {possible} can occur")
    settings = num_true, num_sampled, unique, range_max
    return _sample(UnigramSampler, true_classes, settings, seed, name, cumulative=cumulative)
