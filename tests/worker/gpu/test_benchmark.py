"""The GPU benchmark runs, and its systems agree. Its times mean nothing on the stand-in."""

import importlib

import pytest
from support.manual import ROOT

SMALL = ["--width", "32", "--rows", "8", "--copy-mib", "1", "--steps", "1"]


@pytest.fixture
def benchmark(monkeypatch):
    monkeypatch.syspath_prepend(ROOT)
    module = importlib.import_module("benchmarks.gpu")
    monkeypatch.setattr(module, "torch_has_a_gpu", lambda: False)
    return module


def test_it_prints_each_ratio_with_its_target_and_copies_in_every_step(stand_in, benchmark, capsys):
    assert benchmark.main(SMALL) in (0, 1)
    printed = capsys.readouterr().out
    assert (printed.count("at most 1.05x"), printed.count("at least 80%")) == (1, 2)
    # From pinned memory, from the variable and from the feed.
    assert stand_in["uploads_bytes"] == 3 * (benchmark.WARM_UP_STEPS + 1) << 20


def test_without_a_gpu_it_reports_no_figure(stand_in, benchmark, monkeypatch, capsys):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert benchmark.main(SMALL) == 2
    assert capsys.readouterr().out == ""
