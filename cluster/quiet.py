"""The environment under which Ray talks to nothing but loopback."""

import os
import site
from pathlib import Path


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
        "HOME": str(home),
        "PYTHONUSERBASE": site.getuserbase(),
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_USAGE_STATS_REPORT_URL": "off",
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    }
