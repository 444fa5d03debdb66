"""Damaging a valid input, in its bytes or in its structure."""

import contextlib
import json

import msgpack

_ODD_VALUES = (
    *(None, True, -1, 0, 1, 2, 1 << 31, (1 << 63) - 1, 0.5, float("nan"), float("inf")),
    *("", "float32", "Merge", "_Send", [], [[]], [-1], [None], [1 << 62, 1 << 62], {}, {"a": 1}),
)


def mutate(data, rng):
    """`rng` is a `random.Random`."""
    if rng.random() < 0.6:
        for load, dump in ((json.loads, _json_bytes), (msgpack.unpackb, msgpack.packb)):
            with contextlib.suppress(ValueError, TypeError, RecursionError):
                return dump(_with_one_change(load(data), rng))
    damaged = bytearray(data)
    for _ in range(rng.randint(1, 3)):
        # Headers are at the start, and elements fill the rest.
        start = rng.randint(0, min(len(damaged), rng.choice((64, len(damaged)))))
        damaged[start : start + rng.choice((0, 1, 1, 1, 4))] = rng.randbytes(
            rng.choice((0, 1, 1, 4))
        )
    return bytes(damaged[: rng.randint(0, len(damaged))] if rng.random() < 0.1 else damaged)


def _json_bytes(value):
    return json.dumps(value).encode()


def _with_one_change(value, rng):
    places, pending = [], [value]
    while pending:
        if type(container := pending.pop()) in (list, dict):
            keys = list(container) if type(container) is dict else range(len(container))
            places += [(container, key) for key in keys]
            pending += [container[key] for key in keys]
    container, key = rng.choice(places or [([None], 0)])
    if rng.random() < 0.2:
        del container[key]
    else:
        container[key] = rng.choice(_ODD_VALUES)
    return value
