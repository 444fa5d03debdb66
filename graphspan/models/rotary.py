"""The angles of rotary position embeddings, and the scalings that lengthen a model's context."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray

from graphspan.models.settings import Settings, is_positive

_Floats = NDArray[np.float64]
_ORIGINAL_LENGTH = "original_max_position_embeddings"


@dataclass(frozen=True)
class Rotary:
    """How far each pair of a head's features turns with the position."""

    frequencies: tuple[float, ...]
    """Radians for each position, one for each pair."""
    context_length: int
    """The positions that the model can tell apart, with its scaling."""
    attention_factor: float = 1.0

    def tables(
        self, positions: ArrayLike, lengths: ArrayLike
    ) -> tuple[NDArray[np.float32], NDArray[np.float32]]:
        """The cosines and sines, `[n, head_dim / 2]`, times the attention factor.

        `lengths` is the length of the sequence when each of the n positions is read: the whole
        prompt's for a token of the prompt, and the position plus 1 for a generated one.
        """
        angles = np.asarray(positions)[:, None] * self._frequencies(np.asarray(lengths)[:, None])
        cos, sin = self.attention_factor * np.cos(angles), self.attention_factor * np.sin(angles)
        return cos.astype(np.float32), sin.astype(np.float32)

    def _frequencies(self, lengths: NDArray[np.integer]) -> _Floats:
        return np.array(self.frequencies)


@dataclass(frozen=True, kw_only=True)
class _Dynamic(Rotary):
    """NTK-aware scaling: past the trained length, the base grows with the sequence."""

    trained_length: int
    factor: float

    def _frequencies(self, lengths: NDArray[np.integer]) -> _Floats:
        stretch = 1 + self.factor * np.maximum(lengths / self.trained_length - 1, 0)
        # The fastest pair keeps its speed, and the slowest is slowed by all of the stretch.
        return np.asarray(self.frequencies / stretch ** np.linspace(0, 1, len(self.frequencies)))


@dataclass(frozen=True, kw_only=True)
class _LongRope(Rotary):
    """A second set of frequencies serves the sequences that pass the trained length."""

    trained_length: int
    long_frequencies: tuple[float, ...]

    def _frequencies(self, lengths: NDArray[np.integer]) -> _Floats:
        return np.where(lengths > self.trained_length, self.long_frequencies, self.frequencies)


@dataclass(frozen=True)
class _Unscaled:
    """What every scaling starts from."""

    config: Settings
    scaling: Settings
    base: float
    pairs: int
    length: int

    @property
    def frequencies(self) -> _Floats:
        return np.asarray(self.base ** (-np.arange(self.pairs) / self.pairs))

    def trained_length(self) -> int:
        inner = self.scaling.integer(_ORIGINAL_LENGTH, self.length, minimum=2)
        return self.config.integer(_ORIGINAL_LENGTH, inner, minimum=2)

    def factor(self, default: float | None = None) -> float:
        factor = self.scaling.number("factor", default)
        if factor < 1:
            raise self.scaling.refusal("factor", "it must be at least 1")
        return factor

    def slowed(self, factor: float, shares: _Floats) -> tuple[float, ...]:
        """Each frequency, moved that share of the way to itself over `factor`."""
        return tuple(self.frequencies * (1 + np.clip(shares, 0, 1) * (1 / factor - 1)))


def _default(rope: _Unscaled) -> Rotary:
    return Rotary(tuple(rope.frequencies), rope.length)


def _linear(rope: _Unscaled) -> Rotary:
    factor = rope.factor()
    trained = rope.trained_length()
    return Rotary(tuple(rope.frequencies / factor), max(rope.length, int(trained * factor)))


def _dynamic(rope: _Unscaled) -> Rotary:
    factor = rope.factor()
    rope.scaling.choice(_ORIGINAL_LENGTH, [rope.length], rope.length)
    frequencies, length = tuple(rope.frequencies), int(rope.length * factor)
    return _Dynamic(frequencies, length, trained_length=rope.length, factor=factor)


