"""Recordings with known times, built without running anything."""

import collections

from graphspan.timeline import Timeline
from graphspan.tracing.records import CLIENT, MASTER, Output, Recording, Span, Transfer
from graphspan.tracing.step_stats import StepStats

PS = "/job:ps/replica:0/task:0/device:CPU:0"


def worker(task, cpu=0):
    return f"/job:worker/replica:0/task:{task}/device:CPU:{cpu}"


class Script:
    """Writes a recording. Each device has a clock, which its spans move on."""

    def __init__(self, *devices, plan_us=0, feed_bytes=0, feed_us=10):
        self.recording = Recording(step=7, epoch_us=1_700_000_000_000_000)
        self._devices = devices
        self._now = collections.defaultdict(float)
        request = self.span(CLIENT, "plan", "plan the step", plan_us)
        self._message(request, MASTER, "master", "feeds", feed_bytes, feed_us)
        start = len(self.recording.spans) - 1
        for device in devices:
            self._message(start, device, "feed", "start", 0, 10)

    def span(self, device, kind, name, took_us, op="", outputs=()):
        """Add a span after the device's last one, and return its index."""
        start_us = self._now[device]
        self._now[device] = end_us = start_us + took_us
        task = device.partition("/device:")[0].replace("/replica:0", "")
        self.recording.spans.append(Span(kind, name, op, task, device, start_us, end_us, outputs))
        return len(self.recording.spans) - 1

    def kernel(self, device, name, took_us, op="MatMul", origin="model.py:1", live_bytes=0):
        self.recording.origins[name] = origin
        self.recording.memory.setdefault(device, []).append((self._now[device], live_bytes))
        self.span(device, "kernel", name, took_us, op, (Output("float32", (8, 4), 128),))

    def send(self, name, source, target, nbytes, took_us, dtype="float32", send_us=2):
        """Start a transfer, and return the function that receives it."""
        sender = self.span(source, "send", f"{name}/send", send_us, "_Send")
        start_us = self.recording.spans[sender].start_us
        end_us = start_us + took_us

        def receive(recv_us=1):
            early_us = end_us - self._now[target]
            taker = self.span(target, "wait", f"{name}/recv", max(early_us, 0) + recv_us, "_Recv")
            rest = start_us, end_us, max(-early_us, 0), sender, taker
            self.recording.transfers.append(
                Transfer(name, source, target, nbytes, dtype, "tcp", *rest)
            )

        return receive

    def finish(self):
        """Let every device report to the master, and the master reply. Returns the timeline."""
        spans = self.recording.spans
        last = {span.device: index for index, span in enumerate(spans)}
        self._now[MASTER] = max(self._now[device] for device in self._devices) + 10
        reply = self.span(MASTER, "master", "reply", 5)
        for device in self._devices:
            self._link(last[device], reply, "done", 0, 10)
        self._message(reply, CLIENT, "fetch", "fetches", 0, 10)
        self.recording.duration_us = self._now[CLIENT]
        return Timeline(StepStats(lambda: self.recording))

    def _message(self, sender, target, kind, name, nbytes, took_us):
        self._now[target] = self.recording.spans[sender].end_us + took_us
        self._link(sender, self.span(target, kind, name, 0), name, nbytes, took_us)

    def _link(self, sender, receiver, name, nbytes, took_us):
        sent, taken = self.recording.spans[sender], self.recording.spans[receiver]
        end_us = sent.end_us + took_us
        times = sent.end_us, end_us, taken.start_us - end_us
        self.recording.transfers.append(
            Transfer(name, sent.device, taken.device, nbytes, "", "", *times, sender, receiver)
        )


def relay(*, slow_us=8000, wire_us=500, nbytes=4_000_000, name="slow", origin="model.py:2", **more):
    """From ps to worker 0, where `name` runs, and back. Worker 1 is busy, but holds nothing up.

    With the defaults, the step takes 9,247 us.
    """
    script = Script(PS, worker(0), worker(1), **more)
    script.kernel(PS, "first", 100, live_bytes=1000)
    script.send(f"{name}:in", PS, worker(0), nbytes, wire_us)()
    script.kernel(worker(0), name, slow_us, origin=origin, live_bytes=12_000_000)
    script.kernel(worker(0), "drop", 0, live_bytes=64)
    script.send("result", worker(0), PS, nbytes // 2, wire_us, "bfloat16")()
    script.kernel(PS, "last", 100)
    script.kernel(worker(1), "aside", 150)
    script.recording.persistent_bytes[PS] = 3_000_000
    return script.finish()


def crowd(tasks=16, nodes=10_000):
    """Rounds of small kernels on every task, with every task sending to every other."""
    devices = [worker(task) for task in range(tasks)]
    script = Script(*devices)
    rounds = 25
    for turn in range(rounds):
        receives = []
        for task, device in enumerate(devices):
            for n in range(nodes // (rounds * tasks)):
                name = f"tower_{task}/layer_{turn}/unit_{n}/MatMul"
                script.kernel(device, name, 3 + (7 * n + 5 * task) % 23, live_bytes=1000 * n * turn)
            target = devices[(task + 1 + turn % (tasks - 1)) % tasks]
            receives.append(script.send(f"{name}:0", device, target, 4096 * (task + turn), 90))
        for receive in receives:
            receive()
    return script.finish()
