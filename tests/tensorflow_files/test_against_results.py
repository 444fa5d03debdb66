"""Parsing, decoding and reading give what TensorFlow gave for the same programs and files."""

import json
from pathlib import Path

import pytest
from tensorflow_files.write_inputs import programs, result

import graphspan as gs

INPUTS = Path(__file__).parent / "data" / "inputs"
RESULTS = json.loads((INPUTS / "results.json").read_text())
PROGRAMS = programs(gs)


@pytest.mark.parametrize("name", RESULTS | PROGRAMS)
def test_the_result_is_tensorflows(name, monkeypatch):
    monkeypatch.chdir(INPUTS)
    assert result(gs, PROGRAMS[name]) == RESULTS[name]
