"""Certificates for a test, and a forwarder that records what it carries."""

import contextlib
import datetime
import itertools
import socket
import threading

import trustme

from graphspan.wire.auth.certificates import FILES, Tls
from graphspan.wire.auth.tls_choice import VARIABLES

RAY_VARIABLES = ("RAY_TLS_SERVER_CERT", "RAY_TLS_SERVER_KEY", "RAY_TLS_CA_CERT")


class Authority:
    """A CA whose files are in a folder."""

    def __init__(self, folder):
        self._ca, self._folder, self._numbers = trustme.CA(), folder, itertools.count()
        folder.mkdir(exist_ok=True)
        self.path = str(folder / "ca.pem")
        self._ca.cert_pem.write_to_path(self.path)

    def issue(self, host="127.0.0.1", *, days=(-1, 1), ca=None, over=None):
        """Valid over these `days` from now, and trusting `ca` or this one. It may replace files."""
        now = datetime.datetime.now(datetime.UTC)
        begin, end = (now + datetime.timedelta(days=own) for own in days)
        made = self._ca.issue_cert(host, not_before=begin, not_after=end)
        stem = self._folder / str(next(self._numbers))
        tls = over or Tls(f"{stem}.crt", f"{stem}.key", ca or self.path, "a test")
        made.cert_chain_pems[0].write_to_path(tls.cert)
        made.private_key_pem.write_to_path(tls.key)
        return tls


def setting(tls):
    return dict(zip(FILES, tls, strict=False))


def variables(tls):
    return dict(zip(VARIABLES, tls, strict=False))


def ray_variables(tls):
    return dict(zip(RAY_VARIABLES, tls, strict=False), RAY_USE_TLS="1")


def key_lines(tls):
    with open(tls.key) as file:
        return [line for line in file.read().splitlines() if len(line) > 20 and line[0] != "-"]


# Sends this process's TCP connections to loopback through a `Forwarder`, except to some ports.
DETOUR = """
import socket

def through(forwarder, direct=(), connect=socket.create_connection):
    def create_connection(address, *arguments, **options):
        if address[1] in direct:
            return connect(address, *arguments, **options)
        sock = connect(("127.0.0.1", forwarder), *arguments, **options)
        sock.sendall(address[1].to_bytes(2))
        return sock

    return create_connection
"""
exec(DETOUR, _detour := {})
through = _detour["through"]


class Forwarder:
    """A caller first sends the loopback port that it wants, as two bytes."""

    def __init__(self):
        self._server = socket.create_server(("127.0.0.1", 0))
        self.port = self._server.getsockname()[1]
        # The port that was dialled, and the bytes, of each direction of each connection.
        self.streams = []
        # Given the bytes that are about to pass, it returns those that do.
        self.change = lambda data: data
        threading.Thread(target=self._accept, daemon=True).start()

    def _accept(self):
        with contextlib.suppress(OSError):
            while True:
                near = self._server.accept()[0]
                threading.Thread(target=self._serve, args=[near], daemon=True).start()

    def _serve(self, near):
        with contextlib.suppress(OSError), near, socket.socket() as far:
            port = int.from_bytes(near.recv(2, socket.MSG_WAITALL))
            far.connect(("127.0.0.1", port))
            for sock in (near, far):
                sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            back = threading.Thread(target=self._carry, args=(port, far, near), daemon=True)
            back.start()
            self._carry(port, near, far)
            back.join()

    def _carry(self, port, source, sink):
        self.streams.append((port, seen := bytearray()))
        with contextlib.suppress(OSError):
            while data := source.recv(1 << 20):
                seen += data
                sink.sendall(self.change(data))
        with contextlib.suppress(OSError):
            sink.shutdown(socket.SHUT_RDWR)

    def has_seen(self, data):
        return any(data in seen for _, seen in self.streams)

    def bytes_with(self, port):
        return sum(len(seen) for own, seen in self.streams if own == port)

    def close(self):
        self._server.shutdown(socket.SHUT_RDWR)
        self._server.close()
