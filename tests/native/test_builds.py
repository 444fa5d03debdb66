"""The core under the sanitizers, and a package that is built without it."""

import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

pytestmark = [pytest.mark.slow, pytest.mark.timeout(1200)]

ROOT = Path(__file__).parents[2]


@pytest.mark.parametrize(("checks", "runtime"), [("address,undefined", "asan"), ("thread", "tsan")])
def test_the_cores_tests_pass_under_the_sanitizers(checks, runtime, tmp_path):
    core = tmp_path / "core.so"
    options = ["-std=c11", "-O1", "-g", "-fno-strict-aliasing", "-fno-sanitize-recover=all"]
    sources = sorted(ROOT.glob("graphspan/native/**/*.c"))
    build = ["gcc", "-shared", "-fPIC", *options, f"-fsanitize={checks}", *sources, "-o", core]
    subprocess.run(build, check=True)
    preloaded = [
        subprocess.check_output(["gcc", f"-print-file-name=lib{name}.so"], text=True).strip()
        for name in (runtime, "stdc++")
    ]
    environment = {
        **os.environ,
        "LD_PRELOAD": " ".join(preloaded),
        "ASAN_OPTIONS": "detect_leaks=0",
        "TSAN_OPTIONS": "halt_on_error=1",
        "OPENBLAS_NUM_THREADS": "1",
    }
    # The thread sanitizer cannot place its shadow memory among widely randomised addresses.
    command = ["setarch", "-R", sys.executable, "tests/native/with_core.py", core, "-s"]
    done = subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    assert "skipped" not in done.stdout


def test_a_wheel_that_is_built_without_a_compiler_runs_loops_and_says_so_once(tmp_path):
    source, installed = tmp_path / "source", tmp_path / "installed"
    unbuilt = shutil.ignore_patterns("*.so", "__pycache__")
    shutil.copytree(ROOT / "graphspan", source / "graphspan", ignore=unbuilt)
    for name in ("pyproject.toml", "setup.py", "MANIFEST.in", "README.md"):
        shutil.copy(ROOT / name, source)
    build = [sys.executable, "-m", "build", "--wheel", "--outdir", tmp_path, source]
    subprocess.run(build, check=True, env={**os.environ, "CC": str(tmp_path / "absent")})
    [wheel] = tmp_path.glob("*.whl")
    zipfile.ZipFile(wheel).extractall(installed)
    assert not list(installed.rglob("*.so"))

    program = (
        "import graphspan as gs\n"
        "for n in (3, 4):\n"
        "    print(gs.Session().run(gs.while_loop(lambda i: i < n, lambda i: i + 1, [0])))"
    )
    done = subprocess.run(
        [sys.executable, "-c", program], cwd=installed, capture_output=True, text=True, check=True
    )
    assert done.stdout.split() == ["3", "4"]
    assert done.stderr.count("C compiler") == 1
