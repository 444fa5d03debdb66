"""The fixed-size exchange that opens every connection. Each side proves that it has the token.

    listener:  GREETING  magic, version, nonce
    dialler:   ANSWER    magic, version, nonce, HMAC(token, "dialler" + both nonces), for beats
    listener:  WELCOME   verdict, HMAC(token, "listener" + both nonces), name of its Unix socket,
                         the cluster's heartbeat timeout

The token itself never crosses the wire, and nothing else is parsed before the proof is checked.
Then come frames, or on a connection that is for beats, one byte for each heartbeat.

With TLS, all of that happens inside a session in which each side has verified the other. A caller
that stays silent at such a port is sent a greeting in the clear, which only says that it takes TLS.

The watchdog cannot pass its TLS session on with the socket. So for frames, the dialler begins a
second one on the same connection, with the watchdog's parent. In it each side sends one more proof,
of the same nonces, which ties that session to the first.
"""

import hmac
import os
import re
import struct

from graphspan import _version

MAGIC = b"graphspan"
VERSION = 9
RELEASE = _version.VERSION
TIMEOUT_S = 5.0

# Every version's greeting and answer begin so.
OPENING = struct.Struct("<9sH")
GREETING = struct.Struct("<9sH32s")
ANSWER = struct.Struct("<9sH32s32s?")
WELCOME = struct.Struct("<B32s16sd")
SECOND_PROOF = struct.Struct("32s")

# The verdicts. The last is for a holder of the token, when the listener has no descriptor for it.
REFUSED, ACCEPTED, FULL = range(3)

# A nonce begins with its maker's release, to tell a peer of another version what to install.
_RELEASE_BYTES = _RANDOM_BYTES = 16
_FIRST_VERSION_WITH_RELEASE, _EARLIER_RELEASE = 9, "0.1.0"
_TLS_ONLY = b"takes only TLS.\n"


def new_nonce() -> bytes:
    """For a greeting or an answer."""
    return struct.pack(f"{_RELEASE_BYTES}s", RELEASE.encode()) + os.urandom(_RANDOM_BYTES)


def tls_only_greeting() -> bytes:
    """For a caller that waits to be greeted in the clear."""
    return GREETING.pack(MAGIC, VERSION, new_nonce()[:_RELEASE_BYTES] + _TLS_ONLY)


def is_tls_only(nonce: bytes) -> bool:
    """Whether it is that of `tls_only_greeting`."""
    return nonce.endswith(_TLS_ONLY)


def release_in(version: int, nonce: bytes) -> str:
    """The release of graphspan that sent a greeting."""
    if version < _FIRST_VERSION_WITH_RELEASE:
        return _EARLIER_RELEASE
    found = re.match(rb"[\w.+!-]+", nonce[:_RELEASE_BYTES])
    return found[0].decode() if found else "(unknown)"


def proof(token: str, role: bytes, listener_nonce: bytes, dialler_nonce: bytes) -> bytes:
    """What the side in `role` must send."""
    return hmac.digest(token.encode(), role + listener_nonce + dialler_nonce, "sha256")


def second_proofs(token: str, listener_nonce: bytes, dialler_nonce: bytes) -> tuple[bytes, bytes]:
    """What the dialler and the listener must send in the second TLS session."""
    nonces = listener_nonce, dialler_nonce
    return proof(token, b"second dialler", *nonces), proof(token, b"second listener", *nonces)


def local_address(name: bytes) -> str:
    """An abstract Unix address: it leaves no file, and other network namespaces cannot see it."""
    return f"\0graphspan-{name.hex()}"
