"""Devices, streams and events. Work is done at once, but counts as running until it is awaited.

Each stream has a vector clock: how much of every stream's work is known to precede its next.
"""

import collections
import itertools
import os
import threading
import time

lock = threading.RLock()
# What has happened, for tests to read: launches, stalls, uploads, bytes and so on.
counts = collections.Counter()
# Every race, in case the thread that it was raised on tells nobody.
races = []

_STATUSES = {
    2: "cudaErrorMemoryAllocation: out of memory",
    100: "cudaErrorNoDevice: no CUDA-capable device is detected",
    101: "cudaErrorInvalidDevice: invalid device ordinal",
    400: "cudaErrorInvalidResourceHandle: invalid resource handle",
    600: "cudaErrorNotReady: device not ready",
    712: "cudaErrorHostMemoryAlreadyRegistered: part of the range is already mapped",
    719: "cudaErrorLaunchFailure: unspecified launch failure",
}

_ids = itertools.count(1)
# The work that the host has waited for.
_finished = {}
# (stream, tick, what to do once the host has waited for that)
_pending = []


class CUDARuntimeError(RuntimeError):
    def __init__(self, status):
        self.status = status
        super().__init__(_STATUSES[status])


def race(message):
    races.append(message)
    raise AssertionError(message)


def device_count():
    visible = os.environ.get("CUDA_VISIBLE_DEVICES", "0,1")
    if not visible:
        raise CUDARuntimeError(100)
    return len(visible.split(","))


class _Current(threading.local):
    def __init__(self):
        self.devices = [0]
        self.context = 0
        self.streams = collections.defaultdict(list)
        self.allocator = None


current = _Current()


def set_device(device):
    """As since CUDA 12, this makes a context on the card."""
    if device >= device_count():
        raise CUDARuntimeError(101)
    current.devices[-1], current.context = device, device + 1
    counts[f"uses_of_card_{device}"] += 1


def set_context(context):
    current.context = context


def destroy(device):
    """Like any call of the runtime, this makes a context if the thread has none."""
    if not current.context and device != current.devices[-1]:
        counts["stray_contexts"] += 1
        set_device(current.devices[-1])


class Device:
    def __init__(self, device=None):
        self.id = current.devices[-1] if device is None else device

    def __enter__(self):
        current.devices.append(current.devices[-1])
        set_device(self.id)
        return self

    def __exit__(self, *exception):
        current.devices.pop()
        set_device(current.devices[-1])


def _merge(into, clock):
    for stream, tick in clock.items():
        into[stream] = max(into.get(stream, 0), tick)


def _is_finished(clock):
    return all(_finished.get(stream, 0) >= tick for stream, tick in clock.items())


def _wait(clock):
    with lock:
        _merge(_finished, clock)
        due = [entry for entry in _pending if _is_finished({entry[0]: entry[1]})]
        _pending[:] = [entry for entry in _pending if not _is_finished({entry[0]: entry[1]})]
        for *_, then in due:
            then()


class Stream:
    def __init__(self, null=False, non_blocking=False):
        self.ptr = next(_ids)
        self.device_id = current.devices[-1]
        self._clock = {self.ptr: 0}
        self._computes = False

    def __del__(self):
        destroy(self.device_id)

    def _check_device(self):
        if self.device_id != current.devices[-1]:
            raise RuntimeError("the stream belongs to another device than the current one")

    def __enter__(self):
        self._check_device()
        current.streams[self.device_id].append(self)
        return self

    def __exit__(self, *exception):
        current.streams[self.device_id].pop()

    def record(self, event=None):
        event = event or Event()
        if event._device_id != self.device_id:
            raise CUDARuntimeError(400)
        with lock:
            event._clock, event._time = dict(self._clock), time.perf_counter()
        return event

    def wait_event(self, event):
        with lock:
            _merge(self._clock, event._clock)

    def synchronize(self):
        """On a stream that runs kernels this is a stall: none is launched meanwhile."""
        counts["stalls"] += self._computes
        _wait(self._clock)

    def _run(self, reads, writes, kind="launches", then=None):
        """Queue work on these blocks of memory, and fail unless it is ordered after all others."""
        with lock:
            counts[kind] += 1
            self._computes |= kind == "launches"
            self._clock[self.ptr] += 1
            tick = self._clock[self.ptr]
            earlier = [block.written for block in (*reads, *writes)]
            for access in earlier + [block.read for block in writes]:
                for stream, at in access.items():
                    if at > max(self._clock.get(stream, 0), _finished.get(stream, 0)):
                        race(f"{kind} on stream {self.ptr} races with work on stream {stream}")
            for block in reads:
                block.read[self.ptr] = tick
            for block in writes:
                block.written, block.read = {self.ptr: tick}, {}
            if then is not None:
                _pending.append((self.ptr, tick, then))


_null_streams = {}


def current_stream():
    device = current.devices[-1]
    if own := current.streams[device]:
        return own[-1]
    return _null_streams.get(device) or _null_streams.setdefault(device, Stream(null=True))


class Event:
    def __init__(self, block=False, disable_timing=False):
        self._device_id = current.devices[-1]
        self._timed = not disable_timing
        self._clock = {}
        self._time = None

    def __del__(self):
        destroy(self._device_id)

    @property
    def done(self):
        with lock:
            return _is_finished(self._clock)

    def synchronize(self):
        _wait(self._clock)


def get_elapsed_time(start_event, end_event):
    """In milliseconds."""
    for event in (start_event, end_event):
        if not event._timed or event._time is None or event._device_id != end_event._device_id:
            raise CUDARuntimeError(400)
        if not event.done:
            raise CUDARuntimeError(600)
    counts["timings"] += 1
    return (end_event._time - start_event._time) * 1000
