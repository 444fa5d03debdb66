"""The examples that are plain NumPy, run as a user runs them."""

import os
import re
import subprocess
import sys

from support.manual import ROOT


def run(name, folder, *arguments):
    command = [sys.executable, "-W", "error::UserWarning", ROOT / "examples" / f"{name}.py"]
    environment = os.environ | {"PYTHONPATH": str(ROOT)}
    output = subprocess.check_output([*command, *arguments], cwd=folder, env=environment, text=True)
    assert (folder / f"{name}.png").read_bytes().startswith(b"\x89PNG")
    return output


def test_the_shallow_water_solver_gives_numpys_surface(tmp_path):
    output = run("shallow_water", tmp_path, "--size", "50", "--steps", "60")
    assert float(re.search(r"between the two: (\S+) m", output)[1]) < 1e-12


def test_pca_finds_the_clusters_in_a_table_that_fits_no_worker(tmp_path):
    output = run("pca", tmp_path, "--megabytes", "60", "--workers", "2")
    assert "The table has 60 MB; a worker may hold 45 MB" in output
    # Three centres span a plane, which has about 85 of the 600 units of variance.
    assert 13 < float(re.search(r"explain (\S+)%", output)[1]) < 18
