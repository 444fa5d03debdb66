"""The stand-in catches the mistakes that the other tests count on it to catch."""

import subprocess
import sys

import numpy as np
import pytest
from support import fake_cupy as cp
from support.fake_cupy import record_api, streams


@pytest.mark.parametrize(
    "mistake",
    [
        lambda x: x + np.ones(3),
        lambda x: np.ones(3) + x,
        lambda x: x * np.array(2.0),
        lambda x: x[np.array([0])],
        lambda x: np.asarray(x),
        lambda x: np.sum(x),
        lambda x: np.exp(x),
        lambda x: cp.concatenate([x, np.ones(3)]),
        lambda x: cp.add(x, x, where=x > 0),
        lambda x: cp.maximum.reduce(x),
        lambda x: cp.add.at(x.astype(np.int8), cp.arange(1), 1),
        lambda x: x.take(cp.arange(1), mode="clip"),
        lambda x: x.max(initial=0),
        lambda x: x.flags.writeable,
        lambda x: cp.zeros(cp.arange(2)),
        lambda x: cp.insert(x, 0, 1),
    ],
)
def test_what_cupy_lacks_is_refused(mistake):
    with pytest.raises((TypeError, AttributeError, NotImplementedError)):
        mistake(cp.ones(3))


def test_indices_wrap():
    x, indices = cp.arange(3), cp.array([4, -5])
    assert x[indices].tolist() == x.take(indices).tolist() == [1, 1]


def test_another_stream_needs_an_event():
    with cp.cuda.Stream() as first:
        x = cp.ones(3)
    with cp.cuda.Stream() as second:
        with pytest.raises(AssertionError, match="races with"):
            x + 1
        second.wait_event(first.record())
        x + 1
    with first, pytest.raises(AssertionError, match="races with"):
        x += 1


def test_memory_that_another_stream_still_reads_is_handed_out_again():
    with cp.cuda.using_allocator(cp.cuda.MemoryPool().malloc), cp.cuda.Stream() as first:
        x = cp.ones(3)
        with cp.cuda.Stream() as second:
            second.wait_event(first.record())
            x + 1
        del x
        with pytest.raises(AssertionError, match="races with"):
            cp.ones(3)


def test_a_pinned_copy_ends_only_when_it_is_awaited():
    pinned, x = np.frombuffer(cp.cuda.alloc_pinned_memory(24)), cp.ones(3)
    x.get(out=pinned, blocking=False)
    assert not (pinned == 1).any()
    streams.current_stream().synchronize()
    assert (pinned == 1).all()
    x.set(pinned)
    pinned[0] = 2
    with pytest.raises(AssertionError, match="changed during its upload"):
        streams.current_stream().synchronize()


def test_the_names_and_keywords_are_those_of_the_installed_cupy():
    script = "import cupy, record_api; print(*record_api.lines(cupy), sep='\\n')"
    command = [sys.executable, "-P", "-c", f"import sys; sys.path.append(sys.argv[1]); {script}"]
    result = subprocess.run([*command, record_api.FILE.parent], capture_output=True, text=True)
    if "No module named 'cupy'" in result.stderr:
        pytest.skip("CuPy is not installed")
    assert result.returncode == 0, result.stderr
    real = {line.split()[0]: set(line.split()) for line in result.stdout.splitlines()}
    for line in record_api.FILE.read_text().splitlines()[1:]:
        assert set(line.split()) <= real.get(line.split()[0], set())
