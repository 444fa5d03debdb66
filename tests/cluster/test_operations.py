"""The manual's commands for a running Ray, on nodes in network namespaces, with Prometheus.

node 10.1.0.2 --- 10.1.0.1 head 10.3.0.1 --- 10.3.0.2 the node that replaces it
"""

import contextlib
import json
import os
import re
import secrets
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from support.clusters import WORKER0, WORKER1, wait_until
from support.hosts import Host
from support.manual import PAGES, ROOT, blocks
from support.needs import missing

pytestmark = [pytest.mark.slow, pytest.mark.timeout(900)]

HEAD, NODE, HEAD_TO_SPARE, SPARE = "10.1.0.1", "10.1.0.2", "10.3.0.1", "10.3.0.2"
TARGET = f"graphspan://{HEAD}:7470"
RAY_DEFAULT = Path(sys.prefix) / "ray-default"
PROGRAMS = ROOT / "tests" / "support" / "operations_programs.py"


def manual_line(start):
    """The words of the manual's first command that begins so."""
    shown = (block for name in PAGES for block in blocks(name, "sh", "console"))
    lines = (line.removeprefix("$ ") for block in shown for line in block.splitlines())
    return shlex.split(next(line for line in lines if line.startswith(start)), comments=True)


class Site:
    def __init__(self, stack):
        if not RAY_DEFAULT.exists() or not shutil.which("prometheus"):
            missing("this needs prometheus, and what `make test-operations` installs")
        self.head = head = Host(stack)
        self.node, self.spare = Host(stack, beside=head), Host(stack, beside=head)
        head.link(HEAD, self.node, NODE)
        head.link(HEAD_TO_SPARE, self.spare, SPARE)
        head.run("ip", "address", "add", f"{HEAD}/32", "dev", "lo")  # Its link goes with the node.
        self.spare.run("ip", "route", "add", f"{HEAD}/32", "via", HEAD_TO_SPARE)
        shared = {
            "RAY_AUTH_TOKEN": secrets.token_hex(16),
            "PYTHONPATH": os.pathsep.join([str(ROOT), str(RAY_DEFAULT)]),
            "RAY_health_check_failure_threshold": "3",
            "RAY_metrics_report_interval_ms": "1000",
        }
        for host in (head, self.node, self.spare):
            host.environment |= shared
        self.start_ray(head, HEAD, "--head", "--port=6379")
        self.start_ray(self.node, NODE, f"--address={HEAD}:6379")

    def start_ray(self, host, address, *role):
        small = "--num-cpus=3", "--num-gpus=0", f"--object-store-memory={80 << 20}"
        own = f"--node-ip-address={address}", "--metrics-export-port=8080"
        host.run("ray", "start", "--disable-usage-stats", *role, *own, *small)

    def hosts_of_tasks(self):
        tasks = json.loads(self.head.run("graphspan", "status", "--json"))["tasks"]
        return {task["name"]: task["host"] for task in tasks if task["state"] == "alive"}

    def program(self, *arguments):
        return self.head.run(sys.executable, PROGRAMS, arguments[0], TARGET, *arguments[1:])

    def query(self, expression, *labels):
        """The value of each series, by these labels."""
        ask = "promtool", "query", "instant", "-o", "json", "http://127.0.0.1:9090", expression
        return {
            tuple(series["metric"][label] for label in labels): float(series["value"][1])
            for series in json.loads(self.head.run(*ask))
        }


@pytest.fixture(scope="module")
def site():
    with contextlib.ExitStack() as stack:
        yield Site(stack)


def test_a_submitted_job_starts_and_resizes_a_cluster_of_its_own(site):
    shutil.copy(PROGRAMS, site.head.home / "train.py")
    printed = site.head.run(*manual_line("ray job submit"))
    assert re.findall(r"^\[.*\]$", printed, re.MULTILINE) == ["[1.0]", "[2.0]", "[3.0]"]
    assert "succeeded" in printed


def test_the_readme_starts_five_tasks(site):
    site.head.run(*manual_line("graphspan up --ray auto --job"))
    assert sorted(site.hosts_of_tasks().values()) in (
        [HEAD] * 3 + [NODE] * 2,
        [HEAD] * 2 + [NODE] * 3,
    )
    site.head.run("graphspan", "down")


def test_a_cluster_is_resized_is_scraped_and_outlives_a_node(site):
    head = site.head
    scraping = {
        "job_name": "ray",
        "scrape_interval": "1s",
        "authorization": {"credentials": head.environment["RAY_AUTH_TOKEN"]},
        "static_configs": [{"targets": [f"{HEAD}:8080", f"{NODE}:8080"]}],
    }
    (head.home / "prometheus.yaml").write_text(json.dumps({"scrape_configs": [scraping]}))
    flags = f"--config.file={head.home}/prometheus.yaml", f"--storage.tsdb.path={head.home}/data"
    head.start(
        "prometheus", *flags, "--web.listen-address=127.0.0.1:9090", stderr=subprocess.DEVNULL
    )
    assert TARGET in head.run(*manual_line("graphspan up --ray auto --port"))
    assert set(site.hosts_of_tasks().values()) == {HEAD, NODE}

    assert site.program("relay", 500).split() == ["failed"] * 2
    ours = '{cluster="default"}'
    wait_until(lambda: site.query(f"sum(ray_graphspan_steps_total{ours})") == {(): 500})
    errors = f"ray_graphspan_step_errors_total{ours}"
    wait_until(lambda: site.query(errors, "error") == {("InvalidArgumentError",): 2})
    links = f"ray_graphspan_sent_bytes_total{ours}"
    wait_until(lambda: site.query(links, "source", "target").get((WORKER0, WORKER1), 0) > 2e6)
    assert site.query(links, "source", "target")[WORKER0, WORKER1] < 2.2e6
    assert 32 < site.query(f"sum(ray_graphspan_step_seconds_count{ours})")[()] <= 500
    wait_until(lambda: len(site.query(f"ray_graphspan_memory_bytes{ours} > 1e7", "device")) == 3)

    assert site.program("work", 2, "initialise") == "[1.0]\n"
    for start in "list", "resize", "sessions", "logs":
        assert head.run(*manual_line(f"graphspan {start}"))
    assert site.program("work", 2, "continue", 3) == "[2.0]\n"
    assert site.program("work", 3, "continue") == "[3.0]\n"

    before = site.hosts_of_tasks()
    lost = {task for task, host in before.items() if host == NODE}
    assert len(before) == 4 and lost, "so the head alone has too few CPUs"
    site.node.crash()
    site.start_ray(site.spare, SPARE, f"--address={HEAD}:6379")

    def has_recovered():
        now = site.hosts_of_tasks()
        return now.keys() == before.keys() and NODE not in now.values()

    wait_until(has_recovered, 240)
    assert SPARE in site.hosts_of_tasks().values()
    assert site.program("work", 3, "initialise") == "[1.0]\n"
    log = head.run("graphspan", "logs", TARGET, "master")
    assert all(f"{task} was lost" in log and f"{task} restarted" in log for task in lost)
    restarts = {(task,): float(task in lost) for task in before}
    wait_until(lambda: site.query(f"ray_graphspan_task_restarts{ours}", "task") == restarts)

    dashboard = json.loads((ROOT / "deploy" / "grafana.json").read_text())
    for expression in (own["expr"] for panel in dashboard["panels"] for own in panel["targets"]):
        filled = expression.replace("$cluster", "default").replace("$__rate_interval", "10m")
        assert bool(site.query(filled)) == ("master_restarts" not in expression), expression
    assert "is down" in head.run("graphspan", "down")
