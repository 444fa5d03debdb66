"""The YAML cluster file and `--job`: what they mean, and how a mistake is reported."""

import pytest

import graphspan as gs
from graphspan.cluster.spec.cluster_file import read_cluster_file
from graphspan.cluster.spec.description import Description, parse_job_flags

FILE = """\
version: 1
name: 2024
ray: 10.0.0.5:6379
pack: yes
port: "7470"
worker-ports: 7471-7499
heartbeat_timeout_s: 2.5
bind:
op_modules: [ops/mine.py, installed.ops]
runtime_env:
  env_vars: {THREADS: 04}
  config: {setup_timeout_seconds: 30}
jobs:
  ps: 010
  worker: &worker
    tasks: 2
    gpus: 0.5
    gpu_memory_limits: [2GB, 2 GiB]
    memory_limit: 2g  # As in Docker.
    resources: {ssd: 1}
  eval:
    <<: *worker
    tasks: 1
"""
WORKER = {
    "gpus": 0.5,
    "gpu_memory_limits": [2 * 10**9, 2 << 30],
    "memory_limit": 2 << 30,
    "resources": {"ssd": 1},
}


@pytest.mark.parametrize(
    "saved",
    [
        FILE.encode(),
        FILE.replace("\n", "\r\n").encode("utf-8-sig"),
        FILE.encode("utf-16"),
        f"---\n{FILE}---\n".encode(),
    ],
    ids=["plain", "notepad", "powershell", "markers"],
)
def test_every_key_is_read(saved, tmp_path):
    (tmp_path / "ops").mkdir()
    (tmp_path / "ops" / "mine.py").touch()
    (tmp_path / "cluster.yaml").write_bytes(saved)
    assert read_cluster_file(tmp_path / "cluster.yaml") == Description(
        "2024",
        "10.0.0.5:6379",
        {"ps": gs.JobSpec(10), "worker": gs.JobSpec(2, **WORKER), "eval": gs.JobSpec(1, **WORKER)},
        {
            "pack": True,
            "port": 7470,
            "worker_ports": [7471, 7499],
            "heartbeat_timeout_s": 2.5,
            "op_modules": [str(tmp_path / "ops" / "mine.py"), "installed.ops"],
            "runtime_env": {"env_vars": {"THREADS": "04"}, "config": {"setup_timeout_seconds": 30}},
        },
    )


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (
            "jobs:\n  worker:\n    gpu: 1",
            "line 3: jobs.worker: unknown key 'gpu'; did you mean 'gpus'",
        ),
        ("jobs:\n  ps: 1\n  worker: two", "line 3: jobs.worker: tasks must be a whole number"),
        ("jobs:\n  worker:", "line 2: jobs.worker: tasks must be a whole number"),
        ("jobs:\n  w:\n    memory_limit: 2 gigs", "line 3: jobs.w.memory_limit: '2 gigs' is not a"),
        ("jobs:\n  w:\n    gpu_memory_limits: [1g]", "line 2: jobs.w: gpu_memory_limits splits"),
        ("jobs:\n  ps: 1\n  ps: 2", "line 3: jobs: ps is given twice; the first is on line 2"),
        ("jobs:\n  a/b: 1", "line 2: jobs.a/b: a job's name"),
        ("jobs:\n  - worker: 1", "line 1: jobs: must be lines of `key: value`; got a list"),
        ("jobs:\n  worker:2", "line 1: jobs: must be lines of `key: value`; got 'worker:2'"),
        ("jobs:\nworker: 2", "line 2: unknown key 'worker'; "),
        ("jobs:\n\tworker: 2", "line 2: this is not valid YAML: .* use spaces, not tabs"),
        ("jobs: {worker: 2\nport: 1", "line 2: this is not valid YAML: .* at line 1"),
        ("port:\N{NO-BREAK SPACE}1\nname: a", "line 2: this is not valid YAML: .* no-break spaces"),
        ("later: 1\nversion: 2", "line 2: version: this graphspan reads version 1, and not '2'"),
        ("\nport: 70000", "line 2: port: a port is between 1 and 65535"),
        ("worker_ports: 9-1", "line 1: worker_ports: must be the first and the last port"),
        ("allow_py_func: maybe", "line 1: allow_py_func: must be true or false"),
        ("advertise: 0.0.0.0", "line 1: advertise: must be the host"),
        ("name: ../up", "line 1: name: a cluster's name"),
        ("ray: local", "line 1: ray: 'local' is not the address of a running Ray"),
        ("op_modules: [gone.py]", "line 1: op_modules: .*gone.py is neither"),
        ("runtime_env: &e {pip: *e}", "line 1: runtime_env: .*contains itself"),
        ("runtime_env: {pip: !!python/name:os.getcwd ''}", "line 1: runtime_env: .*constructor"),
        ("port: 1\n---\nport: 2", "line 3: a second document"),
        ("# Nothing.", "is empty"),
    ],
)
def test_a_mistake_is_reported_with_its_key_and_line(text, message, graphspan, tmp_path):
    (path := tmp_path / "cluster.yaml").write_text(text + "\n")
    with pytest.raises(ValueError, match=message) as caught:
        read_cluster_file(path)
    assert str(caught.value).startswith(str(path))
    assert graphspan("up", path, status=2).stderr == f"error: {caught.value}\n"


def test_job_flags_say_what_the_file_does():
    worker = "worker=2, gpus=.5,gpu-memory-limits=2GB+2 GiB,memory_limit=2g,resources.ssd=1"
    assert parse_job_flags(["ps=1", worker]) == {
        "ps": gs.JobSpec(1),
        "worker": gs.JobSpec(2, **WORKER),
    }


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["worker"], "--job worker: write it like worker=2"),
        (["worker=0"], "at least 1"),
        (["ps=1,worker=2"], "each job has a --job of its own"),
        (["ps=1", "ps=2"], "'ps' is given twice"),
        (["ps=1,cpus=1,cpus=2"], "cpus is given twice"),
        (["ps=1,resources=ssd"], "resources.ssd=1"),
    ],
)
def test_a_bad_job_flag_is_quoted(flags, message):
    with pytest.raises(ValueError, match=message):
        parse_job_flags(flags)
