"""Starting a private Ray without the processes that no actor of ours needs.

Each of them imports Ray, and together they cost more than all the actors of a small cluster.
`ray.init` has no setting for them, so this reaches into Ray. What it does not find there, it leaves
as Ray has it: the start is then slower, and no worse.
"""

import contextlib
import os
import shutil
from collections.abc import Iterator, Sequence
from typing import Any

import ray

# The autoscaler's monitor, the dashboard's server, and what copies the actors' logs to the driver.
_UNUSED = ("start_monitor", "start_api_server", "start_log_monitor")
# What a raylet expects of its agents is in no interface, so it is relied on only where tested.
_TESTED = ("2.61.",)
_NO_PORT = "-1"


@contextlib.contextmanager
def only_what_is_needed(actors: int, runtime_env: bool) -> Iterator[None]:
    """Wrap `ray.init` in this, in a process that starts no other Ray."""
    with contextlib.ExitStack() as stack:

        def replace(owner: Any, name: str, value: Any) -> None:
            if hasattr(owner, name):
                stack.callback(setattr, owner, name, getattr(owner, name))
                setattr(owner, name, value)

        private = getattr(ray, "_private", None)
        node = getattr(getattr(private, "node", None), "Node", None)
        for name in _UNUSED:
            replace(node, name, lambda *args, **kwargs: None)

        if private and ray.__version__.startswith(_TESTED) and (cat := shutil.which("cat")):
            start = private.services.start_ray_process
            flags = _raylet_flags(actors, runtime_env, idle=cat)
            # An agent's input then closes when the raylet dies, which is all that `cat` waits for.
            os.environ["RAY_enable_pipe_based_agent_to_parent_health_check"] = "1"  # noqa: SIM112
            replace(
                private.services,
                "start_ray_process",
                lambda command, kind, **options: start(
                    _with_flags(command, flags) if kind == "raylet" else command, kind, **options
                ),
            )
        yield


def _raylet_flags(actors: int, runtime_env: bool, idle: str) -> dict[str, str]:
    """A raylet ends when an agent does, and waits for each port that it is not told."""
    flags = {
        "--dashboard_agent_command": idle,
        "--metrics-agent-port": _NO_PORT,
        "--metrics_export_port": _NO_PORT,
        "--dashboard_agent_listen_port": _NO_PORT,
        # Ray starts one for each CPU, and none of them can take on a runtime environment.
        "--num_prestart_python_workers": str(0 if runtime_env else actors),
    }
    if not runtime_env:
        flags |= {"--runtime_env_agent_command": idle, "--runtime_env_agent_port": _NO_PORT}
    return flags


def _with_flags(command: Sequence[str], flags: dict[str, str]) -> list[str]:
    kept = [word for word in command if word.partition("=")[0] not in flags]
    return kept + [f"{name}={value}" for name, value in flags.items()]
