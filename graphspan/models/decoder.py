"""A loaded language model, as its user calls it."""

import concurrent.futures
import contextlib
import itertools
import operator
import threading
import time
import weakref
from collections.abc import Generator, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

import graphspan as gs
from graphspan.models.sampling import Sampling
from graphspan.models.steps import MAX_BATCH, MAX_BURST, MAX_CHUNK, Decode, Feeds, Read, Reserve
from graphspan.models.transformer import Transformer

# The workers' loop hands its tokens over about this often.
_BURST_S = 0.2
# A chunk's logits are far larger than its other tensors.
_LOGITS_CHUNK = 64
# The collector may close an iterator on the very thread that has to answer, so this wait ends.
_FREEING_S = 10.0


@contextlib.contextmanager
def building(graph: gs.Graph, name: str) -> Iterator[None]:
    """Add nodes to the graph, whatever devices and dependencies the caller has asked for."""
    with graph.as_default(), gs.device(None), gs.control_dependencies(None), gs.name_scope(name):
        yield


@dataclass
class _Sequence:
    """One prompt, while tokens are added to it."""

    index: int
    number: int
    # Its latest token, which is in no cache yet, and that one's position.
    last: int
    position: int
    tokens_left: int
    random: np.random.Generator


class Decoder:
    """What `load_decoder` returns. Any number of threads and iterators may use it at once.

    Its weights stay on the workers until it is closed or dropped, or its session is closed.
    `config` has the model's sizes, and `folder` its files.
    """

    def __init__(self, folder: Path, session: gs.Session, model: Transformer) -> None:
        self.folder, self.config = folder, model.config
        self._session, self._model = session, model
        self._numbers, self._lock = itertools.count(1), threading.Lock()
        self._loops: dict[tuple[bool, ...], Decode] = {}
        with building(session.graph, "prompt"):
            self._reserve, self._read = Reserve(model), Read(model)
        self._names = [variable.name for own in model.loads for variable in own]
        self._is_open = weakref.finalize(self, _free_soon, session, self._names)
        self._is_open.atexit = False

    def logits(self, token_ids: Iterable[int]) -> NDArray[np.float32]:
        """The scores of the token that follows each of these: `[tokens, vocabulary]`."""
        tokens, number = self._checked(token_ids, room=0), next(self._numbers)
        result = np.empty((len(tokens), self.config.vocab_size), np.float32)
        with self._reserved([number], [len(tokens)]):
            for start, stop in _chunks(len(tokens), _LOGITS_CHUNK):
                feeds = self._read.feeds(number, tokens, start, stop)
                result[start:stop] = self._run(self._read.logits, feeds)
        return result

    def generate(
        self,
        token_ids: Iterable[int],
        max_new_tokens: int,
        temperature: float = 0.0,
        seed: int | None = None,
        *,
        top_k: int | None = None,
        top_p: float | None = None,
        stop_tokens: Iterable[int] | None = None,
        run_metadata: gs.RunMetadata | None = None,
    ) -> Generator[int, None, None]:
        """Yield the tokens that follow a prompt, as the workers make them.

        It ends after `max_new_tokens`, where the model's context does, or with one of
        `stop_tokens`, which are by default the model's own. Closing or dropping the iterator frees
        its cache. A prompt that leaves no room in the context raises ValueError at once.

        temperature: 0 takes the likeliest token. Otherwise tokens are drawn, from the `top_k`
            likeliest, and of those from the fewest that make up the share `top_p`.
        seed: the same one gives the same draws.
        run_metadata: gets the timeline of the step that makes the first token.
        """
        pairs = self.generate_batch(
            [token_ids],
            max_new_tokens,
            temperature,
            seed,
            top_k=top_k,
            top_p=top_p,
            stop_tokens=stop_tokens,
            run_metadata=run_metadata,
        )
        return _tokens_of(pairs)

    def generate_batch(
        self,
        prompts: Iterable[Iterable[int]],
        max_new_tokens: int,
        temperature: float = 0.0,
        seed: int | None = None,
        *,
        top_k: int | None = None,
        top_p: float | None = None,
        stop_tokens: Iterable[int] | None = None,
        run_metadata: gs.RunMetadata | None = None,
    ) -> Generator[tuple[int, int], None, None]:
        """`generate` for several prompts at once. Yields a prompt's index and its next token.

        Each prompt gets the tokens that it would alone, with the same seed. Up to 64 share each
        pass over the weights, and any others wait for those to end.
        """
        checked = [self._checked(prompt, room=1) for prompt in prompts]
        if operator.index(max_new_tokens) < 0:
            raise ValueError(f"max_new_tokens cannot be negative; got {max_new_tokens}")
        sampling = Sampling(temperature, top_k, top_p)
        stops = set(
            map(operator.index, self.config.stop_tokens if stop_tokens is None else stop_tokens)
        )
        sequences = [
            _Sequence(
                index,
                next(self._numbers),
                last=int(prompt[-1]),
                position=len(prompt) - 1,
                tokens_left=min(max_new_tokens, self.config.context_length - len(prompt)),
                random=np.random.default_rng(seed),
            )
            for index, prompt in enumerate(checked)
        ]

        def pairs() -> Generator[tuple[int, int], None, None]:
            for start, stop in _chunks(len(sequences) if max_new_tokens else 0, MAX_BATCH):
                batch = sequences[start:stop]
                lengths = [own.position + own.tokens_left for own in batch]
                with self._reserved([own.number for own in batch], lengths):
                    for own in batch:
                        for chunk in _chunks(own.position, MAX_CHUNK):
                            feeds = self._read.feeds(own.number, checked[own.index], *chunk)
                            self._run(self._read.filled, feeds)
                    yield from self._decode(batch, sampling, stops, run_metadata)

        return pairs()

    def _decode(
        self,
        batch: list[_Sequence],
        sampling: Sampling,
        stops: set[int],
        metadata: gs.RunMetadata | None,
    ) -> Iterator[tuple[int, int]]:
        loop, turns = self._loop(len(batch) == 1, sampling), 1
        while batch := [own for own in batch if own.tokens_left]:
            turns = min(turns, *(own.tokens_left for own in batch))
            feeds = loop.feeds(
                [own.number for own in batch],
                [own.position for own in batch],
                [own.last for own in batch],
                np.transpose([own.random.random(turns) for own in batch]),
                sampling,
            )
            began = time.perf_counter()
            made, metadata = self._run(loop.tokens, feeds, metadata)[:turns].tolist(), None
            turns = min(round(turns * _BURST_S / (time.perf_counter() - began)) or 1, MAX_BURST)
            for tokens in made:
                for own, token in zip(batch, tokens, strict=True):
                    if own.tokens_left:
                        own.last, own.position = token, own.position + 1
                        own.tokens_left = 0 if token in stops else own.tokens_left - 1
                        yield own.index, token

    def _loop(self, single: bool, sampling: Sampling) -> Decode:
        key = single, sampling.is_greedy, sampling.is_greedy or sampling.truncates
        with self._lock, building(self._session.graph, "decode"):
            if key not in self._loops:
                self._loops[key] = Decode(self._model, single, sampling)
            return self._loops[key]

    def _checked(self, token_ids: Iterable[int], room: int) -> NDArray[Any]:
        self._check_open()
        if isinstance(token_ids, str | bytes) or not isinstance(token_ids, Iterable):
            raise TypeError(f"a prompt is a list of token ids, from a tokenizer; got {token_ids!r}")
        tokens, config = np.array(list(token_ids)), self.config
        if not tokens.size:
            raise ValueError("a prompt needs at least one token")
        if tokens.ndim != 1 or tokens.dtype.kind not in "iu":
            raise TypeError(
                f"a prompt is a list of integers; got {tokens.dtype} of the shape {tokens.shape}"
            )
        if len(tokens) + room > config.context_length:
            raise ValueError(
                f"the prompt has {len(tokens)} tokens, but the model's context holds "
                f"{config.context_length}{', new ones included' * room}; shorten it"
            )
        if (unknown := tokens[(tokens < 0) | (tokens >= config.vocab_size)]).size:
            raise ValueError(
                f"the model has no token {unknown[0]}: its ids go from 0 to "
                f"{config.vocab_size - 1}; use the model's own tokenizer"
            )
        return tokens

    @contextlib.contextmanager
    def _reserved(self, numbers: Sequence[int], lengths: Sequence[int]) -> Iterator[None]:
        try:
            self._run(self._reserve.ops, self._reserve.feeds(numbers, lengths))
            yield
        finally:
            # A model or a session that is closed, or a worker that is lost, holds no cache.
            with contextlib.suppress(
                gs.errors.OpError, RuntimeError, TimeoutError, concurrent.futures.CancelledError
            ):
                feeds = self._reserve.feeds(numbers, [0])
                self._session.submit(self._reserve.ops, feeds).result(_FREEING_S)

    def _run(self, fetches: Any, feeds: Feeds, metadata: gs.RunMetadata | None = None) -> Any:
        self._check_open()
        options = None if metadata is None else gs.RunOptions(trace_level=gs.RunOptions.FULL_TRACE)
        try:
            return self._session.run(fetches, feeds, options, metadata)
        except (gs.errors.FailedPreconditionError, gs.errors.UnavailableError) as error:
            problem = error.message.partition("\n")[0]
            remedy = "close the model, and load it again once every task is up."
            raise type(error)(error.node_def, error.op, problem, remedy=remedy) from None

    def _check_open(self) -> None:
        if not self._is_open.alive:
            raise RuntimeError("the model is closed; load it again")

    def close(self) -> None:
        """Free the weights and every cache. Safe to call twice."""
        if self._is_open.detach():
            _free(self._session, self._names)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


def _chunks(length: int, size: int) -> list[tuple[int, int]]:
    return [(start, min(start + size, length)) for start in range(0, length, size)]


def _tokens_of(pairs: Generator[tuple[int, int], None, None]) -> Generator[int, None, None]:
    with contextlib.closing(pairs):
        for _, token in pairs:
            yield token


def _free(session: gs.Session, names: list[str]) -> None:
    with contextlib.suppress(gs.errors.OpError, RuntimeError):  # They went with the session.
        session.free_variables(names)


def _free_soon(session: gs.Session, names: list[str]) -> None:
    threading.Thread(target=_free, args=(session, names), daemon=True).start()
