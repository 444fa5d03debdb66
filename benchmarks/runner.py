"""Run one trial in a process of its own, under a time limit, and leave none of its processes."""

import contextlib
import ctypes
import os
import signal
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass, replace
from pathlib import Path

import psutil

from benchmarks import isolation
from benchmarks.comparisons import COMPARISONS
from benchmarks.results import Failure, Outcome
from benchmarks.systems import GRAPHSPAN, SYSTEMS
from benchmarks.trial import read_outcome

ROOT = Path(__file__).resolve().parent.parent
OUTPUT_LINES = 25

# By default glibc gives large blocks back to the kernel, and a peer then spends most of a large
# transfer on page faults. These settings keep them, as the usual advice to preload tcmalloc does.
KEEP_FREED_MEMORY = ":".join(
    f"glibc.malloc.{setting}"
    for setting in ("mmap_max=0", "arena_max=1", f"trim_threshold={2**32}")
)

_PR_SET_CHILD_SUBREAPER = 36


@dataclass(frozen=True)
class Settings:
    seconds: float
    """How long to time steps for."""
    allowance_s: float
    """How much longer a trial may take, to start, check and warm up."""
    isolate: bool


def exit_on_signals() -> None:
    """Trials are in sessions of their own, so only an orderly exit of this process ends them."""
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, lambda received, _: sys.exit(128 + received))


def run_trial(benchmark: str, entrant: str, settings: Settings) -> Outcome:
    """Block until the trial is over. Ends every descendant of the calling process.

    `entrant` is a system, or for a comparison one of its variants.
    """
    system = GRAPHSPAN if benchmark in COMPARISONS else entrant
    return run_module("benchmarks.trial", benchmark, entrant, system, settings)


def run_module(
    module: str, benchmark: str, entrant: str, system: str, settings: Settings
) -> Outcome:
    """`run_trial` for any module with the arguments of `benchmarks.trial`."""
    _adopt_orphans()
    # A short prefix: Ray makes Unix sockets in here, and their paths stop at 107 bytes.
    with tempfile.TemporaryDirectory(prefix="gsb") as name:
        scratch = Path(name)
        outcome_path, log_path = scratch / "outcome.json", scratch / "output.log"
        arguments = [benchmark, entrant, str(settings.seconds), str(outcome_path)]
        command = [sys.executable, "-m", module, *arguments]
        try:
            with log_path.open("wb") as log:
                process = subprocess.Popen(
                    isolation.isolated(command) if settings.isolate else command,
                    cwd=ROOT,
                    env=_environment(system, scratch),
                    stdin=subprocess.DEVNULL,
                    stdout=log,
                    stderr=log,
                    start_new_session=True,
                )
            outcome = _wait(process, outcome_path, settings.seconds + settings.allowance_s)
            if outcome_path.exists():
                with contextlib.suppress(subprocess.TimeoutExpired):
                    process.wait(SYSTEMS[system].teardown_s)
        finally:
            _end_descendants()
        if isinstance(outcome, Failure):
            lines = log_path.read_text(errors="replace").splitlines()
            return replace(outcome, output="\n".join(lines[-OUTPUT_LINES:]))
        return outcome


def _environment(system: str, scratch: Path) -> dict[str, str]:
    if SYSTEMS[system].starts_ray:
        from graphspan.cluster.launch.quiet import quiet_environment

        environment = quiet_environment(scratch / "home")
    else:
        environment = dict(os.environ)
    if SYSTEMS[system].tunes_malloc:
        environment["GLIBC_TUNABLES"] = KEEP_FREED_MEMORY
    # Actors and workers import this package, and graphspan need not be installed.
    paths = [str(ROOT), *filter(None, [environment.get("PYTHONPATH")])]
    return environment | {"PYTHONPATH": os.pathsep.join(paths)}


def _wait(process: subprocess.Popen[bytes], outcome_path: Path, limit_s: float) -> Outcome:
    deadline = time.monotonic() + limit_s
    while process.poll() is None and not outcome_path.exists():
        if time.monotonic() > deadline:
            return Failure(f"no result within {limit_s:g} s")
        time.sleep(0.2)
    if not outcome_path.exists():
        return Failure(f"exited with status {process.returncode} before it had a result")
    return read_outcome(outcome_path)


def _adopt_orphans() -> None:
    """Keep a process in this one's tree when its parent dies, so that it can still be found."""
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)


def _end_descendants() -> None:
    # A supervisor may start a replacement between the listing and the kill.
    while descendants := psutil.Process().children(recursive=True):
        for descendant in descendants:
            with contextlib.suppress(psutil.NoSuchProcess):
                descendant.kill()
        psutil.wait_procs(descendants, timeout=1)
