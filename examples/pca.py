"""Find the principal components of a table that is larger than any worker's memory limit.

Each worker reads its own rows of the file, and only the means and the covariance travel. Run it
with `python examples/pca.py`; it makes up a table of three clusters, and saves pca.png.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np

import graphspan as gs

COLUMNS, COMPONENTS, CLUSTERS = 128, 10, 3


def pca(table):
    """Plain NumPy. Return each component's share of the variance, and the rows' coordinates."""
    table -= table.mean(0)  # In place, so that there is only one table.
    variances, directions = np.linalg.eigh(table.T @ table)
    shares = variances[::-1][:COMPONENTS] / variances.sum()
    return shares, table @ directions[:, ::-1][:, :COMPONENTS]


def write_table(path, megabytes):
    """Noisy points around a few centres, written a block at a time."""
    rng, rows = np.random.default_rng(0), megabytes * 10**6 // (8 * COLUMNS)
    centres = rng.normal(size=(CLUSTERS, COLUMNS))
    table = np.lib.format.open_memmap(path, "w+", np.float64, (rows, COLUMNS))
    for block in np.array_split(table, 32):
        block[...] = rng.normal(centres[rng.integers(CLUSTERS, size=len(block))], 2)
    table.flush()


def save_picture(path, shares, counts, edges):
    from matplotlib.figure import Figure

    figure = Figure(figsize=(10, 4), layout="constrained")
    bars, cloud = figure.subplots(1, 2)
    bars.bar(np.arange(1, len(shares) + 1), 100 * shares)
    bars.set(title="Variance explained", xlabel="component", ylabel="share (%)")
    image = cloud.pcolormesh(*edges, counts.T, cmap="Blues")
    cloud.set(title="All the rows", xlabel="first component", ylabel="second component")
    figure.colorbar(image, ax=cloud, label="rows")
    figure.savefig(path, dpi=100, bbox_inches="tight")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--megabytes", type=int, default=400, help="the size of the table")
    parser.add_argument("--workers", type=int, default=3)
    parser.add_argument("--picture", default="pca.png")
    options = parser.parse_args()
    if options.megabytes < 10 or options.workers < 2:
        parser.error("it needs --megabytes of 10 or more, and --workers of 2 or more")

    limit = int(1.5 * options.megabytes * 10**6 / options.workers)
    cluster = gs.LocalCluster({"worker": gs.JobSpec(tasks=options.workers, memory_limit=limit)})
    with tempfile.TemporaryDirectory() as folder, cluster, gs.Session(cluster.target) as session:
        write_table(path := Path(folder, "table.npy"), options.megabytes)
        table = session.load(path)
        print(f"The table has {table.nbytes / 1e6:.0f} MB; a worker may hold {limit / 1e6:.0f} MB")
        shares, points = pca(table)
        counts, *edges = map(np.asarray, np.histogram2d(points[:, 0], points[:, 1], 80))
        shares = np.asarray(shares)
    print(f"The first two components explain {100 * shares[:2].sum():.1f}% of the variance")
    save_picture(options.picture, shares, counts, edges)
    print(f"Saved {options.picture}")


if __name__ == "__main__":
    main()
