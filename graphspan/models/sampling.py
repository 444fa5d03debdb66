"""Choosing the next token from the logits, on the workers."""

import math
import operator
from dataclasses import dataclass

import graphspan as gs


@dataclass(frozen=True)
class Sampling:
    """The options of `Decoder.generate`. Making one raises TypeError or ValueError."""

    temperature: float
    top_k: int | None
    top_p: float | None

    def __post_init__(self) -> None:
        if not 0 <= self.temperature < math.inf:
            raise ValueError(f"temperature must be 0 or more; got {self.temperature}")
        if self.top_k is not None and operator.index(self.top_k) < 1:
            raise ValueError(f"top_k must be at least 1, or None for all tokens; got {self.top_k}")
        if self.top_p is not None and not 0 < self.top_p <= 1:
            raise ValueError(f"top_p must be above 0, and 1 at most; got {self.top_p}")

    @property
    def is_greedy(self) -> bool:
        """Whether the likeliest token is always chosen."""
        return self.temperature == 0 or self.top_k == 1

    @property
    def truncates(self) -> bool:
        """Whether some tokens can never be chosen."""
        return self.top_k is not None or self.top_p not in (None, 1)


def odds_of(logits: gs.Tensor, temperature: gs.Tensor) -> gs.Tensor:
    """Each row's probabilities in float64, times what makes the largest 1."""
    below_best = logits - gs.reduce_max(logits, 1, keepdims=True)
    return gs.exp(gs.cast(below_best, gs.float64) / temperature)


def truncated(odds: gs.Tensor, top_k: gs.Tensor, top_p: gs.Tensor) -> gs.Tensor:
    """Keep the `top_k` likeliest, and of those the fewest that have the share `top_p`."""
    # Zeros in the place of the others keep the shape fixed.
    is_top = gs.range(int(odds.shape[1])) < top_k
    ranked = gs.where_v2(is_top, gs.sort(odds, direction="DESCENDING"), 0)
    running = gs.cumsum(ranked, 1)
    is_kept = is_top & (running - ranked < top_p * running[:, -1:])
    least = gs.reduce_min(gs.where_v2(is_kept, ranked, 1), 1, keepdims=True)
    return gs.where_v2(odds >= least, odds, 0)


def drawn(odds: gs.Tensor, uniforms: gs.Tensor) -> gs.Tensor:
    """The token at which each row's running total passes that share of the whole."""
    running = gs.cumsum(odds, 1)
    return gs.argmax(
        gs.cast(running > uniforms[:, None] * running[:, -1:], gs.int8), 1, output_type=gs.int32
    )
