"""Whether anything grows under long use and many faults. Run it as `python -m benchmarks.soak`.

It exits with status 1 if memory, threads, descriptors, shared memory or processes are not flat.
"""

import argparse
import contextlib
import gc
import math
import os
import signal
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np
import psutil

import graphspan as gs

STEPS, SESSIONS, KILLED_CLIENTS, KILLED_WORKERS = 100_000, 500, 50, 20
ROUNDS = 10
SETTLE_S = 1.5
MEMORY_SLACK_MIB = 16
# A pool keeps as many buffers as were ever in use at once, and that depends on timing. Each has a
# descriptor. A leak of one for each fault would be well above this in a full run.
SEGMENT_SLACK = 4

# Tasks that are never killed can show a leak; a restart would hide one.
PS, SURVIVOR, VICTIM = "/job:ps/task:0", "/job:worker/task:0", "/job:worker/task:1"
LARGE = 1 << 18

CLIENT = f"""
import sys, threading
import graphspan as gs
with gs.device({PS!r}):
    passes, private = gs.Variable(0), gs.Variable(gs.ones([{LARGE}]))
with gs.device({SURVIVOR!r}):
    body = lambda n: passes.assign_add(gs.cast(gs.reduce_max(private), gs.int32) + n * 0)
    loop = gs.while_loop(lambda n: n >= 0, body, [0])
session = gs.Session(sys.argv[1], config=gs.ConfigProto(isolate_session_state=True))
session.run(gs.global_variables_initializer())
threading.Thread(target=session.run, args=[loop], daemon=True).start()
while not session.run(passes):
    pass
print(flush=True)
sys.stdin.read()
"""


class Usage(NamedTuple):
    """Of one process with its watchdog."""

    memory_mib: int
    threads: int
    descriptors: int
    segments: int
    mailboxes: int
    unix_sockets: int

    def exceeds(self, earlier: "Usage") -> bool:
        memory_mib, threads, descriptors, segments, *_ = (
            now - then for now, then in zip(self, earlier, strict=True)
        )
        return (
            memory_mib > MEMORY_SLACK_MIB
            or threads > 0
            or descriptors > max(segments, 0)
            or segments > SEGMENT_SLACK
            # An open connection gets one for each direction, whenever that has seen enough use.
            or self.mailboxes > 2 * self.unix_sockets
        )


def usage_of(processes: list[psutil.Process]) -> Usage:
    maps = "".join(Path(f"/proc/{process.pid}/maps").read_text() for process in processes)
    return Usage(
        sum(process.memory_info().rss for process in processes) >> 20,
        sum(process.num_threads() for process in processes),
        sum(process.num_fds() for process in processes),
        maps.count("memfd:graphspan-tensors"),
        maps.count("memfd:graphspan-mailbox"),
        sum(len(process.net_connections("unix")) for process in processes),
    )


def wait_until(condition: Callable[[], object], timeout_s: float = 120) -> bool:
    deadline = time.monotonic() + timeout_s
    while not condition():
        if time.monotonic() > deadline:
            return False
        time.sleep(0.01)
    return True


