"""Solve the heat equation on a plate that is cut into one strip for each worker.

The whole run is one step: a `while_loop` in which neighbours swap their edge rows, worker to
worker. Run it with `python examples/heat.py`; it saves heat.png.
"""

import argparse
import functools
import time

import numpy as np

import graphspan as gs

# Diffusivity * time step / (grid spacing)². The scheme is stable up to 0.25.
RATE = 0.2


def initial_rows(start, stop, height, width):
    """Some rows of the plate at the start, in °C: a hot ring and bar, and a heated left edge."""
    y, x = np.ogrid[start:stop, :width]
    y, x = (y + 0.5) / height, (x + 0.5) / width
    ring = abs(np.hypot(x - 0.4, y - 0.5) - 0.2) < 0.04
    bar = (abs(x - 0.8) < 0.03) & (abs(y - 0.45) < 0.3)
    rows = np.where(ring | bar, 100.0, 20.0)
    rows[:, 0] = 60.0
    return rows


def advance(above, strip, below):
    """The strip one time step later, given the rows just outside it.

    The first and last columns keep their temperature.
    """
    height, width = strip.shape.as_list()
    cells = gs.reshape(gs.concat([above, strip, below], 0), [-1])
    # In the flattened grid each cell's neighbour is a fixed distance away, so these are views.
    north, west, centre, east, south = [
        gs.reshape(cells[start : start + height * width], [height, width])
        for start in (0, width - 1, width, width + 1, 2 * width)
    ]
    rate = np.pad(np.full(width - 2, RATE), 1)
    return (north + south + west + east) * rate + centre * (1 - 4 * rate)


def build(height, width, workers, steps):
    """Return the strips, which are variables, and the operation that takes `steps` time steps."""
    devices = [f"/job:worker/task:{index}" for index in range(workers)]
    strips = []
    for index, device in enumerate(devices):
        start, stop = height * index // workers, height * (index + 1) // workers
        with gs.device(device):
            make = functools.partial(initial_rows, start, stop, height, width)
            rows = gs.ensure_shape(gs.py_func(make, [], gs.float64), [stop - start, width])
            strips.append(gs.Variable(rows, name=f"strip_{index}"))

    def body(step, current):
        tops, bottoms, following = [], [], []
        for device, strip in zip(devices, current, strict=True):
            with gs.device(device):  # Sliced where the strip is, so that only a row travels.
                tops.append(strip[:1])
                bottoms.append(strip[-1:])
        # No heat crosses the plate's top and bottom: each edge row is its own neighbour.
        halos = zip([tops[0], *bottoms[:-1]], [*tops[1:], bottoms[-1]], strict=True)
        for device, strip, (above, below) in zip(devices, current, halos, strict=True):
            with gs.device(device):
                following.append(advance(above, strip, below))
        return step + 1, following

    _, final = gs.while_loop(lambda step, _: step < steps, body, (0, strips))
    return strips, gs.group(*map(gs.assign, strips, final))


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

    strips, solve = build(options.size, options.size, options.workers, options.steps)
    cluster = gs.LocalCluster({"worker": options.workers})
    with cluster, gs.Session(cluster.target) as session:
        session.run(gs.global_variables_initializer())
        before = np.concatenate(session.run(strips))
        start = time.perf_counter()
        session.run(solve)
        print(f"{options.steps} time steps took {time.perf_counter() - start:.2f} s")
        after = np.concatenate(session.run(strips))
    if options.plate:
        np.save(options.plate, after)
    plates = {"At the start": before, f"After {options.steps} time steps": after}
    save_picture(options.picture, plates, options.workers)
    print(f"Saved {options.picture}")


if __name__ == "__main__":
    main()
