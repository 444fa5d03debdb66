"""graphspan on two workers, with its default options."""

import contextlib
import time
from collections.abc import Iterator

import numpy as np

import graphspan as gs
from benchmarks.decoder import jobs

_RANDOM = np.random.default_rng(0)
_WARM_UP_TOKENS = 16


@contextlib.contextmanager
def loaded(target: str, model: str, weights: str) -> Iterator["gs.models.Decoder"]:
    with (
        gs.Session(target, gs.Graph()) as session,
        gs.models.load_decoder(model, session, weights=weights) as decoder,
    ):
        yield decoder


def _arrivals_s(decoder: "gs.models.Decoder", prompt_tokens: int, count: int) -> list[float]:
    """When each token reached the client, from the call. Every prompt is a new one."""
    prompt = _RANDOM.integers(decoder.config.vocab_size, size=prompt_tokens)
    start = time.perf_counter()
    times_s = [time.perf_counter() - start for _ in decoder.generate(prompt, count, stop_tokens=())]
    if len(times_s) != count:
        raise RuntimeError(f"graphspan gave {len(times_s)} tokens, not {count}")
    return times_s


def decode(decoder: "gs.models.Decoder") -> jobs.Variants:
    def run() -> float:
        times_s = _arrivals_s(decoder, jobs.DECODE_PROMPT, 1 + jobs.DECODED)
        return jobs.DECODED / (times_s[-1] - times_s[0])

    _arrivals_s(decoder, jobs.DECODE_PROMPT, _WARM_UP_TOKENS)
    return {"": run}


def prefill(decoder: "gs.models.Decoder") -> jobs.Variants:
    def run() -> float:
        return jobs.PREFILLED / _arrivals_s(decoder, jobs.PREFILLED, 1)[0]

    run()
    return {"": run}


def perplexity(decoder: "gs.models.Decoder", windows: np.ndarray) -> float:
    losses = []
    for window in windows:
        first = len(window) // 2
        logits = decoder.logits(window)[first:-1]
        logits -= logits.max(1, keepdims=True)
        chosen = logits[np.arange(len(logits)), window[first + 1 :]]
        losses.append(np.log(np.exp(logits).sum(1, dtype=np.float64)) - chosen)
    return float(np.exp(np.mean(losses)))
