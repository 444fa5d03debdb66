"""Time an iteration of five loops on two processes of one core each, against mpi4py and JAX.

Two entrants are a single process, and have no target: JAX with two devices, and NumPy.
"""

import sys

from benchmarks.contest import Job, Target, main
from benchmarks.systems import GRAPHSPAN

PEERS = ["mpi4py", "mpi4py ucx", "jax gloo"]
SINGLE_PROCESSES = ["jax in one process", "numpy in one process"]
MUST = {"hop": 1.0, "sum-small": 1.0, "sum-16MiB": 1.0, "cg-128": 1.0, "cg-1024": 1.2}
JOBS = {
    name: Job(
        [GRAPHSPAN, *PEERS, *SINGLE_PROCESSES],
        [Target(PEERS, must), *[Target([single]) for single in SINGLE_PROCESSES]],
        unit="µs",
    )
    for name, must in MUST.items()
}

if __name__ == "__main__":
    sys.exit(main(__package__, __doc__, JOBS))
