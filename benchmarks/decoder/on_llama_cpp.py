"""llama.cpp's own programs: on two threads, and over two RPC servers of one thread each."""

import contextlib
import functools
import json
import re
import socket
import subprocess
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import psutil

from benchmarks.decoder import jobs

RPC_SERVER = "ggml-rpc-server"
PROGRAMS = ["llama-bench", "llama-quantize", "llama-perplexity", RPC_SERVER]
_LIMIT_S = 300
_LOOPBACK = "127.0.0.1"
_ATTENTION = {"flash attention": ["-fa", "on"], "plain attention": ["-fa", "off"]}
_DECODE = ["-p", 0, "-d", jobs.DECODE_PROMPT, "-n", jobs.DECODED]


def _run(*command: object) -> subprocess.CompletedProcess[str]:
    words = list(map(str, command))
    done = subprocess.run(words, capture_output=True, text=True, errors="replace", timeout=_LIMIT_S)
    if done.returncode:
        raise RuntimeError(f"{' '.join(words)} failed:\n{done.stderr[-2000:]}")
    return done


def _bench(programs: Path, file: Path, *flags: object) -> float:
    """llama-bench warms up first, and times neither that nor the prompt before a decode."""
    done = _run(programs / "llama-bench", "-m", file, "-r", 1, "-o", "json", *flags)
    [result] = json.loads(done.stdout)
    return float(result["avg_ts"])


def _variants(programs: Path, file: Path, *flags: object) -> jobs.Variants:
    return {
        name: functools.partial(_bench, programs, file, *flags, *own)
        for name, own in _ATTENTION.items()
    }


def decode(programs: Path, file: Path) -> jobs.Variants:
    return _variants(programs, file, "-t", jobs.CORES, *_DECODE)


def prefill(programs: Path, file: Path) -> jobs.Variants:
    return _variants(programs, file, "-t", jobs.CORES, "-p", jobs.PREFILLED, "-n", 0)


def decode_split(programs: Path, file: Path, servers: str) -> jobs.Variants:
    flags = ["--rpc", servers, "-ngl", 999, "-t", 1, *_DECODE]
    return {
        f"by {split}, {name}": run
        for split in ("layer", "tensor")
        for name, run in _variants(programs, file, *flags, "-sm", split).items()
        # llama.cpp splits by tensor only with flash attention.
        if (split, name) != ("tensor", "plain attention")
    }


@contextlib.contextmanager
def rpc_servers(programs: Path) -> Iterator[str]:
    """Yield their addresses. They have no authentication, so they listen on loopback only."""
    with contextlib.ExitStack() as stack:
        addresses = []
        for _ in range(jobs.CORES):
            with socket.create_server((_LOOPBACK, 0)) as probe:
                port = probe.getsockname()[1]
            command = [programs / RPC_SERVER, "-H", _LOOPBACK, "-p", str(port), "-t", "1"]
            quiet = subprocess.DEVNULL
            server = stack.enter_context(subprocess.Popen(command, stdout=quiet, stderr=quiet))
            stack.callback(server.kill)
            deadline = time.monotonic() + 30
            while not psutil.Process(server.pid).net_connections():
                if server.poll() is not None or time.monotonic() > deadline:
                    raise RuntimeError(f"{RPC_SERVER} did not listen on port {port}")
                time.sleep(0.05)
            addresses.append(f"{_LOOPBACK}:{port}")
        yield ",".join(addresses)


def perplexity(programs: Path, file: Path, text: str, windows: np.ndarray) -> float:
    """Raises if llama.cpp's tokenizer makes other `windows` of the text."""
    with tempfile.TemporaryDirectory() as scratch:
        source, record = Path(scratch, "text"), Path(scratch, "logits")
        source.write_bytes(text.encode())
        done = _run(
            *(programs / "llama-perplexity", "-m", file, "-f", source, "--no-escape"),
            *("-t", jobs.CORES, "-c", jobs.WINDOW, "-b", jobs.WINDOW, "--chunks", len(windows)),
            *("--save-all-logits", record),
        )
        # The tokens follow a mark of 8 bytes and three counts.
        if not np.array_equal(np.fromfile(record, np.int32, windows.size, offset=20), windows.flat):
            raise RuntimeError("llama.cpp cuts this text into other tokens; use another text")
    [value] = re.findall(r"Final estimate: PPL = ([\d.]+)", done.stdout + done.stderr)
    return float(value)
