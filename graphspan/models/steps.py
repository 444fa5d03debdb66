"""The steps that run a transformer: reading a prompt, the token loop, and the caches' upkeep.

A sharded step is planned for the shapes of its feeds. So feeds are padded to one shape, and the
step cuts them down again.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

import graphspan as gs
from graphspan.models.sampling import Sampling, drawn, odds_of, truncated
from graphspan.models.transformer import Places, Transformer, copied

# The most tokens of a prompt that a step reads, sequences that it extends, and tokens that it adds.
MAX_CHUNK, MAX_BATCH, MAX_BURST = 256, 64, 32

Feeds = dict[gs.Tensor, Any]


def _padded(placeholder: gs.Tensor, values: ArrayLike) -> Feeds:
    given, whole = (
        np.asarray(values),
        np.zeros(tuple(placeholder.shape), placeholder.dtype.as_numpy_dtype),
    )
    whole[tuple(map(slice, given.shape))] = given
    return {placeholder: whole}


class Reserve:
    """Makes room for sequences in every layer's cache. A length of 0 frees one."""

    def __init__(self, model: Transformer) -> None:
        self._sequences, self._lengths = (gs.placeholder(gs.int64, [MAX_BATCH]) for _ in range(2))
        self.ops = [cache.reserve(self._sequences, self._lengths) for cache in model.caches]

    def feeds(self, sequences: Sequence[int], lengths: Sequence[int]) -> Feeds:
        """No sequence is numbered 0, so the padding frees nothing."""
        return _padded(self._sequences, sequences) | _padded(self._lengths, lengths)


class Read:
    """Reads a chunk of one prompt. `filled` only fills the caches."""

    def __init__(self, model: Transformer) -> None:
        self._rotary = model.config.rotary
        self._tokens = gs.placeholder(gs.int32, [MAX_CHUNK])
        self._places = gs.placeholder(gs.int64, [2, MAX_CHUNK])
        self._angles = gs.placeholder(gs.float32, [2, MAX_CHUNK, model.config.head_dim // 2])
        self._count = count = gs.placeholder(gs.int32, [])
        places = Places(*gs.unstack(self._places[:, :count]), *gs.unstack(self._angles[:, :count]))
        self.logits, attended = model(self._tokens[:count], places)
        self.filled = attended.op

    def feeds(self, sequence: int, prompt: NDArray[Any], start: int, stop: int) -> Feeds:
        """For the tokens of `prompt` from `start` to `stop`."""
        positions = np.arange(start, stop)
        angles = self._rotary.tables(positions, np.full_like(positions, len(prompt)))
        return {
            self._count: len(positions),
            **_padded(self._tokens, prompt[start:stop]),
            **_padded(self._places, [np.full_like(positions, sequence), positions]),
            **_padded(self._angles, angles),
        }


class Decode:
    """The token loop: adds some tokens to each of some sequences. `tokens` has a row for each turn.

    For a `single` sequence every shape is fixed, and so the loop runs natively.
    """

    def __init__(self, model: Transformer, single: bool, sampling: Sampling) -> None:
        rows, half = 1 if single else MAX_BATCH, model.config.head_dim // 2
        self._rotary, self._vocabulary = model.config.rotary, model.config.vocab_size
        self._last = gs.placeholder(gs.int32, [rows])
        self._places = gs.placeholder(gs.int64, [2, rows])
        self._angles = gs.placeholder(gs.float32, [MAX_BURST, 2, rows, half])
        self._uniforms = gs.placeholder(gs.float64, [MAX_BURST, rows])
        self._turns, self._rows, self._top_k = (gs.placeholder(gs.int32, []) for _ in range(3))
        self._temperature, self._top_p = (gs.placeholder(gs.float64, []) for _ in range(2))

        used = slice(1 if single else self._rows)
        last, (sequences, first) = self._last[used], gs.unstack(self._places[:, used])
        angles, uniforms = self._angles[:, :, used], self._uniforms[:, used]

        def choose(logits: gs.Tensor, turn: gs.Tensor) -> gs.Tensor:
            if sampling.is_greedy:
                return gs.argmax(logits, 1, output_type=gs.int32)
            odds = odds_of(copied(logits, model.last_stage), self._temperature)
            if sampling.truncates:
                odds = truncated(odds, self._top_k, self._top_p)
            return drawn(odds, gs.gather(uniforms, turn))

        def take_turn(turn: gs.Tensor, last: gs.Tensor, made: gs.Tensor) -> list[gs.Tensor]:
            cos, sin = gs.unstack(gs.gather(angles, turn))
            logits, _ = model(last, Places(sequences, first + gs.cast(turn, gs.int64), cos, sin))
            last = gs.ensure_shape(choose(logits, turn), last.shape)
            made = gs.where_v2(gs.equal(gs.range(MAX_BURST)[:, None], turn), last, made)
            return [turn + 1, last, made]

        start = [0, last, gs.zeros([MAX_BURST, 1], gs.int32) * last]
        self.tokens = gs.while_loop(lambda turn, *_: turn < self._turns, take_turn, start)[2]

    def feeds(
        self,
        sequences: Sequence[int],
        positions: Sequence[int],
        last: Sequence[int],
        uniforms: NDArray[np.float64],
        sampling: Sampling,
    ) -> Feeds:
        """`last` has each sequence's latest token, which is not yet read, at `positions`.

        `uniforms` has a row for each turn, with a random number for each sequence.
        """
        turns, rows = uniforms.shape
        at = (np.arange(turns)[:, None] + positions).ravel()
        angles = np.reshape(self._rotary.tables(at, at + 1), (2, turns, rows, -1))
        return {
            self._turns: turns,
            self._rows: rows,
            self._temperature: sampling.temperature,
            self._top_k: min(sampling.top_k or self._vocabulary, self._vocabulary),
            self._top_p: sampling.top_p or 1,
            **_padded(self._last, last),
            **_padded(self._places, [sequences, positions]),
            **_padded(self._angles, angles.swapaxes(0, 1)),
            **_padded(self._uniforms, uniforms),
        }
