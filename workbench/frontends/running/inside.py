"""The part of `workbench run` that runs in the program's own processes."""

import json
import os
import sys
from pathlib import Path
from typing import Any

from workbench.errors import LoadError
from workbench.interpreter import observers
from workbench.simulating.journal import Journal
from workbench.simulating.simulation import simulate_cuda


def begin(folder: str) -> None:
    journal = Journal(Path(folder))
    simulate_cuda(journal.settings.gpu, force=True)
    observers.everywhere.append(journal)
    if journal.settings.checks:
        from workbench.simulating import checking

        checking.start(journal)


def cells_of(notebook: str) -> list[str]:
    """Return the code of each cell that is to run."""
    try:
        cells = json.loads(Path(notebook).read_bytes())["cells"]
        kept = (each for each in cells if "skip-execution" not in each["metadata"].get("tags", ()))
        return ["".join(each["source"]) for each in kept if each["cell_type"] == "code"]
    except (ValueError, LookupError, TypeError) as error:
        raise LoadError(f"Cannot run {notebook}: it is not a notebook ({error!r}).") from None


def run_notebook() -> None:
    """Run the notebook that is the first argument, in its folder, up to the first error."""
    from IPython.core.interactiveshell import InteractiveShell
    from traitlets.config import Config

    from workbench.frontends import ipython

    class Shell(InteractiveShell):
        def enable_gui(self, gui: Any = None) -> None:
            """`%matplotlib inline` calls this."""

    del sys.argv[0]
    cells, folder = cells_of(sys.argv[0]), os.path.dirname(os.path.abspath(sys.argv[0]))
    os.chdir(folder)
    sys.path.insert(0, folder)
    config = Config({"HistoryManager": {"enabled": False}})
    shell: Any = Shell.instance(config=config, colors="nocolor")
    ipython.connect()
    for cell in cells:
        result = shell.run_cell(cell, store_history=True)
        if isinstance(result.error_in_exec, SystemExit | KeyboardInterrupt):
            raise result.error_in_exec
        if not result.success:
            sys.exit(1)
