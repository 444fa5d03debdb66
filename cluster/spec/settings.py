"""What can be said about a cluster besides its jobs."""

import dataclasses
import json
import math
import numbers
import operator
import os
import re
import types
import urllib.parse
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from graphspan.cluster.spec.jobs import size_limit
from graphspan.wire.address import Address
from graphspan.wire.auth.tls_choice import TlsSetting, checked_tls
from graphspan.wire.transports.heartbeat import DEFAULT_TIMEOUT_S, check_timeout

LOOPBACK = "127.0.0.1"
WILDCARD = "0.0.0.0"
_LAST_PORT = 65535

OpModule = str | os.PathLike[str] | types.ModuleType


@dataclasses.dataclass(frozen=True)
class ClusterSettings:
    """See `Cluster`. Each field is checked, and kept in a form that survives JSON."""

    pack: bool = False
    timeout_s: float = 60.0
    bind: str | None = None
    port: int | None = None
    advertise: str | None = None
    worker_ports: Sequence[int] | str | None = None
    heartbeat_timeout_s: float = DEFAULT_TIMEOUT_S
    allow_py_func: bool = False
    op_modules: Sequence[OpModule] = ()
    runtime_env: Mapping[str, Any] | None = None
    tls: TlsSetting = None
    isolate_sessions: bool = False
    session_memory_limit: int | str | None = None

    def __post_init__(self) -> None:
        for field in dataclasses.fields(self):
            value = getattr(self, field.name)
            if value is not None or field.default is not None:
                object.__setattr__(self, field.name, checked_setting(field.name, value))

    def target(self, master: Address) -> str:
        """What clients dial, given where the tasks reach the master."""
        if self.advertise is None:
            return str(master)
        url = urllib.parse.urlsplit(f"//{self.advertise}")
        return str(Address(url.hostname or master.host, url.port or master.port))

    def ports_for_workers(self) -> Sequence[int]:
        """The ports that a worker may try. 0 lets the system choose."""
        if self.worker_ports is None:
            return [0]
        first, last = _port_range(self.worker_ports)
        return range(first, last + 1)

    def op_module_names(self) -> list[str]:
        """What the master and the tasks import."""
        return [Path(m).stem if os.path.isabs(m) else m for m in map(str, self.op_modules)]

    def runtime_env_over(self, inherited: Mapping[str, Any]) -> dict[str, Any]:
        """Ray's runtime environment: the enclosing job's, then ours, and the op modules' files."""
        own = self.runtime_env or {}
        merged = {**inherited, **own}
        merged["env_vars"] = {**inherited.get("env_vars", {}), **own.get("env_vars", {})}
        files = filter(os.path.isabs, map(str, self.op_modules))
        modules = [*inherited.get("py_modules", ()), *own.get("py_modules", ()), *files]
        merged["py_modules"] = list(dict.fromkeys(modules))
        return {key: value for key, value in merged.items() if value}


def checked_setting(name: str, value: Any) -> Any:
    """Return the plain form of a setting. Raises TypeError or ValueError."""
    try:
        return SETTINGS[name](value)
    except (TypeError, ValueError) as error:
        kind = TypeError if isinstance(error, TypeError) else ValueError
        raise kind(f"{name}: {str(error).removeprefix(name).lstrip()}") from None


def checked_ray_address(address: Any) -> str:
    """Refuse what would make Ray start a cluster, or wait for one that cannot be there."""
    if not isinstance(address, str):
        raise TypeError(f"Ray's address must be 'auto' or 'host:port'; got {address!r}")
    if address != "auto" and not re.fullmatch(r"(ray://)?([\w.-]+|\[[\w:.]+\]):\d{1,5}", address):
        raise ValueError(
            f"{address!r} is not the address of a running Ray. Use 'auto', or the host:port that "
            "`ray start --head` printed, such as 10.0.0.5:6379 (not the dashboard's URL)."
        )
    return address


def _flag(value: Any) -> bool:
    if not isinstance(value, bool):
        raise TypeError(f"must be true or false; got {value!r}")
    return value


def _seconds(value: Any) -> float:
    if isinstance(value, bool) or not isinstance(value, numbers.Real):
        raise TypeError(f"must be a number of seconds; got {value!r}")
    if not 0 < float(value) < math.inf:
        raise ValueError(f"must be more than 0 seconds; got {value}")
    return float(value)


def _port(value: Any) -> int:
    if isinstance(value, bool) or not hasattr(value, "__index__"):
        raise TypeError(f"must be a port number; got {value!r}")
    if not 1 <= value <= _LAST_PORT:
        raise ValueError(f"a port is between 1 and {_LAST_PORT}; got {value}")
    return operator.index(value)


