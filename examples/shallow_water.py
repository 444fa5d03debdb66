"""Follow the waves from a drop in a square basin, by the shallow-water equations.

The solver is plain NumPy, and never mentions graphspan. Given Arrays, it runs on the workers, each
on its own strip of the basin. Run it with `python examples/shallow_water.py`; it saves
shallow_water.png.
"""

import argparse
import time

import numpy as np

import graphspan as gs

GRAVITY, DEPTH, SIDE = 9.81, 10.0, 1000.0  # In metres and seconds.
# The share of a cell that a wave crosses in a time step. The scheme is stable up to 0.7.
COURANT = 0.5


def initial_state(cells):
    """The height of the surface in each cell, and the velocities on the cells' faces."""
    y, x = (np.ogrid[:cells, :cells][axis] / cells for axis in range(2))
    height = np.exp(-((x - 0.3) ** 2 + (y - 0.4) ** 2) / 0.03**2)
    return height, np.zeros((cells, cells + 1)), np.zeros((cells + 1, cells))


def advance(height, u, v):
    """One time step, in place. No water crosses the walls, where the velocities stay zero."""
    dt_per_dx = COURANT / (GRAVITY * DEPTH) ** 0.5
    u[:, 1:-1] -= GRAVITY * dt_per_dx * (height[:, 1:] - height[:, :-1])
    v[1:-1] -= GRAVITY * dt_per_dx * (height[1:] - height[:-1])
    east = u * (DEPTH + np.pad((height[:, 1:] + height[:, :-1]) / 2, ((0, 0), (1, 1))))
    south = v * (DEPTH + np.pad((height[1:] + height[:-1]) / 2, ((1, 1), (0, 0))))
    height -= dt_per_dx * (east[:, 1:] - east[:, :-1] + south[1:] - south[:-1])


def simulate(height, u, v, steps, frames=3):
    """The surface at so many even intervals, by its time step."""
    surfaces = {}
    for step in range(1, steps + 1):
        advance(height, u, v)
        if step * frames % steps < frames:
            surfaces[step] = np.array(height)
    return surfaces


def save_picture(path, surfaces, workers):
    from matplotlib.figure import Figure

    figure = Figure(figsize=(12, 4), layout="constrained")
    panels = figure.subplots(1, len(surfaces), sharey=True, squeeze=False)[0]
    for panel, (step, surface) in zip(panels, surfaces.items(), strict=True):
        seconds = step * COURANT * SIDE / len(surface) / (GRAVITY * DEPTH) ** 0.5
        image = panel.imshow(surface, "RdBu_r", vmin=-0.1, vmax=0.1, extent=(0, SIDE, SIDE, 0))
        panel.set(title=f"After {seconds:.0f} s", xlabel="east (m)")
        for index in range(1, workers):
            panel.axhline(SIDE * index / workers, color="black", ls="--", lw=0.6)
    panels[0].set_ylabel("south (m); dashes part the workers' strips")
    figure.colorbar(image, ax=panels, label="height of the surface (m)")
    figure.savefig(path, dpi=100, bbox_inches="tight")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", type=int, default=768, help="cells along a side of the basin")
    parser.add_argument("--steps", type=int, default=1200)
    parser.add_argument("--workers", type=int, default=2)
    parser.add_argument("--picture", default="shallow_water.png")
    options = parser.parse_args()
    if options.steps < 1 or options.workers < 1 or options.size < 2:
        parser.error("it needs --size of 2 or more, and --workers and --steps from 1")

    cluster = gs.LocalCluster({"worker": options.workers})
    with cluster, gs.Session(cluster.target) as session:
        strips = gs.Mesh({"rows": options.workers}).split("rows")
        state = [session.put(field, strips) for field in initial_state(options.size)]
        start = time.perf_counter()
        surfaces = simulate(*state, options.steps)
        print(f"{options.steps} time steps on the workers: {time.perf_counter() - start:.2f} s")

    start = time.perf_counter()
    expected = simulate(*initial_state(options.size), options.steps)
    print(f"The same function on NumPy's arrays: {time.perf_counter() - start:.2f} s")
    difference = max(abs(surfaces[step] - expected[step]).max() for step in surfaces)
    print(f"The largest difference between the two: {difference:.1e} m")
    save_picture(options.picture, surfaces, options.workers)
    print(f"Saved {options.picture}")


if __name__ == "__main__":
    main()
