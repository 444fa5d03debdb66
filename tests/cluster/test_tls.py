"""Whole clusters with TLS."""

import contextlib
import json
import os
import socket
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from support import rays
from support.certificates import (
    DETOUR,
    Authority,
    Forwarder,
    key_lines,
    ray_variables,
    setting,
    through,
    variables,
)
from support.clusters import WORKER0, WORKER1

import graphspan as gs
from graphspan.cluster import status
from graphspan.cluster.launch import records
from graphspan.cluster.servers import WorkerServer
from graphspan.cluster.spec.jobs import task_specs
from graphspan.session.steps.leases import STEPS_BEFORE_LEASE
from graphspan.wire.address import Address
from graphspan.wire.auth.token import load_token

NAME = "a_secret_node_name"


@pytest.fixture
def authority(tmp_path):
    return Authority(tmp_path / "certificates")


def secret(seed, size):
    return np.random.default_rng(seed).integers(1 << 60, size=size)


def run_every_route(target, detour, monkeypatch):
    """Return the tensors that have crossed a link, by which."""
    x, start = gs.placeholder(gs.int64, [None], name=NAME), gs.placeholder(gs.int64, [4])
    with gs.device(WORKER0):
        weights, first = gs.Variable(secret(0, 1 << 18)), x + 1
    with gs.device(WORKER1):
        copied, second = weights + 1, first + 1

    def there_and_back(count, value):
        for task in (WORKER1, WORKER0):
            with gs.device(task):
                value = value + 1
        return count + 1, value

    with gs.device(WORKER0):
        looped = gs.while_loop(lambda count, _: count < 400, there_and_back, [0, start])[1]
    config, master = gs.ConfigProto(transport="tcp"), Address.from_target(target)
    small, large, leased = secret(1, 4), secret(2, 1 << 18), secret(3, 4)
    monkeypatch.setattr(socket, "create_connection", detour())
    with gs.Session(target, config=config) as session:
        session.run(weights.initializer)
        assert_array_equal(session.run(copied), secret(0, 1 << 18) + 1)
        assert_array_equal(session.run(second, {x: large}), large + 2)
        for _ in range(2):
            assert_array_equal(session.run(looped, {start: small}), small + 800)
    # A client that reaches the master through a tunnel would take no lease.
    monkeypatch.setattr(socket, "create_connection", detour([master.port]))
    monkeypatch.setattr("graphspan.session.steps.leases.PATIENCE_S", 5)
    with gs.Session(target, config=config) as session:
        for _ in range(STEPS_BEFORE_LEASE + 1):
            session.run(second, {x: np.arange(4)})
        assert session._remote._leases._idle
        assert_array_equal(session.run(second, {x: leased}), leased + 2)
    return {
        "a variable": secret(0, 1 << 18)[9000:9004],
        "a large feed": large[9000:9004],
        "a large transfer": large[9000:9004] + 1,
        "a large fetch": large[9000:9004] + 2,
        "a late pass of a loop": small + 701,
        "a leased feed": leased,
        "a leased transfer": leased + 1,
        "a leased fetch": leased + 2,
    }


@pytest.mark.parametrize("encrypts", [True, pytest.param(False, marks=pytest.mark.slow)])
def test_nothing_crosses_any_link_in_the_clear(
    encrypts, authority, tmp_path, fresh_graph, monkeypatch
):
    """Every process dials through one forwarder. Without TLS, that sees all that is looked for."""
    tls = setting(authority.issue()) if encrypts else None
    with contextlib.closing(Forwarder()) as forwarder:
        module = tmp_path / "detour.py"
        module.write_text(f"{DETOUR}\nsocket.create_connection = through({forwarder.port})\n")
        with gs.LocalCluster({"worker": 2}, op_modules=[module], tls=tls) as cluster:
            crossed = run_every_route(
                cluster.target, lambda *direct: through(forwarder.port, *direct), monkeypatch
            )
            ports = [own.port for own in status.fetch_status(Address.from_target(cluster.target))]
        assert all(forwarder.bytes_with(port) > 2 << 20 for port in (ports[0], ports[2]))
        wanted = {what: value.tobytes() for what, value in crossed.items()}
        wanted |= {"a node's name": NAME.encode(), "a task's name": WORKER1.encode()}
        seen = [what for what, data in wanted.items() if forwarder.has_seen(data)]
        assert seen == ([] if encrypts else list(wanted))


CLIENT = """
import os, sys, graphspan as gs
os.environ["GRAPHSPAN_TARGET"] = sys.argv[1]
try:
    print(gs.Session(gs.train.Server({"worker": ["a:1"]}).target).run(gs.constant(20) + 22))
except gs.errors.OpError as error:
    print(error)
"""


