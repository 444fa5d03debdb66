"""When a watchdog beats."""

import os
import socket
import threading

from graphspan.wire.transports import watchdog


def test_it_beats_as_soon_as_a_stopped_parent_goes_on(monkeypatch):
    stopped = [True, True]
    monkeypatch.setattr(watchdog, "_is_stopped", lambda pid: stopped and stopped.pop())
    (control, parent), (beats, observer) = socket.socketpair(), socket.socketpair()
    dog = watchdog._Watchdog(control, [], watchdog.Settings(os.getppid(), "", "", 86400, 5))
    dog._observers[beats.fileno()] = beats
    thread = threading.Thread(target=dog.run, daemon=True)
    with control, beats, observer:
        thread.start()
        try:
            observer.settimeout(30)
            assert (observer.recv(1), stopped) == (b".", [])
        finally:
            parent.close()
            thread.join()
