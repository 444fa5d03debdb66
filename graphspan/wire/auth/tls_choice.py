"""Whether a cluster or a client uses TLS, and with which files.

What a cluster is started with is remembered by its address, so that its user's clients need no
setting: in this process, and in a file under ~/.graphspan/tls. That file has only paths.
"""

import contextlib
import json
import os
import urllib.parse
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from graphspan import errors
from graphspan.wire.address import Address
from graphspan.wire.auth.certificates import FILES, CertificateError, Tls, checked_path
from graphspan.wire.limits import descriptor_shortage

VARIABLES = ("GRAPHSPAN_TLS_CERT", "GRAPHSPAN_TLS_KEY", "GRAPHSPAN_TLS_CA")
_RAY_VARIABLES = ("RAY_TLS_SERVER_CERT", "RAY_TLS_SERVER_KEY", "RAY_TLS_CA_CERT")
# The values of `Tls.source`, besides the path of a file that remembers.
_SETTING, _OWN, _RAYS = "the tls setting", "GRAPHSPAN_TLS_*", "RAY_USE_TLS and RAY_TLS_*"

# The files, or true to insist on those of the environment, or false for plain text in spite of it.
TlsSetting = Mapping[str, str | os.PathLike[str]] | bool | None

# Of the clusters that this process has started: the files, and whether a setting chose them.
_started: dict[Address, tuple[Tls | None, bool]] = {}


def checked_tls(value: Any) -> dict[str, str] | bool:
    """The plain form of the setting. The files need not be on this host."""
    if isinstance(value, bool):
        return value
    if not isinstance(value, Mapping):
        raise TypeError("must be true, false, or a mapping of cert, key and ca to paths")
    if unknown := [key for key in value if key not in FILES]:
        raise ValueError(f"unknown key {str(unknown[0])[:20]!r}; the keys are cert, key and ca")
    if missing := [key for key in FILES if key not in value]:
        raise ValueError(f"needs cert, key and ca, and lacks {' and '.join(missing)}")
    return {key: checked_path(key, value[key]) for key in FILES}


def overridden(setting: TlsSetting, wanted: bool | None, *paths: str | None) -> TlsSetting:
    """A cluster file's setting, under the flags `--tls` or `--no-tls` and one for each file."""
    given = {name: path for name, path in zip(FILES, paths, strict=True) if path is not None}
    if wanted is False:
        if given:
            raise ValueError(f"--no-tls contradicts --tls-{next(iter(given))}")
        return False
    files = {**(setting if isinstance(setting, Mapping) else {}), **given}
    return files or wanted or setting


def _from_variables(names: tuple[str, ...], source: str) -> Tls:
    try:
        if missing := [name for name in names if not os.environ.get(name, "").strip()]:
            raise ValueError(f"{' and '.join(missing)} must be set too")
        cert, key, ca = (checked_path(name, os.environ[name]) for name in names)
    except ValueError as error:
        raise errors.UnauthenticatedError(message=f"{source} ask for TLS, but {error}.") from None
    return Tls(cert, key, ca, source)


def _own_variables() -> Tls | None:
    is_set = any(os.environ.get(name, "").strip() for name in VARIABLES)
    return _from_variables(VARIABLES, _OWN) if is_set else None


def _rays_variables() -> Tls | None:
    is_set = os.environ.get("RAY_USE_TLS", "").strip().lower() in ("1", "true")
    return _from_variables(_RAY_VARIABLES, _RAYS) if is_set else None


def tls_for_cluster(setting: TlsSetting) -> Tls | None:
    """For one that this process starts. Raises UnauthenticatedError."""
    if isinstance(setting, Mapping):
        cert, key, ca = (os.fspath(setting[name]) for name in FILES)
        return Tls(cert, key, ca, _SETTING)
    tls = None if setting is False else _own_variables() or _rays_variables()
    if setting and tls is None:
        raise errors.UnauthenticatedError(
            message="the tls setting asks for TLS, but nothing names the certificate.",
            remedy=f"give it cert, key and ca, or set {', '.join(VARIABLES)}, or Ray's variables.",
        )
    return tls


def tls_on_node(tls: Tls | None) -> Tls | None:
    """For the master or a task. Ray's variables may name other files on each node."""
    return (_rays_variables() or tls) if tls is not None and tls.source == _RAYS else tls


def tls_for_client(master: Address) -> Tls | None:
    """What to dial a master and its tasks with. Raises UnauthenticatedError."""
    tls, is_chosen = _started.get(master, (None, False))
    if is_chosen:
        return tls
    if (own := _own_variables()) is not None:
        return own
    if tls is None:
        tls, is_chosen = _recall(master)
    return tls if is_chosen else _rays_variables() or tls


def _path_for(master: Address) -> Path:
    host = urllib.parse.quote(master.host.lower(), safe="")
    # `Path.home` would raise for a user without one, who can do with the variables.
    return Path(os.path.expanduser("~/.graphspan/tls"), f"{host}-{master.port}.json")


def _recall(master: Address) -> tuple[Tls | None, bool]:
    path = _path_for(master)
    if not os.path.exists(path):
        return None, False
    try:
        fields = json.loads(path.read_bytes())
        if (files := fields["files"]) is None:
            return None, fields["chosen"]
        cert, key, ca = (checked_path(name, files[name]) for name in FILES)
        return Tls(cert, key, ca, str(path)), fields["chosen"]
    except (OSError, ValueError, TypeError, KeyError) as error:
        raise descriptor_shortage(f"cannot read {path}", error) or errors.UnauthenticatedError(
            message=f"cannot read {path}, which names the certificate for {master}: {error}.",
            remedy=f"delete it, and set {', '.join(VARIABLES)}.",
        ) from None


def remember(masters: Iterable[Address], tls: Tls | None, setting: TlsSetting, stays: bool) -> None:
    """A cluster has started at these addresses, with the `tls` that came of its `setting`."""
    is_chosen = setting is False or isinstance(setting, Mapping)
    files = tls and dict(zip(FILES, tls, strict=False))
    for master in masters:
        forget([master])
        if tls is not None or is_chosen:
            _started[master] = tls, is_chosen
        if is_chosen or (tls is not None and stays):
            path = _path_for(master)
            # In a home that cannot be written, other processes have the variables, as for a token.
            with contextlib.suppress(OSError):
                for folder in (path.parent.parent, path.parent):
                    folder.mkdir(mode=0o700, exist_ok=True)
                path.write_text(json.dumps({"files": files, "chosen": is_chosen}) + "\n")


def forget(masters: Iterable[Address]) -> None:
    """The cluster at these addresses has ended."""
    for master in masters:
        _started.pop(master, None)
        with contextlib.suppress(OSError):
            _path_for(master).unlink()


@contextlib.contextmanager
def blaming(who: str, tls: Tls) -> Iterator[None]:
    """Turn a CertificateError into the UnauthenticatedError of the process `who`."""
    try:
        yield
    except CertificateError as error:
        raise errors.UnauthenticatedError(
            message=f"{who} cannot use TLS: {error}.",
            remedy=f"correct or renew the files, which come from {tls.source}.",
        ) from None
