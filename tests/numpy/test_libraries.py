"""scikit-learn and SciPy take split Arrays through their support for the Array API."""

import os
import subprocess
import sys
from pathlib import Path

import pytest


@pytest.mark.parametrize("library", ["sklearn", "scipy"])
def test_a_library_gives_what_it_gives_for_numpy(library):
    pytest.importorskip(library)
    # SciPy reads this variable when it is imported.
    environment = os.environ | {"SCIPY_ARRAY_API": "1"}
    command = [sys.executable, "-m", "support.libraries", library]
    tests = Path(__file__).parents[1]
    run = subprocess.run(command, cwd=tests, env=environment, capture_output=True, text=True)
    assert run.returncode == 0, run.stdout + run.stderr
