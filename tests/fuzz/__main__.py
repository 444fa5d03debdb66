"""Fuzz each parser with atheris. An input that fails is saved under `build/fuzz`."""

import argparse
import random
import subprocess
import sys
import tempfile
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["graphspan"]):
    from tests.fuzz.mutations import mutate
    from tests.fuzz.targets import TARGETS


def _mutate(data, max_size, seed):
    rng = random.Random(seed)
    return mutate(data, rng)[:max_size] if rng.random() < 0.3 else atheris.Mutate(data, max_size)


def _fuzz(name, seconds, corpus):
    failures = Path("build/fuzz")
    failures.mkdir(parents=True, exist_ok=True)
    for index, seed in enumerate(TARGETS[name].seeds()):
        Path(corpus, f"seed-{index}").write_bytes(seed)
    options = [f"-max_total_time={seconds}", "-timeout=20", "-verbosity=0", "-print_final_stats=1"]
    # Memory that is claimed but never touched costs nothing; the limit on resident memory stays.
    options += [f"-artifact_prefix={failures}/{name}-", "-malloc_limit_mb=1000000"]
    atheris.Setup([sys.argv[0], corpus, *options], TARGETS[name].check, custom_mutator=_mutate)
    atheris.Fuzz()


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.fuzz", description=__doc__)
    parser.add_argument("targets", nargs="*", help=f"any of {', '.join(TARGETS)}; by default all")
    parser.add_argument("--seconds", type=int, default=60, help="for each target")
    parser.add_argument("--corpus", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if unknown := set(arguments.targets) - set(TARGETS):
        parser.error(f"no such target: {', '.join(unknown)}")
    if arguments.corpus:
        _fuzz(*arguments.targets, arguments.seconds, arguments.corpus)
    failed = []
    for name in arguments.targets or TARGETS:
        print(f"Fuzzing {name} for {arguments.seconds} s", flush=True)
        # In a process of its own, because libFuzzer ends it.
        with tempfile.TemporaryDirectory() as corpus:
            options = name, f"--seconds={arguments.seconds}", f"--corpus={corpus}"
            command = [sys.executable, "-m", "tests.fuzz", *options]
            result = subprocess.run(command, stderr=subprocess.PIPE, text=True, errors="replace")
        lines = result.stderr.splitlines()
        print(*(lines[-25:] if result.returncode else lines[-5:]), sep="\n")
        failed += [name] * bool(result.returncode)
    sys.exit(f"failed: {', '.join(failed)}" if failed else 0)


if __name__ == "__main__":
    main()
