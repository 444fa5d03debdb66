"""Solve the heat equation on a plate that is split into one strip for each worker.

The program is written as for one machine, and only the plate's `sharding` names the workers. The
whole run is one step, in which neighbours swap their edge rows, worker to worker. Run it with
`python examples/heat.py`; it saves heat.png.
"""

import argparse
import time

import numpy as np

import graphspan as gs

# Diffusivity * time step / (grid spacing)². The scheme is stable up to 0.25.
RATE = 0.2


def initial_plate(height, width):
    """The plate at the start, in °C: a hot ring and bar, and a heated left edge."""
    y, x = np.ogrid[:height, :width]
    y, x = (y + 0.5) / height, (x + 0.5) / width
    ring = abs(np.hypot(x - 0.4, y - 0.5) - 0.2) < 0.04
    bar = (abs(x - 0.8) < 0.03) & (abs(y - 0.45) < 0.3)
    plate = np.where(ring | bar, 100.0, 20.0)
    plate[:, 0] = 60.0
    return plate


def advance(plate):
    """The plate one time step later. The first and last columns keep their temperature."""
    # No heat crosses the top and bottom: each edge row is its own neighbour.
    u = gs.pad(plate, [[1, 1], [1, 1]], "EDGE")
    around = u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:]
    rate = np.pad(np.full(plate.shape[1] - 2, RATE), 1)
    return around * rate + u[1:-1, 1:-1] * (1 - 4 * rate)


def build(height, width, workers, steps):
    """Return the plate, which is a variable, and the operation that takes `steps` time steps."""
    strips = gs.Mesh({"rows": workers}).split("rows")
    plate = gs.Variable(initial_plate(height, width), name="plate", sharding=strips)
    _, final = gs.while_loop(lambda i, _: i < steps, lambda i, u: (i + 1, advance(u)), (0, plate))
    return plate, plate.assign(final).op


def save_picture(path, plates, workers):
    """Draw each plate of a dict under its title."""
    from matplotlib.figure import Figure

    figure = Figure(figsize=(10, 4.6), layout="constrained")
    panels = figure.subplots(1, len(plates), sharey=True)
    for panel, (title, plate) in zip(panels, plates.items(), strict=True):
        image = panel.imshow(plate, cmap="inferno", vmin=20, vmax=100)
        panel.set(title=title, xlabel="column")
        for index in range(1, workers):
            panel.axhline(len(plate) * index // workers - 0.5, color="white", ls="--", lw=0.7)
    panels[0].set_ylabel("row (dashes part the workers' strips)")
    figure.colorbar(image, ax=panels, label="temperature (°C)")
    figure.savefig(path, dpi=120, bbox_inches="tight")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", type=int, default=384, help="cells along a side of the plate")
    parser.add_argument("--steps", type=int, default=1500)
    parser.add_argument("--workers", type=int, default=2)
    parser.add_argument("--picture", default="heat.png")
    parser.add_argument("--plate", help="also save the final temperatures, as a .npy file")
    options = parser.parse_args()
    if options.steps < 0 or not 1 <= options.workers <= options.size or options.size < 3:
        parser.error("it needs --size of 3 or more, --workers from 1 to that, and --steps from 0")

    plate, solve = build(options.size, options.size, options.workers, options.steps)
    cluster = gs.LocalCluster({"worker": options.workers})
    with cluster, gs.Session(cluster.target) as session:
        session.run(gs.global_variables_initializer())
        before = session.run(plate)
        start = time.perf_counter()
        session.run(solve)
        print(f"{options.steps} time steps took {time.perf_counter() - start:.2f} s")
        after = session.run(plate)
    if options.plate:
        np.save(options.plate, after)
    plates = {"At the start": before, f"After {options.steps} time steps": after}
    save_picture(options.picture, plates, options.workers)
    print(f"Saved {options.picture}")


if __name__ == "__main__":
    main()
