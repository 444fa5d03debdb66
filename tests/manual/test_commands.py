"""The manual's shell commands and its cluster file are ones that graphspan takes."""

import re
import shlex
import tomllib

import numpy as np
import onnx
import pytest
import typer
from support.manual import FENCED, PAGES, ROOT, blocks
from typer.testing import CliRunner

from graphspan.cli import app
from graphspan.cluster.spec.cluster_file import read_cluster_file

COMMANDS = [
    line
    for name in PAGES
    for block in blocks(name, "sh", "console")
    for line in re.findall(r"^(?:\w*\$ )?graphspan (.*?)(?: +#.*)?$", block, re.MULTILINE)
]
MANUAL = "".join(page.read_text() for page in PAGES.values())
MODEL = """<ir_version: 10, opset_import: ["": 18]>
double (float[batch, length] {0}) => (float[batch, length] y) {{ y = Add({0}, {0}) }}"""


@pytest.mark.parametrize("line", [line for line in COMMANDS if "model.onnx" in line])
def test_a_command_on_a_model_runs(line, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    name, rows = "input_ids" if "input_ids" in line else "x", np.ones((40, 128), np.float32)
    onnx.save(onnx.parser.parse_model(MODEL.format(name)), "model.onnx")
    np.save("x.npy", rows)
    np.savez("inputs.npz", x=rows)
    result = CliRunner().invoke(app, shlex.split(line), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    if line.startswith("run"):
        np.testing.assert_array_equal(np.load("out.npz")["y"], 2 * rows)
    elif line.startswith("profile"):
        assert "Add" in (tmp_path / "profile.html").read_text()
    else:
        assert "worker:0 CPU:0" in result.stdout


@pytest.mark.parametrize("line", [line for line in COMMANDS if "model.onnx" not in line])
def test_any_other_command_is_well_formed(line):
    """tests/cluster/ and tests/cli/ run the like, with ports and a Ray of their own."""
    name, *arguments = shlex.split(line)
    context = typer.main.get_command(app).commands[name].make_context(name, [*arguments])
    assert any(context.params.values()) == bool(arguments)


@pytest.mark.parametrize(
    "name", ["guides/clusters.md", "guides/operating.md", "guides/command-line.md"]
)
def test_every_flag_on_the_page_exists(name):
    commands = typer.main.get_command(app).commands.values()
    flags = {flag for command in commands for option in command.params for flag in option.opts}
    page = re.sub(r"\bray (start|job) .*", "", PAGES[name].read_text())
    named = set(re.findall(r"(?<![\w-])--[a-z][\w-]+", page))
    assert named and named <= flags


def test_the_page_on_language_models_has_each_flag_of_generate_and_no_other():
    options = typer.main.get_command(app).commands["generate"].params
    flags = {flag for option in options for flag in option.opts if flag.startswith("--")}
    page = FENCED.sub("", PAGES["guides/language-models.md"].read_text())
    assert set(re.findall(r"(?<![\w-])--[a-z][\w-]+", page)) == flags


def test_the_cluster_file_is_read(tmp_path):
    [text] = blocks("guides/clusters.md", "yaml")
    (tmp_path / "cluster.yaml").write_text(text)
    (tmp_path / "my_ops.py").touch()
    assert read_cluster_file(tmp_path / "cluster.yaml").jobs["worker"].memory_limit == 8 << 30


def test_every_make_target_and_extra_exists():
    targets = set(re.findall(r"^([\w-]+):", (ROOT / "Makefile").read_text(), re.MULTILINE))
    named = set(re.findall(r"(?:^|`)make ([\w-]+)(?=`| +#|$| ARGS)", MANUAL, re.MULTILINE))
    assert "demo" in named and named <= targets
    extras = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"][
        "optional-dependencies"
    ]
    named = set(re.findall(r"(?:graphspan|'\.)\[(\w+)\]", MANUAL))
    assert named and named <= set(extras)
