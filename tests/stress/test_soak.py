"""Runs each program in soak/ briefly. `make soak` runs them at full length, and shows their figures."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.heavy

PROGRAMS = sorted(path for path in Path(__file__).with_name("soak").glob("[!_]*.py"))
FULL = bool(os.environ.get("WORKBENCH_SOAK"))


@pytest.mark.timeout(3600 if FULL else 600)
@pytest.mark.parametrize("program", PROGRAMS, ids=lambda path: path.stem)
def test_soak(program, tmp_path):
    done = subprocess.run(
        [sys.executable, program, "1" if FULL else "0.05"],
        capture_output=True,
        text=True,
        cwd=tmp_path,
    )
    print(f"\n{done.stdout}")
    assert (done.returncode, done.stderr) == (0, ""), done.stderr
