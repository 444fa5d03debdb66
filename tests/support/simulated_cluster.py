"""A real master and real workers on one event loop, whose links count messages.

Each process sends or takes one message at a time. So the count at the end of a step is that of its
longest path, on which a message that waits for its turn counts those before it too.
"""

import contextlib
import queue

from graphspan.master.master import Master
from graphspan.protocol import messages
from graphspan.protocol.settings import device_name, task_name
from graphspan.wire.address import Address
from graphspan.wire.loop.event_loop import Loop
from graphspan.wire.memory.pool import BufferPool
from graphspan.wire.transports.in_memory import MemoryChannel, MemoryLink
from graphspan.worker.worker import Worker


class _CountingLink(MemoryLink):
    def __init__(self, cluster, name, peer_name=None, peer=None):
        self._cluster, self._name = cluster, name
        super().__init__(cluster.loop, peer or _CountingLink(cluster, peer_name, peer=self))

    def send(self, message, arrays=(), share=True, more=False):
        self._cluster.clocks[self._name] = sent = self._cluster.clocks.get(self._name, 0) + 1
        super().send((message, sent), arrays)

    def _deliver(self, stamped, arrays):
        (message, sent), clocks = stamped, self._cluster.clocks
        clocks[self._name] = max(clocks.get(self._name, 0) + 1, sent)
        if message[0] in (messages.START, messages.SPREAD):
            self._cluster.started[self._name] = clocks[self._name]
        super()._deliver(message, arrays)


class SimulatedCluster:
    """Also a session's `Connector`."""

    def __init__(self, count, **settings):
        self.loop, self._pool = Loop("simulation"), BufferPool(share=False)
        self.tasks = [task_name("worker", index) for index in range(count)]
        # The messages on the longest path to each process, and to the start of each task.
        self.clocks, self.started = {}, {}
        devices = {task: [device_name(task, "CPU", 0)] for task in self.tasks}
        self._master = Master(self.loop, self._pool, devices)
        self._workers = {
            task: Worker(
                self.loop, self._pool, task, devices[task], self._connect_from(task), **settings
            )
            for task in self.tasks
        }
        for task, worker in self._workers.items():
            link = _CountingLink(self, task, "master")
            self.loop.call_soon(self._master.accept, link.peer)
            self.loop.call_soon(worker.join, link, Address(task, 0))

    def _connect_from(self, name):
        def connect(address, share):
            yield from ()
            return self._link(name, address)

        return connect

    def _link(self, name, address):
        link = _CountingLink(self, name, address.host)
        self.loop.call_soon(self._workers[address.host].accept_peer, link.peer)
        return link

    def count_from_here(self):
        self.clocks.clear()
        self.started.clear()

    @contextlib.contextmanager
    def leased(self, plan_id):
        """Gives a function that runs a step under a lease, and returns its results."""
        master, replies = self.open_channel(None), queue.SimpleQueue()
        answer = master.call(messages.TakeLease(plan_id).encode())[0]
        terms = messages.LeaseTerms(*answer[2])
        entry, exit = (self._link("client", a) for a in (terms.entry_address, terms.exit_address))
        for link in (entry, exit):
            link.on_message = lambda *reply: replies.put(reply)
            messages.Attach(plan_id, terms.first_step).send(link)
            replies.get(timeout=60)

        def run(feeds):
            start = messages.SPREAD, plan_id, terms.first_step
            entry.send(start, [feeds[index] for index in terms.feeds])
            gathered, arrays = replies.get(timeout=60)
            return [array for _, array in sorted(zip(gathered[4], arrays, strict=True))]

        with contextlib.closing(master):
            yield run

    def open_channel(self, timeout_s):
        return MemoryChannel(self.loop, self._master.accept)

    def close(self):
        for process in (*self._workers.values(), self._master):
            self.loop.call_soon(process.stop)
        self.loop.stop()
        self.loop.join()
