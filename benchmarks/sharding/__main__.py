"""Measure sharded programs. With no name, run all three benchmarks.

The exit status is 1 if a result is wrong or a step fails. A missed target does not change it.
"""

import argparse

from benchmarks.sharding import by_annotation, plan_mesh, too_big

BENCHMARKS = {
    "by-annotation": by_annotation.main,
    "too-big": too_big.main,
    "plan-mesh": plan_mesh.main,
}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.sharding", description=__doc__)
    parser.add_argument("name", nargs="?", choices=BENCHMARKS)
    name = parser.parse_args().name
    for own in [name] if name else BENCHMARKS:
        BENCHMARKS[own]()


if __name__ == "__main__":
    main()
