"""`generate`: a language model's answer to a prompt."""

import contextlib
import enum
import io
import math
import sys
import time
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Annotated

import typer

from graphspan import errors
from graphspan._wording import counted, duration
from graphspan.cli.destination import Destination
from graphspan.cli.failures import ending_in_order, without_source
from graphspan.cli.flags import MemoryLimit, Target, Workers, option
from graphspan.cli.output import warn
from graphspan.cli.progress import load_progress
from graphspan.cli.workers import WorkerChoice
from graphspan.graph.graph import Graph
from graphspan.models.config import read_config
from graphspan.models.files import model_folder, weight_files
from graphspan.models.loading import load_decoder
from graphspan.models.text import Tokenizer
from graphspan.session.options.config import ConfigProto, RunMetadata
from graphspan.session.session import Session
from graphspan.sharding.mesh import Mesh
from graphspan.timeline import Timeline


class Weights(enum.StrEnum):
    """The values of `load_decoder`'s `weights`."""

    STORED = "stored"
    INT8 = "int8"
    INT4 = "int4"


def generate(
    model: Annotated[
        str, typer.Argument(help="A Hugging Face folder, or a Hub name.", show_default=False)
    ],
    prompt: Annotated[
        str, typer.Argument(help="The text, or - for standard input.", show_default=False)
    ],
    system: Annotated[str | None, option("TEXT", "The chat's system message.")] = None,
    raw: Annotated[
        bool, typer.Option("--raw", help="Continue the text, without the chat template.")
    ] = False,
    max_tokens: Annotated[
        int, typer.Option(min=1, metavar="N", help="Stop after this many tokens.")
    ] = 512,
    temperature: Annotated[
        float, typer.Option(min=0, metavar="T", help="Sample at T; 0 takes the likeliest token.")
    ] = 0.0,
    top_k: Annotated[
        int | None, typer.Option(min=1, metavar="K", help="Sample from the K likeliest tokens.")
    ] = None,
    top_p: Annotated[
        float | None, option("P", "Sample from the likeliest tokens that add up to P.")
    ] = None,
    seed: Annotated[int | None, typer.Option(min=0, metavar="N", help="Repeat a sample.")] = None,
    weights: Annotated[
        Weights, typer.Option(case_sensitive=False, help="Keep the weights so on the workers.")
    ] = Weights.STORED,
    target: Target = None,
    workers: Workers = None,
    stages: Annotated[
        int, typer.Option(min=1, metavar="N", help="Split the layers over N groups of --workers.")
    ] = 1,
    memory_limit: MemoryLimit = None,
    timeline: Annotated[
        Path | None, option("FILE", "Write one token's timeline: .html, or .json for Perfetto.")
    ] = None,
) -> None:
    """Answer a prompt with a language model, and print the text as it comes."""
    _check_sampling(temperature, top_k, top_p, seed)
    report = None if timeline is None else _timeline_file(timeline)
    chosen = WorkerChoice(target, workers, memory_limit)
    mesh = _mesh(chosen, stages)

    folder = model_folder(model)
    config, tokenizer = read_config(folder), Tokenizer(folder)
    weight_files(folder)  # So that a missing file is reported before any worker starts.
    chat = tokenizer.has_chat_template and not raw
    prompt_ids = _encode(tokenizer, sys.stdin.read() if prompt == "-" else prompt, system, chat)
    room = config.context_length - len(prompt_ids)
    if room < 1:
        raise ValueError(
            f"the prompt has {counted(len(prompt_ids), 'token')}, which leaves no room in the "
            f"model's context of {config.context_length:,}"
        )
    stop_tokens = {own for own in (*config.stop_tokens, tokenizer.end_token) if own is not None}
    metadata = None if report is None else RunMetadata()

    with ending_in_order(), _session(chosen) as session:
        with load_progress() as progress:
            decoder = load_decoder(folder, session, mesh, weights.value, progress=progress)
        tokens = decoder.generate(
            prompt_ids,
            min(max_tokens, room),
            temperature,
            seed,
            top_k=top_k,
            top_p=top_p,
            stop_tokens=stop_tokens,
            run_metadata=metadata,
        )
        with decoder, contextlib.closing(tokens):
            answer = _Answer(tokens, stop_tokens)
            _print_text(tokenizer.stream(answer, () if chat else prompt_ids))

    if not answer.is_complete:
        limit = "--max-tokens" if max_tokens < room else "the end of the model's context"
        warn(f"the text stops at {limit}")
    print(answer.speed(len(prompt_ids)), file=sys.stderr)
    if report is not None and metadata is not None:
        step = Timeline(metadata.step_stats)
        as_trace = report.path.suffix.lower() == ".json"
        report.write_text(step.to_chrome_trace() if as_trace else step.to_html())
        print(f"Wrote {timeline}", file=sys.stderr)