def _llama3(rope: _Unscaled) -> Rotary:
    few, many = rope.scaling.number("low_freq_factor"), rope.scaling.number("high_freq_factor")
    if many < few:
        raise rope.scaling.refusal("high_freq_factor", "it must be at least 'low_freq_factor'")
    turns = rope.trained_length() * rope.frequencies / math.tau
    shares = (many - turns) / (many - few) if many > few else (turns < few).astype(np.float64)
    return Rotary(rope.slowed(rope.factor(), shares), rope.length)


def _yarn(rope: _Unscaled) -> Rotary:
    scaling, trained = rope.scaling, rope.trained_length()
    factor = rope.factor(rope.length / trained)
    scaling.flag("finetuned")  # Says only how the weights were trained.

    def pair_that_turns(times: float) -> float:
        return rope.pairs * math.log(trained / (times * math.tau), rope.base)

    first = pair_that_turns(scaling.number("beta_fast", 32))
    last = pair_that_turns(scaling.number("beta_slow", 1))
    if scaling.flag("truncate", True):
        first, last = math.floor(first), math.ceil(last)
    first, last = max(first, 0), min(last, 2 * rope.pairs - 1)
    shares = (np.arange(rope.pairs, dtype=np.float64) - first) / (last - first or 0.001)

    weights = [
        scaling.get(key, lambda x: x == 0 or is_positive(x), "a number of at least 0", 0)
        for key in ("mscale", "mscale_all_dim")
    ]
    above, below = weights if all(weights) else (1, 0)
    growth = math.log(factor) / 10
    attention = scaling.number("attention_factor", (1 + above * growth) / (1 + below * growth))
    return Rotary(rope.slowed(factor, shares), max(rope.length, int(trained * factor)), attention)


def _longrope(rope: _Unscaled) -> Rotary:
    def valid(value: object) -> bool:
        return isinstance(value, list) and len(value) == rope.pairs and all(map(is_positive, value))

    short, long = (
        tuple(rope.frequencies / rope.scaling.get(key, valid, f"{rope.pairs} numbers above 0"))
        for key in ("short_factor", "long_factor")
    )
    trained = rope.trained_length()
    factor = rope.factor(max(rope.length / trained, 1))
    attention = rope.scaling.number("attention_factor", math.sqrt(1 + math.log(factor, trained)))
    return _LongRope(short, rope.length, attention, trained_length=trained, long_frequencies=long)


_SCALINGS: dict[str, Callable[[_Unscaled], Rotary]] = {
    "default": _default,
    "linear": _linear,
    "dynamic": _dynamic,
    "llama3": _llama3,
    "yarn": _yarn,
    "longrope": _longrope,
}


def read_rotary(config: Settings, head_dim: int, length: int) -> Rotary:
    """From `rope_parameters`, or the older `rope_scaling` and `rope_theta`."""
    old, new = config.section("rope_scaling"), config.section("rope_parameters")
    if "rope_scaling" in config and "rope_parameters" in config:
        raise config.refusal("rope_scaling", "'rope_parameters' is there too; keep one of them")
    scaling = old if "rope_scaling" in config else new
    base = scaling.number("rope_theta", config.number("rope_theta", 10_000))
    if base <= 1:
        holder = scaling if "rope_theta" in scaling else config
        raise holder.refusal("rope_theta", "it must be above 1")
    for holder in (config, scaling):
        holder.choice("partial_rotary_factor", [1], 1)
    kind = scaling.choice("rope_type", _SCALINGS, scaling.choice("type", _SCALINGS, "default"))
    rotary = _SCALINGS[kind](_Unscaled(config, scaling, base, head_dim // 2, length))
    scaling.refuse_unread(f"{kind} rotary embeddings have no such setting")
    return rotary
