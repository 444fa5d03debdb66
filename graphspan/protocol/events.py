"""What a master or a worker tells its operator: lines for the log, and numbers for the metrics."""

import logging
from typing import NamedTuple

# A line must never quote a kernel's error, which can show a tensor's values. Pass
# `extra={"about": task}` with one that also belongs in a task's log.
log = logging.getLogger("graphspan.events")
# Only a cluster's processes turn it on. A session in the user's process stays silent.
log.setLevel(logging.CRITICAL)


class Reading(NamedTuple):
    """A gauge's value, a counter's total so far, or one observation for a histogram."""

    metric: str
    value: float
    # The values of the metric's labels.
    labels: tuple[str, ...] = ()