def _check_sampling(
    temperature: float, top_k: int | None, top_p: float | None, seed: int | None
) -> None:
    if not math.isfinite(temperature):
        raise ValueError(f"--temperature must be a finite number; got {temperature}")
    if top_p is not None and not 0 < top_p <= 1:
        raise ValueError(f"--top-p must be above 0 and at most 1; got {top_p}")
    for flag, value in {"--top-k": top_k, "--top-p": top_p, "--seed": seed}.items():
        if value is not None and not temperature:
            warn(f"{flag} has no effect without a --temperature above 0")


def _timeline_file(path: Path) -> Destination:
    if path.suffix.lower() not in (".html", ".json"):
        raise ValueError(f"--timeline must end in .html, or in .json for Perfetto; got {path}")
    return Destination(path)


def _mesh(chosen: WorkerChoice, stages: int) -> Mesh | None:
    if chosen.target and chosen.limit:
        warn("--memory-limit has no effect: a running cluster has its own limits")
    if stages > 1 and (not chosen.count or chosen.count % stages):
        raise ValueError(f"--stages {stages} needs --workers, with a multiple of {stages}")
    if not chosen.count:
        return None
    axes = {"layers": stages} if stages > 1 else {}
    return Mesh(axes | {"heads": chosen.count // stages}, chosen.tasks or None)


def _encode(tokenizer: Tokenizer, prompt: str, system: str | None, chat: bool) -> list[int]:
    if not prompt:
        raise ValueError("the prompt is empty")
    if chat:
        turns = {"user": prompt} if system is None else {"system": system, "user": prompt}
        return tokenizer.encode_chat([{"role": r, "content": text} for r, text in turns.items()])
    if system is not None:
        cause = "--raw leaves it out" if tokenizer.has_chat_template else "this model has none"
        raise ValueError(f"--system needs a chat template, and {cause}")
    if not tokenizer.has_chat_template:
        print("The model has no chat template, so it continues the text.", file=sys.stderr)
    return tokenizer.encode(prompt)


@contextlib.contextmanager
def _session(chosen: WorkerChoice) -> Iterator[Session]:
    config = ConfigProto(isolate_session_state=True, device_filters=chosen.tasks)
    try:
        with chosen.started() as target, Session(target, Graph(), config) as session:
            yield session
    except errors.ResourceExhaustedError as error:
        raise errors.ResourceExhaustedError(
            message=without_source(error._problem),
            remedy="raise --workers or --memory-limit, narrow --weights, or lower --max-tokens.",
        ) from None


def _print_text(pieces: Iterable[str]) -> None:
    """The last line is ended, even by a failure, so that a message starts a line of its own."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")
    piece = "\n"
    try:
        for piece in pieces:
            print(piece, end="", flush=True)
    finally:
        if not piece.endswith("\n"):
            print(flush=True)


class _Answer:
    """The tokens before the one that stops the text, timed as they come."""

    def __init__(self, tokens: Iterable[int], stop_tokens: set[int]) -> None:
        self._tokens, self._stop_tokens = tokens, stop_tokens
        self._times_s: list[float] = []
        self.is_complete = False

    def __iter__(self) -> Iterator[int]:
        start = time.perf_counter()
        for token in self._tokens:
            self._times_s.append(time.perf_counter() - start)
            self.is_complete = token in self._stop_tokens
            if not self.is_complete:
                yield token

    def speed(self, prompt_tokens: int) -> str:
        """The first token comes with the prompt, and so is left out of the rate."""
        first, last, count = self._times_s[0], self._times_s[-1], len(self._times_s)
        rate = f" at {(count - 1) / (last - first):.1f} tokens a second" if count > 1 else ""
        return (
            f"Read {counted(prompt_tokens, 'token')} in {duration(1e6 * first)}, "
            f"and generated {count:,}{rate}."
        )
