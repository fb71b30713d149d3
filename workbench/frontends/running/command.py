"""`workbench run`: start the program, wait for it, and say what was found."""

import contextlib
import importlib.machinery
import importlib.util
import json
import os
import re
import shutil
import signal
import subprocess
import sys
import tempfile
import textwrap
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from workbench.errors import LoadError
from workbench.frontends.running import inside, startup
from workbench.interpreter import gpus
from workbench.live.text import count
from workbench.simulating.journal import Journal, Settings
from workbench.simulating.simulation import require_extra

#: Of the JSON.
VERSION = 1
_NOTEBOOK = "from workbench.frontends.running.inside import run_notebook; run_notebook()"


@contextlib.contextmanager
def simulated_children(settings: Settings) -> Iterator[tuple[Journal, dict[str, str]]]:
    """Yield a journal, and the variables that make a Python process simulated, and add to it."""
    require_extra()
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        shutil.copy(startup.__file__, Path(folder, "sitecustomize.py"))
        path = os.pathsep.join(filter(None, [folder, os.getenv("PYTHONPATH")]))
        # Tensors of a GPU's sizes would otherwise spend most of their time in page faults.
        large_pages = os.getenv("THP_MEM_ALLOC_ENABLE", "1")
        variables = {"PYTHONPATH": path, "THP_MEM_ALLOC_ENABLE": large_pages}
        yield Journal.create(Path(folder), settings), variables


def _require_module(name: str) -> None:
    """Nothing is imported, since a package may look for a GPU."""
    top, *inner = name.split(".")
    sys.path.insert(0, os.getcwd())
    spec = importlib.util.find_spec(top) if top else None
    del sys.path[0]
    for part in inner:
        folders = list((spec and spec.submodule_search_locations) or ())
        spec = importlib.machinery.PathFinder.find_spec(part, folders)
    if spec is None:
        raise LoadError(f"Cannot run {name}: there is no such module.")


def run(program: Sequence[str], gpu: str, checks: bool, data: Path | None) -> int:
    """`program` is what would follow `python`."""
    settings = Settings(gpus.named(gpu).name, checks)
    if program[0] == "-m":
        _require_module(program[1])
    elif not os.path.exists(program[0]):
        raise LoadError(f"Cannot run {program[0]}: there is no such file.")
    elif program[0].lower().endswith(".ipynb"):
        inside.cells_of(program[0])
        settings = settings._replace(notebook=os.path.abspath(program[0]))
        program = ["-P", "-c", _NOTEBOOK, *program]
    if data:  # A path that cannot be written is refused before the wait.
        data.parent.mkdir(parents=True, exist_ok=True)
        data.write_text("")
    with simulated_children(settings) as (journal, variables):
        status = _wait(
            subprocess.Popen(
                [sys.executable, *program], env=os.environ | variables, close_fds=False
            ),
            journal,
        )
        findings, entries = journal.read("findings"), journal.read("reports")
        reports = [each for each in entries if "problem" not in each]
        checked = {(each["op"], each["path"]) for each in reports}
        content = {
            "version": VERSION,
            "launches": journal.launches,
            "findings": findings,
            "reports": reports,
            "not_checked": [
                e for e in entries if "problem" in e and (e["op"], e["path"]) not in checked
            ],
        }
    print(*_summary(content, settings), sep="\n", file=sys.stderr)
    if data:
        data.write_text(json.dumps(content, indent=1, allow_nan=False) + "\n")
    return status or int(any(each["status"] == "failed" for each in (*findings, *reports)))


def _wait(child: "subprocess.Popen[bytes]", journal: Journal) -> int:
    """Return its status as a shell gives it."""

    def pass_on(number: int, _: object) -> None:
        journal.stop()
        if not (number == signal.SIGINT and _is_in_front()):  # A terminal has told it already.
            child.send_signal(number)

    before = {each: signal.signal(each, pass_on) for each in (signal.SIGINT, signal.SIGTERM)}
    try:
        status = child.wait()
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
    if journal.is_stopped and not status:  # Python ignores an interrupt in its exit handlers.
        return 128 + signal.SIGINT if journal.settings.checks else 0
    return status if status >= 0 else 128 - status


def _is_in_front() -> bool:
    try:
        with open("/dev/tty") as terminal:
            return os.tcgetpgrp(terminal.fileno()) == os.getpgrp()
    except OSError:
        return False


def _summary(content: dict[str, Any], settings: Settings) -> Iterator[str]:
    findings, reports, launches = content["findings"], content["reports"], content["launches"]
    for each in findings:
        yield f"{each['check']} {'FAILED' if each['status'] == 'failed' else 'remark'}"
        yield textwrap.indent(each["message"], "  ")
    failed = [each for each in reports if each["failed"]]
    folder = Path(tempfile.mkdtemp(prefix="workbench-")) if failed else Path()
    for number, report in enumerate(reports, 1):
        yield f"check of {report['op']}: {report['status']}"
        yield from (f"  {each}" for each in report["doubts"] if not report["failed"])
        for name in report["failed"]:
            for index, failure in enumerate(report["checks"][name]["failures"], 1):
                script = folder / re.sub(
                    r"[^\w.]", "_", f"{number}_{report['op']}_{name}_{index}.py"
                )
                script.write_text(failure["reproducer"], "utf-8")
                lines = [f"{name} FAILED: {failure['message']}"]
                lines += [f"Case: {failure['case']['call']}"] if failure["case"] else []
                yield "  " + "\n".join([*lines, f"Reproducer: {script}"]).replace("\n", "\n    ")
    yield from (
        f"{each['op']} was not checked: {each['problem']}" for each in content["not_checked"]
    )
    faults = count(sum(each["status"] == "failed" for each in findings), "fault")
    checked = f"; {count(len(reports), 'function')} checked, {len(failed)} failed"
    yield (
        f"workbench: {launches} Triton launch{'' if launches == 1 else 'es'} on a simulated "
        f"{settings.gpu}, {faults}{checked if settings.checks else ''}"
    )
