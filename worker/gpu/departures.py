"""What leaves a GPU's partition: Sends, Fetches, and the news that the step has ended.

Each waits for its kernels on the GPU's outbound thread, in order, while the partition goes on.
"""

import functools
from collections.abc import Callable
from typing import TYPE_CHECKING

from graphspan.graph.device_spec import DeviceSpec
from graphspan.graph.node import Node
from graphspan.graph.op import Array
from graphspan.protocol.partition import Fetch, Send
from graphspan.wire.memory.pool import BufferPool
from graphspan.worker.codegen.kernels import explain
from graphspan.worker.codegen.transfers import Exits, Outlet, Staging, by_precision
from graphspan.worker.gpu import bfloat16
from graphspan.worker.gpu.device import Gpu, Offer

if TYPE_CHECKING:
    from graphspan.worker.runtime.run import TaskStep

# The iteration of each enclosing loop.
_Counters = tuple[int, ...]


class Departure:
    """The Send and Fetch nodes of one tensor, which is copied to the host once for each form."""

    def __init__(self, exits: Exits, gpu: Gpu, pool: BufferPool) -> None:
        self._gpu = gpu
        self._pool = pool
        self._to_gpus = [exit for exit in exits if _is_to_own_gpu(*exit)]
        others = [exit for exit in exits if not _is_to_own_gpu(*exit)]
        self._narrowed, self._exact = by_precision(others)

    def __call__(self, step: "TaskStep", counters: _Counters, value: Array) -> None:
        gpu = self._gpu
        if type(value) is not gpu.array_type:
            self._from_host(step, counters, value)
            return
        if self._narrowed:
            bits = gpu.offer(bfloat16.narrow(gpu.xp, value))
            self._download_soon(self._narrowed, step, counters, bits)
        if self._to_gpus or self._exact:
            offer = gpu.offer(value)
            _deliver(self._to_gpus, step, counters, offer)
            if self._exact:
                self._download_soon(self._exact, step, counters, offer)

    def _from_host(self, step: "TaskStep", counters: _Counters, value: Array) -> None:
        if self._narrowed:
            bits = Staging(self._narrowed, self._pool).narrow(value)
            _deliver(self._narrowed, step, counters, bits)
        _deliver(self._to_gpus, step, counters, value)
        if any(outlet.remote for _, outlet in self._exact):
            staging = Staging(self._exact, self._pool)
            value = staging.copy(value) if staging.must_copy(value) else value
        _deliver(self._exact, step, counters, value)

    def _download_soon(
        self, exits: Exits, step: "TaskStep", counters: _Counters, offer: Offer
    ) -> None:
        def action() -> None:
            shared = any(outlet.shares_memory for _, outlet in exits)
            _deliver(exits, step, counters, self._gpu.download(offer, self._pool, shared))

        node = exits[0][0]
        self._gpu.soon(functools.partial(_for_step, step, node, node.device, action))


def send_control(
    node: Node, outlet: Outlet, gpu: Gpu, step: "TaskStep", counters: _Counters
) -> None:
    """A Send without a tensor says that the kernels before it have run, not just been launched."""
    wait = gpu.fence()

    def action() -> None:
        wait()
        _deliver([(node, outlet)], step, counters)

    gpu.soon(functools.partial(_for_step, step, None, node.device, action))


def await_end(step: "TaskStep", gpu: Gpu, device: str) -> object:
    """Return a key that arrives once the step's kernels have run and its tensors have left."""
    key, wait = object(), gpu.fence()

    def action() -> None:
        wait()
        step.inbox[key] = None
        if (run := step.waiting.pop(key, None)) is not None:
            run.advance()

    gpu.soon(functools.partial(_for_step, step, None, device, action))
    return key


def _for_step(step: "TaskStep", node: Node | None, device: str, action: Callable[[], None]) -> None:
    try:
        if step.alive:
            action()
    except Exception as error:
        if step.alive:
            step.fail(explain(error, node, device))


def _is_to_own_gpu(node: Node, outlet: Outlet) -> bool:
    if outlet.remote or not isinstance(node.op, Send):
        return False
    return DeviceSpec.from_string(node.op.to).device_type == "GPU"


def _deliver(exits: Exits, step: "TaskStep", counters: _Counters, *value: Array) -> None:
    for node, outlet in exits:
        if isinstance(node.op, Fetch):
            [step.fetches[node.op.index]] = value
        else:
            assert isinstance(node.op, Send) and outlet.send is not None
            key = (node.op.edge, *counters) if counters else node.op.edge
            outlet.send(step.id, key, value, False)