class Soak:
    """A cluster, and a session that lasts through everything."""

    def __init__(self, cluster: gs.LocalCluster) -> None:
        self.cluster = cluster
        self.x = gs.placeholder(gs.float32, [None])
        with gs.device(PS):
            self.count = gs.Variable(0, dtype=gs.int64)
            self.bump = self.count.assign_add(1)
            self.table = gs.Variable(gs.ones([LARGE]))
        with gs.device(SURVIVOR):
            y = self.x + 1
            numbers = gs.data.Dataset.range(100).prefetch(2)
            self.element = gs.data.make_one_shot_iterator(numbers).get_next()
        with gs.device(VICTIM):
            y = y + 1
            self.peak = gs.reduce_max(self.table)
        with gs.device(PS):
            self.y = y + 1
        self.endless = gs.while_loop(lambda v: v[0] > 0, self._circle, [self.y])
        self.steps = 0
        self.session = gs.Session(cluster.target)
        self.session.run(self.count.initializer)

    def _circle(self, value: gs.Tensor) -> gs.Tensor:
        for task in (VICTIM, PS, SURVIVOR):
            with gs.device(task):
                value = gs.abs(value)
        return value

    def run_steps(self, count: int) -> None:
        """One in fifty moves large tensors."""
        for index in range(count):
            value = np.full(4 if index % 50 else LARGE, index % 1000, np.float32)
            result, self.steps = (
                self.session.run([self.y, self.bump], {self.x: value}),
                self.steps + 1,
            )
            if result[1] != self.steps or not np.array_equal(result[0], value + 3):
                raise RuntimeError(f"step {self.steps} gave {result}")

    def open_sessions(self, count: int) -> None:
        for index in range(count):
            transport = "tcp" if index % 2 else "auto"
            config = gs.ConfigProto(isolate_session_state=True, transport=transport)
            with gs.Session(self.cluster.target, config=config) as session:
                session.run(self.table.initializer)
                feeds = {self.x: np.zeros(LARGE, np.float32)}
                peak, element, y = session.run([self.peak, self.element, self.y], feeds)
                if (peak, element, y.min()) != (1, 0, 3):
                    raise RuntimeError(f"a new session gave {peak}, {element} and {y}")

    def kill_clients(self, count: int) -> None:
        """Each in the middle of a step."""
        command = [sys.executable, "-c", CLIENT, self.cluster.target]
        for _ in range(count):
            with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as client:
                started = client.stdout is not None and client.stdout.readline()
                client.kill()
            if not started:
                raise RuntimeError("a client could not run its step")

    def kill_workers(self, count: int) -> None:
        """Each while a step sends large tensors round all the tasks."""
        for _ in range(count):
            self._kill_victim(self._victim_pid())

    def _kill_victim(self, pid: int | None) -> None:
        assert pid is not None
        running = self.session.submit(self.endless, {self.x: np.zeros(LARGE, np.float32)})
        time.sleep(0.2)
        os.kill(pid, signal.SIGKILL)
        if not isinstance(error := running.exception(), gs.errors.UnavailableError):
            raise RuntimeError(f"a killed worker gave {error!r}")
        if not wait_until(lambda: self._victim_pid() not in (None, pid)):
            raise RuntimeError(f"{VICTIM} did not come back")

    def _victim_pid(self) -> int | None:
        tasks = self.cluster.tasks()
        return next((t.pid for t in tasks if (t.name, t.state) == (VICTIM, "alive")), None)

    def run_round(self, steps: int, sessions: int, clients: int, workers: int) -> None:
        self.kill_workers(workers)
        self.kill_clients(clients)
        self.run_steps(steps)
        self.open_sessions(sessions)

    def settle(self) -> None:
        """Reopen the links that a killed worker had, and let closed sessions' memory go back."""
        self.run_round(500, 4, 0, 0)
        time.sleep(SETTLE_S)

    def measure(self) -> dict[str, Usage]:
        gc.collect()
        pids = {"master": self.cluster.master_pid, **{t.name: t.pid for t in self.cluster.tasks()}}
        usage = {"client": usage_of([psutil.Process()])}
        for name, pid in pids.items():
            process = psutil.Process(pid)
            usage[name] = usage_of([process, *process.children()])
        return usage


def count_processes() -> int:
    return len(psutil.Process().children(recursive=True))


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.soak", description=__doc__)
    parser.add_argument("--scale", type=float, default=1, help="the share of the full run to do")
    scale = parser.parse_args().scale
    if not 0 < scale < math.inf:
        parser.error("--scale must be above 0")
    totals = [math.ceil(n * scale) for n in (STEPS, SESSIONS, KILLED_CLIENTS, KILLED_WORKERS)]
    with gs.LocalCluster({"ps": 1, "worker": 2}) as cluster:
        soak = Soak(cluster)
        with contextlib.closing(soak.session):
            soak.run_round(500, 4, 1, 1)  # Starts the threads and links that are made on first use.
            soak.settle()
            before, processes = soak.measure(), count_processes()
            for n in range(ROUNDS):
                soak.run_round(*(t * (n + 1) // ROUNDS - t * n // ROUNDS for t in totals))
                if n + 1 == ROUNDS // 2:
                    soak.settle()
                    halfway = soak.measure()
            soak.settle()
            after = before

            def is_flat() -> bool:
                nonlocal after
                after = soak.measure()
                grown = any(after[name].exceeds(before[name]) for name in before)
                return not grown and count_processes() <= processes

            flat = wait_until(is_flat, 10)
            processes_after = count_processes()
    print("{:,} steps, {} sessions, {} killed clients, {} killed workers\n".format(*totals))
    print("Before, halfway and after:\n")
    print("| Process | Memory, MiB | Threads | Descriptors | Segments | Mailboxes | Unix sockets |")
    print("|---|---|---|---|---|---|---|")
    for name in before:
        series = zip(before[name], halfway[name], after[name], strict=True)
        cells = (" → ".join(map(str, values)) for values in series)
        print(f"| {name} | {' | '.join(cells)} |")
    print(f"\nProcesses: {processes} → {processes_after}. {'Flat' if flat else 'NOT FLAT'}.")
    sys.exit(not flat)


if __name__ == "__main__":
    main()
