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


@pytest.mark.parametrize(
    ("our_step_s", "our_copy_s", "code"), [(1.04, 1.2, 0), (1.06, 1.2, 1), (1.04, 1.3, 1)]
)
def test_its_verdict_follows_the_times(
    stand_in, benchmark, monkeypatch, capsys, our_step_s, our_copy_s, code
):
    """Every program runs, and must agree with the others. Then each peer is given one second."""
    measure = benchmark.median_times_s

    def times(programs, steps):
        ours = our_step_s if "graphspan" in programs else our_copy_s
        return {name: ours if "graphspan" in name else 1.0 for name in measure(programs, steps)}

    monkeypatch.setattr(benchmark, "median_times_s", times)
    assert benchmark.main(SMALL) == code
    printed = capsys.readouterr().out
    assert f"{our_step_s:.2f}x  (at most 1.05x)" in printed
    assert printed.count(f"{1 / our_copy_s:.0%}  (at least 80%)") == 2
    # From pinned memory, from the variable and from the feed.
    assert stand_in["uploads_bytes"] == 3 * (benchmark.WARM_UP_STEPS + 1) << 20


def test_it_stops_if_the_systems_disagree(stand_in, benchmark, monkeypatch):
    train = benchmark.graphspan_training
    monkeypatch.setattr(
        benchmark,
        "graphspan_training",
        lambda initial, cleanup: train([2 * weights for weights in initial], cleanup),
    )
    with pytest.raises(RuntimeError, match="different results"):
        benchmark.main(SMALL)


def test_without_a_gpu_it_reports_no_figure(stand_in, benchmark, monkeypatch, capsys):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert benchmark.main(SMALL) == 2
    assert capsys.readouterr().out == ""
