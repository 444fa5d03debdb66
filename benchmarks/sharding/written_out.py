"""Heat and k-means with every cut, halo and sum written out, as the examples of 80b4f77 had them.

They are the peers of `by-annotation`. That of training is `examples/train_digits.py`.
"""

import functools

import numpy as np

import graphspan as gs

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


def heat(height, width, workers, steps):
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


def nearest(points, centres):
    """The index of each point's centre. |point|² is the same for all centres, and is left out."""
    scores = gs.matmul(-2 * centres, points, transpose_b=True)  # A long row for each centre.
    return gs.argmin(scores + gs.reduce_sum(centres * centres, 1, keepdims=True), 0)


def kmeans(shards, start, iterations):
    """The centres after some of Lloyd's iterations. A centre without points stays where it is."""
    k = start.shape[0]

    def body(iteration, copies):
        totals, moved = [], []
        for points, centres in zip(shards, copies, strict=True):
            with gs.device(points.device):
                labels = nearest(points, centres)
                sums = gs.ensure_shape(gs.unsorted_segment_sum(points, labels, k), start.shape)
                counts = gs.bincount(labels, minlength=k, maxlength=k, dtype=points.dtype)
                totals.append(gs.concat([sums, counts[:, None]], 1))
        for points, centres, total in zip(shards, copies, gs.all_reduce(totals), strict=True):
            with gs.device(points.device):
                sums, counts = total[:, :-1], total[:, -1:]
                moved.append(gs.where_v2(counts > 0, sums / gs.maximum(counts, 1), centres))
        return iteration + 1, moved

    _, copies = gs.while_loop(lambda i, _: i < iterations, body, (0, [start] * len(shards)))
    return copies[0]
