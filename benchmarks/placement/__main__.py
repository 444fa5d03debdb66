"""Run the benchmarks of automatic placement. A missed target does not change the exit status."""

import argparse
import importlib

PARTS = {
    "exhaustive": "plans against exhaustive search, on small random graphs",
    "scale": "10,000 nodes on 64 described devices, and growth",
    "predict": "predicted against real step time",
    "split": "minilm-split",
    "large": "a 3 GB model on three workers of 1.3 GB (needs 3 GB of disk and 8 GB of memory)",
}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.placement", description=__doc__)
    listing = "; ".join(f"{name}: {text}" for name, text in PARTS.items())
    parser.add_argument("parts", nargs="*", metavar="part", help=f"{listing} (default: all)")
    parts = parser.parse_args().parts
    if unknown := [name for name in parts if name not in PARTS]:
        parser.error(f"no part named {', '.join(unknown)}; choose from {', '.join(PARTS)}")
    for name in parts or PARTS:
        importlib.import_module(f"benchmarks.placement.{name}").main()


if __name__ == "__main__":
    main()
