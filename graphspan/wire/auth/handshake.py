"""The fixed-size exchange that opens every connection. Each side proves that it has the token.

    listener:  GREETING  magic, version, nonce
    dialler:   ANSWER    magic, version, nonce, HMAC(token, "dialler" + both nonces), for beats
    listener:  WELCOME   verdict, HMAC(token, "listener" + both nonces), name of its Unix socket,
                         the cluster's heartbeat timeout

The token itself never crosses the wire, and nothing else is parsed before the proof is checked.
Then come frames, or on a connection that is for beats, one byte for each heartbeat.
"""

import hmac
import os
import re
import struct

from graphspan._version import VERSION as RELEASE

MAGIC = b"graphspan"
VERSION = 9
TIMEOUT_S = 5.0

# Every version's greeting and answer begin so.
OPENING = struct.Struct("<9sH")
GREETING = struct.Struct("<9sH32s")
ANSWER = struct.Struct("<9sH32s32s?")
WELCOME = struct.Struct("<B32s16sd")

# The verdicts. The last is for a holder of the token, when the listener has no descriptor for it.
REFUSED, ACCEPTED, FULL = range(3)

# A nonce begins with its maker's release, to tell a peer of another version what to install.
_RELEASE_BYTES = _RANDOM_BYTES = 16
_FIRST_VERSION_WITH_RELEASE, _EARLIER_RELEASE = 9, "0.1.0"


def new_nonce() -> bytes:
    """For a greeting or an answer."""
    return struct.pack(f"{_RELEASE_BYTES}s", RELEASE.encode()) + os.urandom(_RANDOM_BYTES)


def release_in(version: int, nonce: bytes) -> str:
    """The release of graphspan that sent a greeting."""
    if version < _FIRST_VERSION_WITH_RELEASE:
        return _EARLIER_RELEASE
    found = re.match(rb"[\w.+!-]+", nonce[:_RELEASE_BYTES])
    return found[0].decode() if found else "(unknown)"


def proof(token: str, role: bytes, listener_nonce: bytes, dialler_nonce: bytes) -> bytes:
    """What the side in `role` must send."""
    return hmac.digest(token.encode(), role + listener_nonce + dialler_nonce, "sha256")


def local_address(name: bytes) -> str:
    """An abstract Unix address: it leaves no file, and other network namespaces cannot see it."""
    return f"\0graphspan-{name.hex()}"
