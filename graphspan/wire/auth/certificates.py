"""The files that a process needs for TLS, and the contexts made of them. The watchdog uses it."""

import contextlib
import os
import re
import ssl
from typing import NamedTuple, NoReturn

from graphspan.wire.auth.tls_socket import TlsError

FILES = ("cert", "key", "ca")
_ROLES = ("certificate", "key", "CA")
_MAX_CONTEXTS = 16


class Tls(NamedTuple):
    """The absolute paths of three PEM files. Each side shows `cert`, and trusts only `ca`."""

    cert: str
    key: str
    ca: str
    # What gave them, for errors.
    source: str


class CertificateError(OSError):
    """A process cannot use its own files. Its text has none of their contents."""


def checked_path(role: str, value: object) -> str:
    """Return it as an absolute path. Raises TypeError or ValueError, which never repeat a key."""
    if not isinstance(value, str | os.PathLike):
        raise TypeError(f"{role} must be the path of a PEM file; got {type(value).__name__}")
    text = os.fsdecode(value).strip()
    if not text:
        raise ValueError(f"{role} must be the path of a PEM file, and is empty")
    path = os.path.abspath(os.path.expanduser(text))
    if re.search(r"-----|[\n\0]|^[A-Za-z0-9+/=\s]{64,}$", text) and not os.path.exists(path):
        raise ValueError(f"{role} must be the path of a PEM file, not what is in one")
    return path


# Each with what the files were like when it was made.
_contexts: dict[tuple[Tls, bool], tuple[object, ssl.SSLContext]] = {}


def context_for(tls: Tls, *, server: bool) -> ssl.SSLContext:
    """Files that have changed are read again. Raises CertificateError, or another OSError.

    If they were usable before and are not now, as in the middle of a renewal, the old ones serve.
    """
    known = _contexts.get((tls, server))
    try:
        stamps = _stamps(tls)
        if known is None or known[0] != stamps:
            if len(_contexts) >= _MAX_CONTEXTS and known is None:
                _contexts.clear()
            known = _contexts[tls, server] = stamps, _load(tls, server)
    except OSError:
        if known is None:
            raise
    return known[1]


def _stamps(tls: Tls) -> object:
    stamps = []
    for role, path in zip(_ROLES, tls, strict=False):
        try:
            with open(path, "rb") as file:
                status = os.fstat(file.fileno())
        except (FileNotFoundError, PermissionError, IsADirectoryError, NotADirectoryError) as error:
            raise CertificateError(f"cannot read the {role} {path}: {error.strerror}") from None
        stamps.append((status.st_ino, status.st_ctime_ns, status.st_size))
    return stamps


def _load(tls: Tls, server: bool) -> ssl.SSLContext:
    def refuse_password() -> NoReturn:
        raise CertificateError(f"the key {tls.key} has a password, which nobody is there to type")

    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER if server else ssl.PROTOCOL_TLS_CLIENT)
    context.minimum_version = ssl.TLSVersion.TLSv1_3
    context.verify_mode = ssl.CERT_REQUIRED
    context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN  # The CA need not be a root.
    if server:
        context.num_tickets = 0
    try:
        context.load_verify_locations(tls.ca)
    except ssl.SSLError:
        raise CertificateError(f"the CA {tls.ca} holds no certificate in PEM form") from None
    try:
        context.load_cert_chain(tls.cert, tls.key, refuse_password)
    except ssl.SSLError as error:
        raise CertificateError(_fault_in(tls, error.reason or "")) from None
    return context


def _fault_in(tls: Tls, reason: str) -> str:
    if reason.endswith(("MISMATCH", "NO_CERTIFICATE_ASSIGNED")):
        return f"the key {tls.key} is mismatched: it does not belong to the certificate {tls.cert}"
    if reason.endswith(("TOO_SMALL", "TOO_WEAK")):
        return f"the certificate {tls.cert} has too weak a key or signature"
    try:
        ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).load_verify_locations(tls.cert)
    except ssl.SSLError:
        return f"the certificate {tls.cert} holds no certificate in PEM form"
    return f"the key {tls.key} holds no private key in PEM form"


def check_own(tls: Tls, host: str) -> None:
    """Raise CertificateError if a peer with the same files would refuse this process at `host`."""
    to_server, to_client = ssl.MemoryBIO(), ssl.MemoryBIO()
    client = context_for(tls, server=False).wrap_bio(to_client, to_server, False, host)
    server = context_for(tls, server=True).wrap_bio(to_server, to_client, True)
    try:
        for side in (client, server) * 3:
            with contextlib.suppress(ssl.SSLWantReadError):
                side.do_handshake()
    except ssl.SSLError as error:
        cause = TlsError.of(error, host)
        raise CertificateError(f"{cause} (certificate {tls.cert}, CA {tls.ca})") from None
