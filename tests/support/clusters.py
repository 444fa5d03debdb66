"""Looking into a running cluster."""

import time

import graphspan as gs
from graphspan.protocol import messages
from graphspan.protocol.client import ask_once

PS, WORKER0, WORKER1 = "/job:ps/task:0", "/job:worker/task:0", "/job:worker/task:1"

# The devices of the `cluster` fixture.
DEVICES = [f"{PS}/cpu:0", *(f"{task}/cpu:{n}" for task in (WORKER0, WORKER1) for n in (0, 1))]


def held(cluster, what):
    """How many sessions, plans, steps, constants or leases the master and the tasks hold."""
    processes = ask_once(cluster.target, messages.Status(with_counts=True), 30)
    return sum(process.counts.get(what, 0) for process in processes)


def wait_until(condition, timeout_s=60):
    """Poll for a state that another process reaches in its own time."""
    deadline = time.monotonic() + timeout_s
    while not condition():
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.01)


def partitions(session, fetches, feed_dict=None):
    """Run a step, and return the nodes of each device."""
    metadata = gs.RunMetadata()
    session.run(fetches, feed_dict, gs.RunOptions(output_partition_graphs=True), metadata)
    return {graph.node[0].device: graph.node for graph in metadata.partition_graphs}


def endless_loop(*devices):
    """Return a loop over these devices that never ends, and a variable that counts its passes."""
    with gs.device(devices[0]):
        passes = gs.Variable(0, dtype=gs.int64)

    def body(count):
        count = passes.assign_add(count * 0 + 1)
        for device in devices:
            with gs.device(device):
                count = count + 0
        return count

    with gs.device(devices[0]):
        return gs.while_loop(lambda count: count >= 0, body, [gs.constant(0, gs.int64)]), passes
