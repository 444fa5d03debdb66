"""What it costs to import graphspan and to start a `LocalCluster`, against NumPy and a bare Ray.

Run it as `python -m benchmarks.startup`. Each figure is from a new process, and is the best of
several that take turns. A start counts from before the import, until each of Ray's actors has
answered a call, or each task has run its part of a first step. It exits with 1 if a target is
missed.
"""

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path

from graphspan.cluster.launch.quiet import quiet_environment

TASKS = 3
IMPORT_LIMIT, START_LIMIT = 2.0, 1.3

IMPORTS = {
    "import numpy": "import numpy",
    "import graphspan": "import graphspan",
    "and build a graph": "import graphspan as gs; gs.constant(1) + 1; gs.Session",
    "and run it": "import graphspan as gs; gs.Session().run(gs.constant(1) + 1)",
}
STARTS = {
    # One actor more than there are tasks, for the master.
    "bare Ray": f"""
import ray
ray.init(address="local", num_cpus={TASKS + 1}, include_dashboard=False, logging_level="ERROR",
         object_store_memory=80 << 20, _temp_dir=os.environ["HOME"])
@ray.remote(num_cpus=1)
class Bare:
    def ready(self): pass
actors = [Bare.remote() for _ in range({TASKS + 1})]
ray.get([actor.ready.remote() for actor in actors])
""",
    "LocalCluster": f"""
import graphspan as gs
cluster = gs.LocalCluster({{"worker": {TASKS}}})
draws = []
for task in cluster.tasks():
    with gs.device(task.name):
        draws.append(gs.random_uniform([]))
gs.Session(cluster.target).run(draws)
""",
}


def seconds(code: str) -> float:
    timed = (
        f"import os, time\nstart = time.perf_counter()\n{code}\nprint(time.perf_counter() - start)"
    )
    with tempfile.TemporaryDirectory() as home:
        environment = quiet_environment(Path(home))
        environment.pop("PYTHONDONTWRITEBYTECODE", None)  # An installed package has its bytecode.
        output = subprocess.check_output([sys.executable, "-c", timed], env=environment, text=True)
    return float(output.split()[-1])


def compare(programs: dict[str, str], rounds: int, limit: float) -> bool:
    """Print each time, and return whether the second is within `limit` times the first."""
    times = [[seconds(code) for code in programs.values()] for _ in range(rounds)]
    best = [min(column) for column in zip(*times, strict=True)]
    for name, taken in zip(programs, best, strict=True):
        print(f"{name:<20}{taken:7.3f} s{taken / best[0]:7.2f}x")
    met = best[1] <= limit * best[0]
    print(f"{list(programs)[1]}: at most {limit}x, {'met' if met else 'MISSED'}")
    return met


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3, choices=range(1, 100), metavar="N")
    rounds = parser.parse_args().rounds
    return int(
        not all([compare(IMPORTS, rounds, IMPORT_LIMIT), compare(STARTS, rounds, START_LIMIT)])
    )


if __name__ == "__main__":
    sys.exit(main())
