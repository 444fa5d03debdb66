"""Time an iteration of the k-means and heat examples, and of the same on Dask and Ray actors."""

import sys

from benchmarks.contest import Job, Target, main
from benchmarks.iterative.jobs import HALVES
from benchmarks.systems import GRAPHSPAN

PEERS = ["ray direct", "ray chained", "dask"]
JOBS = dict.fromkeys(HALVES, Job(["arithmetic", GRAPHSPAN, *PEERS], [Target(PEERS, must=2.0)]))

if __name__ == "__main__":
    sys.exit(main(__package__, __doc__, JOBS))
