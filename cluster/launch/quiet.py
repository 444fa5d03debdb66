"""The environment under which Ray talks to nothing but loopback."""

import os
import site
from pathlib import Path

# Ray's own settings suit an idle host. On a busy one they end a start that would have succeeded.
_PATIENCE = {
    "RAY_gcs_server_port_wait_time_s": "120",
    "RAY_gcs_rpc_server_connect_timeout_s": "120",
    "RAY_py_gcs_connect_timeout_s": "120",
    "RAY_raylet_start_wait_time_s": "120",
    "RAY_raylet_client_num_connect_attempts": "120",
    "RAY_agent_register_timeout_ms": "120000",
    "RAY_worker_register_timeout_seconds": "120",
    "RAY_health_check_failure_threshold": "100",
    # Ray would kill a task, with its variables, when other programs fill the host's memory.
    "RAY_memory_monitor_refresh_ms": "0",
    # At Ray's 15, any busy process on the host would starve the tasks and their heartbeats.
    "RAY_worker_niceness": "0",
}


def quiet_environment(home: Path) -> dict[str, str]:
    """Return this process's environment, changed so that a Ray started under it stays private.

    Ray reads some of these at import, so they only work for a new process. `home` becomes its
    HOME: a head queries cloud metadata addresses unless it finds a bootstrap file there.
    """
    home.mkdir(mode=0o700, parents=True, exist_ok=True)
    (home / "ray_bootstrap_config.yaml").write_text("{}\n")
    # The caller's Ray settings describe some other cluster.
    inherited = {name: value for name, value in os.environ.items() if not name.startswith("RAY_")}
    return inherited | {
        **_PATIENCE,
        "HOME": str(home),
        "PYTHONUSERBASE": site.getuserbase(),
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_USAGE_STATS_REPORT_URL": "off",
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    }
