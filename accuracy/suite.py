"""Liger's own tests, unchanged, under `workbench run`. This module is also their pytest plugin.

`python -m accuracy.suite [COUNT]` runs that many of them, in a seeded order, or else all. The
outcomes are kept in a file, so that a second run goes on where the first one stopped.
"""

import hashlib
import importlib.metadata
import json
import os
import re
import resource
import subprocess
import sys
import tarfile
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pytest

FOLDER = Path(sys.prefix, "liger-tests")
#: A test that needs more is too large.
_BYTES, _SECONDS = 6 << 30, 20
#: By a pattern for the test and its error, what kind of failure it is and why. Model-labelled.
CAUSES = {
    r"allocate memory|MemoryError|bad_alloc": ("too large", "it needs more than 6 GiB"),
    r"Timeout \(>": ("too slow", f"it needs more than {_SECONDS} s"),
    r"needs a real GPU|cannot run without a GPU": ("needs a GPU", "the error says so"),
    r"test_monkey_patch.*def forward": ("order", "an earlier test has patched the model's class"),
    r"(_norm|cross_entropy)\.py.*(allclose|mismatched)": (
        "tolerance",
        "a long sum differs from that of PyTorch's CPU kernel by more than the test allows",
    ),
}


def source() -> Path:
    """Return the folder of the installed release's source distribution."""
    version = importlib.metadata.version("liger-kernel")
    if not (folder := FOLDER / f"liger_kernel-{version}").exists():
        flags = ["-q", "--no-deps", "--no-binary", "liger-kernel", "-d", str(FOLDER)]
        pip = [sys.executable, "-m", "pip", "download"]
        subprocess.run([*pip, *flags, f"liger-kernel=={version}"], check=True)
        with tarfile.open(f"{folder}.tar.gz") as archive:
            archive.extractall(FOLDER, filter="data")
    return folder


def outcomes_in(log: Path) -> dict[str, tuple[str, str]]:
    """Return each test's outcome and error. A test's last line counts."""
    lines = log.read_text().splitlines() if log.exists() else []
    return {test: (outcome, error) for test, outcome, error in map(json.loads, lines)}


def run(log: Path, count: int, *selection: str) -> dict[str, tuple[str, str]]:
    options = ["-p", __spec__.name, "-p", "no:cacheprovider", "-q", "--tb=line", "-W", "ignore"]
    options += [f"--timeout={_SECONDS}", "-o", "timeout_func_only=true", "-o", "addopts="]
    command = [sys.executable, "-m", "workbench", "run", "-m", "pytest", *options]
    path = os.pathsep.join(filter(None, [os.getenv("PYTHONPATH"), str(Path(__file__).parents[1])]))
    variables = {"PYTHONPATH": path, "OUTCOMES": str(log.absolute()), "COUNT": str(count)}
    before = None
    while before != (before := outcomes_in(log)):  # A test may take its process down.
        done = subprocess.run(
            [*command, *(selection or ["test/transformers"])],
            cwd=source(),
            env=os.environ | variables,
        )
        if done.returncode in (0, 1, 2, 5):
            break
    return outcomes_in(log)


def kind_of(test: str, outcome: str, error: str) -> tuple[str, str]:
    if outcome in ("passed", "skipped"):
        return outcome, error
    found = (
        cause for pattern, cause in CAUSES.items() if re.search(pattern, f"{test} {error}", re.S)
    )
    return next(found, ("unexplained", f"{test}: {error[:300]}"))


def main() -> None:
    outcomes = run(FOLDER / "outcomes.jsonl", int(sys.argv[1]) if sys.argv[1:] else sys.maxsize)
    kinds = Counter(kind_of(test, *each) for test, each in outcomes.items())
    totals = Counter[str]()
    for (kind, why), count in sorted(kinds.items()):
        print(f"{count:5} {kind}: {why}".rstrip(": "))
        totals[kind] += count
    print(f"Of {len(outcomes)} tests: {dict(totals)}")


# The plugin


@pytest.hookimpl(trylast=True)  # After any selection by -k.
def pytest_collection_modifyitems(items: list[Any]) -> None:
    drawn = sorted(items, key=lambda each: hashlib.sha256(each.nodeid.encode()).digest())
    done = outcomes_in(Path(os.environ["OUTCOMES"]))
    items[:] = (each for each in drawn[: int(os.environ["COUNT"])] if each.nodeid not in done)
    resource.setrlimit(resource.RLIMIT_DATA, (_BYTES, resource.RLIM_INFINITY))


def _note(*facts: str) -> None:
    with open(os.environ["OUTCOMES"], "a") as file:
        print(json.dumps(facts), file=file)


def pytest_runtest_logstart(nodeid: str) -> None:
    _note(nodeid, "failed", "it ended its process")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item: Any, call: Any) -> Iterator[None]:
    report: Any = yield
    if report.when == "call" or not report.passed:
        _note(item.nodeid, report.outcome, call.excinfo.exconly()[:2000] if call.excinfo else "")
    return report


if __name__ == "__main__":
    main()
