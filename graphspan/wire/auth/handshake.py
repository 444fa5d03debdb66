"""The fixed-size exchange that opens every connection. Each side proves that it has the token.

    listener:  GREETING  magic, version, nonce
    dialler:   ANSWER    magic, version, nonce, HMAC(token, "dialler" + both nonces), for beats
    listener:  WELCOME   verdict, HMAC(token, "listener" + both nonces), name of its Unix socket,
                         the cluster's heartbeat timeout

The token itself never crosses the wire, and nothing else is parsed before the proof is checked.
Then come frames, or on a connection that is for beats, one byte for each heartbeat.
"""

import hmac
import struct

MAGIC = b"graphspan"
VERSION = 8
NONCE_BYTES = 32
TIMEOUT_S = 5.0

GREETING = struct.Struct("<9sH32s")
ANSWER = struct.Struct("<9sH32s32s?")
WELCOME = struct.Struct("<B32s16sd")

# The verdicts. The last is for a holder of the token, when the listener has no descriptor for it.
REFUSED, ACCEPTED, FULL = range(3)


def proof(token: str, role: bytes, listener_nonce: bytes, dialler_nonce: bytes) -> bytes:
    """What the side in `role` must send."""
    return hmac.digest(token.encode(), role + listener_nonce + dialler_nonce, "sha256")


def local_address(name: bytes) -> str:
    """An abstract Unix address: it leaves no file, and other network namespaces cannot see it."""
    return f"\0graphspan-{name.hex()}"
