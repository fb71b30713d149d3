"""Plugging the dialects and views into the layers below them. Each is imported on first use."""

import os
from typing import Any

from workbench.frontends import ipython
from workbench.runtime import extensions, moved

#: Set for the kernel of a notebook that `workbench check` runs.
CHECKING = "_WORKBENCH_CHECKING"


def _remember(lineage: Any) -> None:
    from workbench.frontends.ci import in_kernel

    in_kernel.remember(lineage)


def _ge() -> None:
    import workbench.dialects.ge  # noqa: F401


def _oneflow(module: Any, defined: set[str]) -> None:
    from workbench.dialects import oneflow

    oneflow.after_running(module, defined)


def _dashboard(bench: Any) -> Any:
    from workbench.views.dashboard import dashboard_of

    return dashboard_of(bench)


def _workbench() -> Any:
    from workbench.live.workbench import Workbench

    return Workbench()


def _debugger(failed: Any) -> Any:
    from workbench.views.debugger.view import debugger_of

    return debugger_of(*failed)


def install() -> None:
    extensions.providers["ge"] = _ge
    extensions.readers["_py_kernel.py"] = _oneflow
    extensions.views["dashboard"] = _dashboard
    extensions.views["debugger"] = _debugger
    extensions.makers["workbench"] = _workbench
    if os.environ.pop(CHECKING, None):
        extensions.before_ending.append(_remember)
    moved.install()
    ipython.install()
