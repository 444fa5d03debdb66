"""The embed workload on tables of different sizes: a step's time should not depend on that."""

import tempfile
from pathlib import Path

from benchmarks.results import Timing
from benchmarks.systems import graphspan
from benchmarks.trial import check_and_measure
from benchmarks.workloads import Embed


def measure(seconds: float, table_rows: int) -> Timing:
    workload = Embed(table_rows)
    with graphspan.start(workload, Path(tempfile.gettempdir())) as program:
        return check_and_measure(workload, program, seconds)
