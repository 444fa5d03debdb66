"""Polling stops when it does not pay, and comes back when it does. The clock is simulated."""

import types

from graphspan.wire.loop import spin


def test_polling_follows_the_length_of_the_waits(monkeypatch):
    clock = types.SimpleNamespace(now=0.0, arrival=0.0)
    monkeypatch.setattr(spin, "time", types.SimpleNamespace(perf_counter=lambda: clock.now))

    def poll():
        clock.now += 1e-4
        return clock.now >= clock.arrival

    spinner = spin.Spinner(poll)

    def share_polled(waits_s):
        polled = 0
        for wait_s in waits_s:
            began, clock.arrival = clock.now, clock.now + wait_s
            spinner.spin()
            polled += clock.now > began
        return polled / len(waits_s)

    assert share_polled([0.01] * 5000) < 0.01
    # Steps of many short waits, with a long one between them.
    steps = ([1e-4] * 15 + [0.01]) * 200
    share_polled(steps)
    assert share_polled(steps) > 0.7
