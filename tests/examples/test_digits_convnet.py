"""The classic script, run as a user runs it: one process for each task."""

import contextlib
import os
import re
import subprocess
import sys

import pytest
from support.manual import ROOT
from support.speed import only_first

import graphspan as gs


@pytest.mark.timeout(300)
@pytest.mark.parametrize("sync", only_first(1, [True, False]))
def test_two_workers_train_one_network(cluster, tmp_path, sync):
    steps = 150 if sync else 300
    command = [sys.executable, ROOT / "examples" / "digits_convnet.py", f"--train_steps={steps}"]
    command += [f"--train_dir={tmp_path}", f"--sync_replicas={sync}"]
    environment = os.environ | {"PYTHONPATH": str(ROOT), "GRAPHSPAN_TARGET": cluster.target}
    with contextlib.ExitStack() as stack:
        gs.Session.reset(cluster.target)
        stack.callback(gs.Session.reset, cluster.target)

        def start(job, index):
            arguments = [*command, f"--job_name={job}", f"--task_index={index}"]
            process = subprocess.Popen(arguments, env=environment, stdout=subprocess.PIPE)
            stack.enter_context(process)
            stack.callback(process.kill)
            return process

        ps, workers = start("ps", 0), [start("worker", 1), start("worker", 0)]
        outputs = [worker.communicate()[0].decode() for worker in workers]
        assert [process.poll() for process in (ps, *workers)] == [None, 0, 0]
    found = [re.search(r"ran (\d+) steps. Held-out accuracy: ([\d.]+)%", text) for text in outputs]
    assert min(float(match[2]) for match in found) >= 95
    assert sum(int(match[1]) for match in found) in ((300,) if sync else (300, 301))
    assert gs.train.load_variable(tmp_path, "global_step") >= steps
