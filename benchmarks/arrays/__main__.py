"""Time the README's stencil in a plain Python loop, and a PCA of a 1 GB file, against the peers."""

import sys

from benchmarks.contest import Job, Target, main
from benchmarks.systems import GRAPHSPAN

DASK_LOOPS = ["dask", "dask overlap"]
DASK_PCAS = ["dask 2", "dask 8", "dask 32", "dask 128"]
JITTED = [f"{GRAPHSPAN} jit", f"{GRAPHSPAN} jit while_loop"]
JOBS = {
    "plain-loop": Job(
        [GRAPHSPAN, "numpy", *DASK_LOOPS, *JITTED],
        [Target(["numpy"], must=2.0), Target(DASK_LOOPS, must=5.0), Target(JITTED)],
    ),
    "pca": Job(
        [GRAPHSPAN, "numpy", *DASK_PCAS],
        [Target(DASK_PCAS, must=1.5), Target(["numpy"])],
        timed="a run",
    ),
}

if __name__ == "__main__":
    sys.exit(main(__package__, __doc__, JOBS))
