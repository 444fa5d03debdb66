"""The digits example, run as a user runs it."""

import os
import re
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

import pytest
from support.manual import ROOT

PARAMETERS = 64 * 128 + 128 + 128 * 10 + 10


class Outcome(NamedTuple):
    accuracy_percent: float
    wire_bytes: int
    report: Path


def train(*arguments):
    command = [sys.executable, ROOT / "examples" / "train_digits.py", *arguments]
    environment = os.environ | {"PYTHONPATH": str(ROOT), "NO_COLOR": "1", "COLUMNS": "100"}
    output = subprocess.check_output(command, env=environment, text=True)
    accuracy = re.search(r"Held-out accuracy: ([\d.]+)%", output)[1]
    sent = re.search(r"Sent between tasks: ([\d,]+) bytes", output)[1]
    report = re.search(r"Where one step's time went: (.+)", output)[1]
    return Outcome(float(accuracy), int(sent.replace(",", "")), Path(report))


@pytest.mark.slow  # `make wheel-demo` runs it too.
def test_bfloat16_reaches_the_same_accuracy_on_half_the_bytes(tmp_path):
    exact = train("--report", tmp_path)
    narrow = train("--bfloat16", "--report", tmp_path / "new folder" / "narrow.html")

    assert exact.accuracy_percent >= 95
    assert abs(narrow.accuracy_percent - exact.accuracy_percent) <= 1
    # Each of two workers gets every parameter and sends back its gradient, four bytes each.
    assert exact.wire_bytes == 2 * 2 * 4 * PARAMETERS
    assert narrow.wire_bytes == exact.wire_bytes / 2

    assert exact.report == tmp_path / "report.html"
    assert narrow.report == tmp_path / "new folder" / "narrow.html"
    assert "<dd>154 kB</dd>" in exact.report.read_text()
    assert "<dd>76.9 kB</dd>" in narrow.report.read_text()