def _port_range(value: Any) -> list[int]:
    ends = value
    if isinstance(value, str):
        match = re.fullmatch(r"\s*(\d+)\s*(?:(?:[-:\N{EN DASH}]|\.\.)\s*(\d+)\s*)?", value)
        ends = match and (int(match[1]), int(match[2] or match[1]))
    elif isinstance(value, range) and value and value.step == 1:
        ends = value[0], value[-1]
    if not isinstance(ends, list | tuple) or len(ends) != 2 or _port(ends[0]) > _port(ends[1]):
        raise ValueError(f"must be the first and the last port, like 20000-20099; got {value!r}")
    return [_port(end) for end in ends]


def _bind(value: Any) -> str:
    if not isinstance(value, str) or not re.fullmatch(r"[\w.-]+", value):
        raise ValueError(
            f"must be a host name or an IPv4 address, such as 0.0.0.0, with no port; got {value!r}"
        )
    return value


def _advertise(value: Any) -> str:
    match = isinstance(value, str) and re.fullmatch(r"([\w.-]+|\[[\w:.]+\])(?::(\d+))?", value)
    if not match or match[1] == WILDCARD:
        raise ValueError(f"must be the host, or host:port, that clients dial; got {value!r}")
    if match[2]:
        _port(int(match[2]))
    return str(value)


def _op_modules(value: Any) -> list[str]:
    several = isinstance(value, list | tuple)
    return [_op_module(module) for module in (value if several else [value])]


def _op_module(module: Any) -> str:
    """An absolute path for what has to be shipped, and a name for what has not."""
    if isinstance(module, types.ModuleType):
        if module.__name__ == "__main__" or not getattr(module, "__file__", None):
            raise ValueError(
                "the tasks cannot import a script or a notebook; put ops in a .py file"
            )
        if "." in module.__name__:
            return module.__name__
        module = Path(getattr(module, "__path__", [str(module.__file__)])[0])
    if not isinstance(module, str | os.PathLike):
        raise TypeError(f"must list modules, their names or their paths; got {module!r}")
    if isinstance(module, str) and _is_module_name(module):
        return module
    path = Path(module).expanduser().absolute()
    if not (path.is_dir() or (path.is_file() and path.suffix == ".py")):
        raise ValueError(f"{path} is neither a .py file nor a package's folder")
    if not path.stem.isidentifier():
        raise ValueError(f"Python cannot import a module named {path.stem!r}; rename {path}")
    return os.path.normpath(path)


def _is_module_name(text: str) -> bool:
    """Whether an entry of `op_modules` is a name to import, as opposed to a path."""
    return not text.endswith(".py") and all(part.isidentifier() for part in text.split("."))


def _runtime_env(value: Any) -> dict[str, Any]:
    if not isinstance(value, Mapping):
        raise TypeError(f"must be a mapping, as for `ray.init`; got {value!r}")
    environment: dict[str, Any] = json.loads(json.dumps(dict(value), default=_as_path))
    if not isinstance(environment.get("py_modules", []), list):
        raise TypeError("py_modules must be a list")
    variables = environment.get("env_vars", {})
    if not isinstance(variables, dict) or not all(isinstance(v, str) for v in variables.values()):
        raise TypeError("env_vars must map names to text")
    # Ray reads these files in another process, which has another working directory.
    for key in ("working_dir", "pip", "uv", "conda"):
        named = environment.get(key)
        if isinstance(named, str) and (key != "conda" or named.endswith((".yml", ".yaml"))):
            environment[key] = _absolute(named)
    if "py_modules" in environment:
        environment["py_modules"] = [_absolute(str(path)) for path in environment["py_modules"]]
    return environment


def _as_path(value: Any) -> str:
    if isinstance(value, types.ModuleType):
        return str(getattr(value, "__path__", [value.__file__])[0])
    if isinstance(value, os.PathLike):
        return str(value)
    raise TypeError(f"can hold only what JSON can, and paths and modules; got {value!r}")


def _absolute(path: str) -> str:
    if "://" in path:
        return path
    if not os.path.exists(path := os.path.abspath(os.path.expanduser(path))):
        raise ValueError(f"{path} does not exist")
    return path


SETTINGS: dict[str, Callable[[Any], Any]] = {
    "pack": _flag,
    "timeout_s": _seconds,
    "bind": _bind,
    "port": _port,
    "advertise": _advertise,
    "worker_ports": _port_range,
    "heartbeat_timeout_s": check_timeout,
    "allow_py_func": _flag,
    "op_modules": _op_modules,
    "runtime_env": _runtime_env,
    "tls": checked_tls,
    "isolate_sessions": _flag,
    "session_memory_limit": size_limit,
}