def test_up_from_a_file_serves_its_user_unaided_and_others_by_their_certificates(
    graphspan, authority, tmp_path, monkeypatch
):
    tls, file = authority.issue(), tmp_path / "cluster.yaml"
    paths = {key: os.path.relpath(path, tmp_path) for key, path in setting(tls).items()}
    file.write_text(f"jobs:\n  worker: 1\ntls: {json.dumps(paths)}\n")
    printed = graphspan("up", file).stdout
    assert "GRAPHSPAN_TLS_CERT" in printed
    record, token = records.load("default"), load_token()
    target = record.started.target
    assert "alive" in graphspan("status").stdout
    assert "tls" in graphspan("up", file, "--no-tls", status=1).stderr
    client = [sys.executable, "-c", CLIENT, target]
    assert subprocess.check_output(client, text=True) == "42\n"

    with monkeypatch.context() as stranger:
        stranger.setattr("graphspan.wire.auth.tls_choice._started", {})
        stranger.setenv("HOME", str(tmp_path / "stranger"))
        stranger.setenv("GRAPHSPAN_TOKEN", token)
        assert "takes only TLS" in graphspan("status", target, status=1).stderr
        for name, value in ray_variables(authority.issue("laptop", days=(-2, -1))).items():
            stranger.setenv(name, value)
        assert "has expired" in graphspan("status", target, status=1).stderr
        for name, value in variables(authority.issue("laptop")).items():
            stranger.setenv(name, value)
        assert "alive" in graphspan("status", target).stdout

    # A task whose files agree with each other, but not with the master's.
    [task], other = task_specs({"worker": 1}, 1), Authority(tmp_path / "other").issue()
    with pytest.raises(gs.errors.UnauthenticatedError, match=f"{WORKER0} cannot join.*unknown CA"):
        WorkerServer(task, "127.0.0.1", record.started.master, token, tls=other)

    kept = [*Path(record.folder).rglob("*"), *(tmp_path / ".graphspan").rglob("*")]
    texts = [printed.encode(), *(path.read_bytes() for path in kept if path.is_file())]
    assert not any(line.encode() in text for line in key_lines(tls) for text in texts)
    graphspan("down")
    assert not list((tmp_path / ".graphspan" / "tls").iterdir())


def test_a_task_with_a_bad_certificate_fails_the_start(authority, monkeypatch):
    """The master is dialled at 127.0.0.2, which the certificate lists, and the task is not."""
    for name, value in ray_variables(authority.issue("127.0.0.2")).items():
        monkeypatch.setenv(name, value)
    words = f"{WORKER0} on 127.0.0.1 cannot use TLS: .*not issued for 127.0.0.1"
    with pytest.raises(gs.errors.UnauthenticatedError, match=words):
        gs.LocalCluster({"worker": 1}, bind="127.0.0.2")


def test_files_that_cannot_be_used_are_refused_before_anything_starts(authority, graphspan):
    tls = authority.issue()
    with pytest.raises(gs.errors.UnauthenticatedError, match="does not belong"):
        gs.LocalCluster({"worker": 1}, tls=setting(tls._replace(key=authority.issue().key)))
    refused = graphspan("up", "--job", "worker=1", "--tls-cert", tls.cert, status=2)
    assert "lacks key and ca" in refused.stderr


@pytest.mark.slow
def test_a_ray_with_tls_gives_its_certificates_to_the_cluster(authority, monkeypatch, fresh_graph):
    nodes, quiet = authority.issue(), rays.quiet_environment
    monkeypatch.setattr(rays, "quiet_environment", lambda home: quiet(home) | ray_variables(nodes))
    with contextlib.ExitStack() as stack:
        ray = rays.RunningRay(stack)
        for name, value in (ray.variables | ray_variables(authority.issue("laptop"))).items():
            monkeypatch.setenv(name, value)
        cluster = stack.enter_context(gs.Cluster({"worker": 2}, ray.address))
        with gs.device(WORKER0):
            first = gs.random_uniform([1 << 18], 1, 2)
        with gs.device(WORKER1):
            least = gs.reduce_min(first)
        with gs.Session(cluster.target, config=gs.ConfigProto(transport="tcp")) as session:
            assert 1 <= session.run(least) < 1.01
        monkeypatch.delenv("RAY_USE_TLS")
        monkeypatch.setattr("graphspan.wire.auth.tls_choice._started", {})
        with pytest.raises(gs.errors.UnauthenticatedError, match="takes only TLS"):
            cluster.tasks()
