"""The reference workloads, on graphspan and on its peers: `python -m benchmarks --help`."""
