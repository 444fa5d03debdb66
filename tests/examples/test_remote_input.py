"""examples/remote_input.py, as a user runs it."""

import subprocess
import sys

from support.manual import ROOT

EXAMPLE = ROOT / "examples" / "remote_input.py"


def test_it_lists_the_remote_devices_and_trains_on_every_batch():
    # It exits with an error if the accuracy is too low.
    output = subprocess.check_output([sys.executable, EXAMPLE], text=True)
    reader, trainer = (f"/job:{job}/replica:0/task:0/device:CPU:0" for job in ("input", "worker"))
    assert f"  {reader}\n" in output and f"  {trainer}\n" in output
    assert f"920 batches went from {reader} to {trainer}" in output
