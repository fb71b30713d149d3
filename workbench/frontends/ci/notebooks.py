"""Running a notebook under strict nbval, and then checking its ops in the same kernel.

nbval is a pytest plugin, so this runs pytest in a process of its own, with the hooks below.
"""

import codecs
import contextlib
import functools
import importlib.util
import json
import os
import queue
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

from workbench.frontends import wiring
from workbench.frontends.ci.results import CiResult, Options
from workbench.frontends.running.command import simulated_children
from workbench.interpreter import gpus
from workbench.simulating.journal import Settings

_IN_KERNEL = "__import__('workbench.frontends.ci.in_kernel', fromlist=['_'])"
_START = "import sys; from workbench.frontends.ci.notebooks import main; main(*sys.argv[1:])"


def run_notebook(path: Path, options: Options) -> list[CiResult]:
    def error(message: str) -> list[CiResult]:
        return [CiResult("", "load", "error", message)]

    if not path.is_file():
        return error(f"Cannot load {path}: there is no such file.")
    if not all(map(importlib.util.find_spec, ("pytest", "nbval", "ipykernel"))):
        return error('Notebooks need nbval. Install it with: pip install "op-workbench[ci]"')
    with tempfile.TemporaryDirectory() as folder, contextlib.ExitStack() as stack:
        log, journal, variables = Path(folder, "results"), None, dict[str, str]()
        if options.simulates:
            settings = Settings(options.gpu or gpus.DEFAULT.name, notebook=str(path))
            journal, variables = stack.enter_context(simulated_children(settings))
        log.touch()
        done = subprocess.run(
            [
                sys.executable,
                "-P",
                "-c",
                _START,
                path.absolute(),
                log,
                *map(json.dumps, (options, variables)),
            ],
            env=os.environ | {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1", "PYTEST_ADDOPTS": ""},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        results = [CiResult(*json.loads(line)) for line in log.read_text().splitlines()]
        results += _caught(journal.read("findings") if journal else [], results)
    if done.returncode and not any(each.status in ("failed", "error") for each in results):
        reasons = [line[1:].strip() for line in done.stdout.splitlines() if line.startswith("E  ")]
        return results + error(
            f"Cannot run {path}: {reasons[-1] if reasons else done.stdout[-2000:]}"
        )
    return results


def _caught(findings: list[dict[str, Any]], cells: list[CiResult]) -> list[CiResult]:
    """Return a failure for each fault that no cell failed on, since the notebook caught it."""
    faults = (each for each in findings if each["status"] == "failed")
    return [
        CiResult("", f"cells: {each['check']}", "failed", each["message"])
        for each in faults
        if not any(each["message"].partition("\n")[0] in cell.message for cell in cells)
    ]


def main(notebook: str, log: str, options: str, variables: str) -> None:
    import nbval.kernel
    import pytest

    start, simulation = nbval.kernel.start_new_kernel, json.loads(variables)

    def start_beside_notebook(**given: Any) -> Any:
        given |= {
            "cwd": os.path.dirname(notebook),
            "env": os.environ | {wiring.CHECKING: "1"} | simulation,
        }
        return start(**given, extra_arguments=["--HistoryManager.hist_file=:memory:"])

    nbval.kernel.start_new_kernel = start_beside_notebook

    class Hooks:
        @pytest.hookimpl(wrapper=True)
        def pytest_runtest_call(self, item: Any) -> Any:
            if not item.parent.kernel.is_alive():
                pytest.skip("The kernel has died.")
            item.options["skip"] |= "skip-execution" in item.cell.metadata.get("tags", ())
            compare, replies = item.compare_outputs, _as_jupyter_would(item.parent.kernel)
            # What another device stored cannot be compared, since its random numbers differ.
            item.compare_outputs = lambda *both: simulation or compare(*map(_without_stderr, both))
            try:
                yield
            except ChildProcessError as error:
                item.raise_cell_error(str(error))
            # A mistake in a magic is printed, and only the reply says that it is an error.
            for reply in replies:
                if reply["status"] == "error" and not item.options["check_exception"]:
                    item.raise_cell_error(f"{reply['ename']}: {reply['evalue']}")

        @pytest.hookimpl(tryfirst=True)
        def pytest_runtest_teardown(self, item: Any, nextitem: Any) -> None:
            if nextitem is None and item.parent.kernel:
                code = f"{_IN_KERNEL}.check_all({log!r}, *{json.loads(options)!r})"
                if problem := _execute(item.parent.kernel, code):
                    _append(log, CiResult("", "ops", "error", f"They were not checked: {problem}"))

        def pytest_runtest_logreport(self, report: Any) -> None:
            if report.when == "call" or report.failed:
                cell = report.nodeid.rpartition("::")[2].lower()
                _append(
                    log, CiResult("", cell, report.outcome, report.longreprtext * report.failed)
                )

    # pytest takes brackets and colons in a path for a choice of tests.
    folder = os.path.dirname(log)
    copy = Path(folder, "notebook.ipynb")
    copy.write_bytes(Path(notebook).read_bytes().removeprefix(codecs.BOM_UTF8))
    flags = ["-p", "nbval.plugin", "--nbval", "--nbval-current-env", "-p", "no:cacheprovider"]
    flags += ["-p", "_workbench_pytest"]  # It knows which of our outputs vary.
    flags += ["-c", os.devnull, "--rootdir", folder, "--noconftest", "--color=no", "-q"]
    os.environ.pop("PYTEST_ADDOPTS")
    status = pytest.main([*flags, str(copy)], [Hooks()])
    sys.exit(0 if status == pytest.ExitCode.NO_TESTS_COLLECTED else status)


def _without_stderr(outputs: list[Any]) -> list[Any]:
    """Warnings name a temporary file, and progress bars show times."""
    return [each for each in outputs if each.get("name") != "stderr"]


def _as_jupyter_would(kernel: Any) -> list[dict[str, Any]]:
    """Have nbval keep history, which a closing semicolon needs. The list gets the next replies."""
    replies = []

    def get_message(stream: str, timeout: float | None = None) -> Any:
        end = time.monotonic() + (timeout or 0)
        while stream == "shell" and not kernel.kc.shell_channel.socket.poll(200):
            if not kernel.is_alive():
                raise ChildProcessError("The kernel died in this cell.")
            if timeout and time.monotonic() > end:
                raise queue.Empty
        message = type(kernel).get_message(kernel, stream, timeout)
        if message["msg_type"] == "execute_reply":
            replies.append(message["content"])
        return message

    kernel.get_message = get_message
    kernel.execute_cell_input = functools.partial(kernel.kc.execute, stop_on_error=False)
    return replies


def _execute(kernel: Any, code: str) -> str:
    """Run code that leaves no trace in the notebook. Return what went wrong, if anything."""
    request = kernel.kc.execute(code, silent=True, store_history=False) if kernel.is_alive() else ""
    while kernel.is_alive():
        if kernel.kc.shell_channel.socket.poll(500):
            reply = kernel.kc.get_shell_msg()
            if reply["parent_header"].get("msg_id") == request:
                content = reply["content"]
                return f"{content['ename']}: {content['evalue']}" if "ename" in content else ""
    return "the kernel died."


def _append(log: str, result: CiResult) -> None:
    with open(log, "a") as file:
        print(json.dumps(result), file=file)
