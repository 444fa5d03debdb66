"""`graphspan generate`."""

import json
import os
import re
import shlex
import signal
import subprocess
import sys

import psutil
import pytest
from support.decoders import END, SMOLLM, START, write_config, write_model, write_tokenizer
from typer.testing import CliRunner

import graphspan as gs
from graphspan.cli import app

SIZES = {"vocab_size": END + 1, "max_position_embeddings": 64}
TEMPLATE = "{% for m in messages %}{{ m.role[0] }}:{{ m.content }}{{ eos_token }}{% endfor %}"


@pytest.fixture
def generate(tmp_path, monkeypatch):
    """Runs the command in this process, beside a chat model in the folder `m`."""
    monkeypatch.chdir(tmp_path)
    write_tokenizer(write_model(tmp_path / "m", **SIZES), chat_template=TEMPLATE)

    def invoke(line, status=0, **options):
        arguments = ["generate", *shlex.split(line)]
        result = CliRunner().invoke(app, arguments, catch_exceptions=False, **options)
        assert result.exit_code == status, result.output
        return result

    return invoke


def tokens_after(prompt, count, weights="stored", **sampling):
    with gs.Session(graph=gs.Graph()) as session:
        decoder = gs.models.load_decoder("m", session, weights=weights)
        return list(decoder.generate(prompt, count, stop_tokens=[END], **sampling))


def text_of(tokens):
    return "".join(gs.models.Tokenizer("m").stream(tokens)) + "\n"


def test_the_answer_goes_to_standard_output_and_the_rest_to_standard_error(generate):
    result = generate("m - --system S --max-tokens 4", input="Hi")
    assert result.stdout == text_of(tokens_after([*b"s:S", END, *b"u:Hi", END], 4))
    assert re.fullmatch(
        r"(Loading: \d+%\n)+Loading: 100%\nwarning: the text stops at --max-tokens\n"
        r"Read 9 tokens in .*s, and generated 4 at [\d.]+ tokens a second\.\n",
        result.stderr,
    )


def test_raw_text_is_continued_as_it_is_for_a_model_without_a_template(generate, tmp_path):
    raw = generate("m Hi --raw")
    assert raw.stdout == text_of(tokens_after([START, *b"Hi"], 61))
    assert "stops at the end of the model's context" in raw.stderr
    write_tokenizer(tmp_path / "m")
    plain = generate("m Hi")
    assert plain.stdout == raw.stdout and "no chat template" in plain.stderr
    assert "this model has none" in generate("m Hi --system S", 2).stderr


def test_the_models_end_token_ends_the_text_and_is_not_printed(generate, tmp_path):
    tokens = tokens_after([START, *b"Hi"], 6)
    write_config(tmp_path / "m", **SIZES, eos_token_id=tokens[-1])
    result = generate("m Hi --raw --max-tokens 6 --top-k 2")
    assert result.stdout == text_of(tokens[: tokens.index(tokens[-1])])
    assert "stops at" not in result.stderr and "--top-k has no effect" in result.stderr


def test_the_flags_for_weights_and_sampling_reach_the_model(generate):
    flags = "--weights int4 --temperature 1.5 --top-k 40 --top-p 0.9 --seed 7"
    options = {"temperature": 1.5, "top_k": 40, "top_p": 0.9, "seed": 7}
    expected = text_of(tokens_after([START, *b"Hi"], 20, "int4", **options))
    assert generate(f"m Hi --raw --max-tokens 20 {flags}").stdout == expected


def test_a_running_cluster_gives_the_same_text_and_a_timeline(generate, cluster, tmp_path):
    line, variables = "m Hi --max-tokens 8", cluster.variables()
    expected = generate(line).stdout
    line += f" --target {cluster.target}"
    assert generate(f"{line} --timeline step.html").stdout == expected
    assert "worker:1" in (tmp_path / "step.html").read_text()
    assert generate(f"{line} --workers 2 --stages 2 --timeline step.json").stdout == expected
    assert "worker:1" in str(json.loads((tmp_path / "step.json").read_text())["traceEvents"])
    assert cluster.variables() == variables


@pytest.mark.parametrize(
    ("line", "status", "message"),
    [
        ("./n Hi", 1, "./n: no such folder"),
        (". Hi", 1, "it has no config.json"),
        ("m ''", 2, "the prompt is empty"),
        (f"m {'x' * 61}", 2, "has 64 tokens, which leaves no room in the model's context of 64"),
        ("m Hi --raw --system S", 2, "--raw leaves it out"),
        ("m Hi --top-p 1.5", 2, "--top-p must be"),
        ("m Hi --temperature inf", 2, "--temperature must be"),
        ("m Hi --stages 3", 2, "--stages 3 needs --workers"),
        ("m Hi --timeline step.txt", 2, "must end in .html"),
        ("m Hi --timeline no/step.html", 2, "there is no folder"),
    ],
)
def test_a_mistake_is_reported_before_any_worker_starts(
    generate, monkeypatch, line, status, message
):
    monkeypatch.delattr("graphspan.cli.workers.LocalCluster")
    assert message in generate(f"{line} --workers 2", status).stderr


def test_a_missing_extra_is_named(generate, monkeypatch):
    monkeypatch.setitem(sys.modules, "tokenizers", None)
    assert "pip install '.[models]'" in generate("m Hi", 1).stderr


@pytest.mark.slow
def test_a_real_model_streams_from_local_workers_until_ctrl_c():
    line = f"-m graphspan generate {SMOLLM} --workers 2 --weights int8 --max-tokens 8000 --raw"
    command = [sys.executable, *line.split(), "1, 2, 3, 4, 5, 6, 7, 8,"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        try:
            assert process.stdout.read(11) == b" 9, 10, 11,"
            started = psutil.Process(process.pid).children(recursive=True)
        finally:
            os.kill(process.pid, signal.SIGINT)
        out, err = process.communicate()
    assert process.returncode == 130
    assert out.endswith(b"\n") and err.endswith(b"Loading: 100%\ninterrupted\n")
    alive = psutil.wait_procs(started, timeout=30)[1]
    assert started and all(own.status() == psutil.STATUS_ZOMBIE for own in alive)
