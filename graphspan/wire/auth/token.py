"""The secret that admits a process to a cluster."""

import contextlib
import os
import secrets
import tempfile
from pathlib import Path

from graphspan import errors
from graphspan.wire.limits import descriptor_shortage

_VARIABLE = "GRAPHSPAN_TOKEN"


def token_path() -> Path:
    """Where the token is kept when the environment does not give one."""
    return Path.home() / ".graphspan" / "token"


def load_token() -> str:
    """Return this user's token. Raises UnauthenticatedError, saying where to get one."""
    if token := os.environ.get(_VARIABLE, "").strip():
        return token
    path = token_path()
    try:
        token = path.read_text(encoding="utf-8-sig").strip()
        private = not path.stat().st_mode & 0o077
    except (OSError, UnicodeError) as error:
        raise descriptor_shortage(f"cannot read {path}", error) or errors.UnauthenticatedError(
            message=f"no token: {_VARIABLE} is not set, and {path} cannot be read ({error}).",
            remedy="copy ~/.graphspan/token from the user who started the cluster, "
            f"or set {_VARIABLE}.",
        ) from None
    if not private:
        raise errors.UnauthenticatedError(
            message=f"other users can open the token in {path}.", remedy=f"run: chmod 600 {path}"
        )
    if not token:
        raise errors.UnauthenticatedError(
            message=f"the token file {path} is empty.",
            remedy="put the cluster's token in it, or delete it.",
        )
    return token


def load_or_create_token() -> str:
    """Return this user's token, making it first if there is none."""
    path = token_path()
    if not os.environ.get(_VARIABLE, "").strip() and not path.exists():
        try:
            _create(path)
        except OSError as error:
            shortage = descriptor_shortage(f"cannot write a token to {path}", error)
            raise shortage or errors.PermissionDeniedError(
                message=f"cannot write a token to {path} ({error}).",
                remedy=f"set {_VARIABLE} to a secret.",
            ) from None
    return load_token()


def _create(path: Path) -> None:
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    with tempfile.NamedTemporaryFile("w", dir=path.parent) as file:
        file.write(secrets.token_hex(32) + "\n")
        file.flush()
        # A link shows the file whole, and fails if another starting cluster got there first.
        with contextlib.suppress(FileExistsError):
            os.link(file.name, path)
