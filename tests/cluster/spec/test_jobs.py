"""Sizes and job descriptions."""

import numpy as np
import pytest

import graphspan as gs
from graphspan.cluster.spec.jobs import task_specs
from graphspan.cluster.spec.sizes import parse_size
from graphspan.cluster.status import ProcessStatus, cells


@pytest.mark.parametrize(
    ("written", "count"),
    [
        ("2GB", 2 * 10**9),
        ("2 gb", 2 * 10**9),
        ("2 GiB", 2 << 30),
        ("2\N{NO-BREAK SPACE}GiB", 2 << 30),
        ("2Gi", 2 << 30),
        ("2g", 2 << 30),
        (" 1.5M ", 3 << 19),
        ("0.1 kB", 100),
        ("64 bytes", 64),
        ("1_000", 1000),
        ("2e9", 2 * 10**9),
        (2e9, 2 * 10**9),
        (np.int64(7), 7),
    ],
)
def test_sizes(written, count):
    assert parse_size(written) == count


@pytest.mark.parametrize("written", ["", "GB", "2 gigs", "1,5 GB", "-1GB", -1, 1.5, float("inf")])
def test_what_is_not_a_size_is_refused(written):
    with pytest.raises(ValueError, match="is not a"):
        parse_size(written)


@pytest.mark.parametrize("written", ["0 B", "999 B", "1.02 kB", "1.3 GB"])
def test_status_shows_sizes_as_reports_do_and_as_they_can_be_written(written):
    count = parse_size(written)
    blank = ProcessStatus(*[None] * len(ProcessStatus._fields))
    assert cells(blank._replace(memory_bytes=count, variable_bytes=count)).count(written) == 2


@pytest.mark.parametrize(
    ("gpus", "limits", "count"),
    [(0, None, 0), (0.5, None, 1), (2, None, 2), (0.5, ["1g", 2 << 30], 2), (2, [1024, "2g"], 4)],
)
def test_a_task_has_a_device_for_each_part_of_each_gpu(gpus, limits, count):
    job = gs.JobSpec(gpus=gpus, gpu_memory_limits=limits, memory_limit="1 kB")
    [task] = task_specs({"worker": job}, cores=4)
    kinds = [device.partition("device:")[2] for device in task.devices]
    assert kinds == ["CPU:0", *(f"GPU:{n}" for n in range(count))]
    assert task.gpu_memory_limits == ((1 << 30, 2 << 30) if limits else ())
    assert (task.gpus, task.memory_limit, task.threads) == (gpus, 1000, 4)


@pytest.mark.parametrize(
    ("fields", "error", "words"),
    [
        ({"gpus": 1.5}, ValueError, "gpus: must be a whole number, or a fraction"),
        ({"gpus": "1"}, TypeError, "gpus: must be a number"),
        ({"gpu_memory_limits": ["1g"]}, ValueError, "set gpus"),
        ({"gpus": 1, "gpu_memory_limits": "1g"}, TypeError, "list of sizes"),
        ({"gpus": 1, "gpu_memory_limits": ["1 kB"]}, ValueError, "1 MiB or more"),
        ({"memory_limit": 0}, ValueError, "memory_limit: must be more than 0"),
        ({"resources": {"GPU": 1}}, ValueError, "use gpus"),
        ({"resources": {"ssd": -1}}, ValueError, "resources"),
    ],
)
def test_a_bad_field_is_named(fields, error, words):
    with pytest.raises(error, match=words):
        gs.JobSpec(**fields)
