"""The operator's and the user's whole story, on a Ray head, a second node and a client.

client 10.2.0.2 --- 10.2.0.1 head 10.1.0.1 --- 10.1.0.2 node
"""

import contextlib
import json
import os
import secrets
import shlex
import shutil
import sys

import psutil
import pytest
import yaml
from support.clusters import PS, WORKER0, WORKER1, wait_until
from support.hosts import Host
from support.manual import ROOT

from graphspan.protocol.settings import task_of

HEAD, NODE, HEAD_FROM_OUTSIDE, CLIENT = "10.1.0.1", "10.1.0.2", "10.2.0.1", "10.2.0.2"
CLUSTER_FILE = ROOT / "deploy" / "cluster.yaml"
GRAPHSPAN = (sys.executable, "-m", "graphspan")

REACH = "import socket, sys; print(socket.socket().connect_ex((sys.argv[1], int(sys.argv[2]))))"
FREE = """
import json, ray
ray.init("localhost:6379", logging_level="ERROR")
named = ray.util.list_named_actors(all_namespaces=True)
print(json.dumps([ray.available_resources(), ray.cluster_resources(), named]))
"""


def start_ray(host, key, address):
    """Run the file's `ray start`, and nothing else of it: `ray stop` ends other people's Rays."""
    commands = yaml.safe_load((ROOT / "deploy" / "on-premises.yaml").read_text())[key]
    [start] = [command for command in commands if command.startswith("ray start")]
    words = shlex.split(start.replace("$RAY_HEAD_IP", HEAD))
    # The autoscaler would log in to the hosts that the file names.
    words = [word for word in words if not word.startswith("--autoscaling-config")]
    small = ("--num-cpus=2", "--num-gpus=0", f"--object-store-memory={80 << 20}")
    host.run(*words, f"--node-ip-address={address}", *small)


@pytest.fixture
def hosts():
    with contextlib.ExitStack() as stack:
        head = Host(stack)
        node, client = Host(stack, beside=head), Host(stack, beside=head)
        head.link(HEAD, node, NODE)
        head.link(HEAD_FROM_OUTSIDE, client, CLIENT)
        ray_token = secrets.token_hex(16)
        for host in (head, node):
            host.environment["RAY_AUTH_TOKEN"] = ray_token
        start_ray(head, "head_start_ray_commands", HEAD)
        start_ray(node, "worker_start_ray_commands", NODE)
        yield head, node, client


def actors_on(*hosts):
    found = []
    for process in (process for host in hosts for process in host.processes()):
        with contextlib.suppress(psutil.NoSuchProcess):
            command = " ".join(process.cmdline())
            if any(word in command for word in ("ray::Master", "ray::Worker", "graphspan.")):
                found.append(command)
    return found


@pytest.mark.timeout(300)
def test_a_client_trains_on_two_nodes_that_it_cannot_see(hosts):
    head, node, client = hosts
    outside = ("--bind", "0.0.0.0", "--advertise", HEAD_FROM_OUTSIDE)
    target = f"graphspan://{HEAD_FROM_OUTSIDE}:7470"
    printed = head.run(*GRAPHSPAN, "up", CLUSTER_FILE, *outside)
    token = head.home / ".graphspan" / "token"
    assert target in printed and str(token) in printed and f"-L 7470:{HEAD}:7470" in printed
    assert actors_on(head) and actors_on(node)

    (client.home / ".graphspan").mkdir()
    shutil.copy(token, client.home / ".graphspan")
    tasks = json.loads(client.run(*GRAPHSPAN, "status", target, "--json"))["tasks"]
    home = {task["name"]: task["host"] for task in tasks}
    assert set(home.values()) == {HEAD, NODE}
    assert all(7471 <= task["port"] <= 7499 for task in tasks)
    far = next(task for task in tasks if task["host"] == NODE)
    reached = client.run(sys.executable, "-S", "-c", REACH, NODE, far["port"])
    assert os.strerror(int(reached)) == "Network is unreachable"

    program = (sys.executable, ROOT / "tests" / "support" / "remote_client.py")
    first = json.loads(client.run(*program, "train", target, ROOT / "examples"))
    assert [task_of(name) for name in first["devices"] if "/job:" in name] == [PS, WORKER0, WORKER1]
    assert first["accuracy"] > 0.93
    assert not first["imported_ray"]
    assert set(first["traced_tasks"]) == {"client", "master", PS, WORKER0, WORKER1}
    between = [t for t in first["transfers"] if t["transport"] not in ("", "in process")]
    for transfer in between:
        apart = home[task_of(transfer["source"])] != home[task_of(transfer["target"])]
        assert transfer["transport"] == ("tcp" if apart else "shared memory")
        assert 0 <= transfer["start_us"] <= transfer["end_us"]
    assert ("tcp", "bfloat16") in {(t["transport"], t["wire_dtype"]) for t in between}

    second = json.loads(client.run(*program, "look", target, ROOT / "examples"))
    assert (second["weights"], second["accuracy"]) == (first["weights"], first["accuracy"])

    assert "is down" in head.run(*GRAPHSPAN, "down")
    wait_until(lambda: not actors_on(head, node), 10)
    ours = set(range(7470, 7500))
    wait_until(lambda: not (head.listening_ports() | node.listening_ports()) & ours, 10)
    free, total, named = json.loads(head.run(sys.executable, "-c", FREE))
    assert (free["CPU"], total["CPU"], named) == (4, 4, [])
    assert not [name for name in total if "_group_" in name]
    assert not [*head.folder.glob("graphspan-*"), *token.parent.glob("clusters/*")]
