"""Arrays live on a GPU where there is one."""

import numpy as np
import pytest
from support.arrays import assert_same, normal

import graphspan as gs


def program(u):
    for _ in range(3):
        u[1:-1, 1:-1] = 0.25 * (u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2])
    u[[0, 0, 5]] += np.hypot(u[1], 2)
    return u[u > 0], u.T @ u, (u > 0).sum(0), u[[7, -1], 2]


@pytest.mark.parametrize("devices", [None, ["/gpu:0", "/cpu:0"]])
def test_a_program_gives_numpys_results_from_step_to_step(gpu, devices):
    options = gs.GraphOptions(timeline_step=1)
    config = gs.ConfigProto(device_count={"GPU": 1}, graph_options=options)
    plate = normal(9, 6)
    with gs.Session(config=config) as session:
        u = session.put(plate, devices and gs.Mesh({"rows": 2}, devices).split("rows"))
        for _ in range(2):
            assert_same([program(u), u], [program(plate), plate])
        spans = [span for timeline in session.timelines for span in timeline.spans]
    assert {"gs.ReadArray", "gs.KeepArray"} <= {span.op for span in spans if "GPU" in span.device}
