"""`workbench lab`: the tutorial notebooks in a folder of the user's, open in JupyterLab."""

import os
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import NoReturn

from workbench import _native
from workbench.errors import require


def copy_notebooks(folder: Path) -> list[str]:
    """Return the names of those that were copied. One that is there already is left as it is."""
    folder.mkdir(parents=True, exist_ok=True)
    copied = []
    for notebook in sorted(Path(_native.__file__).with_name("notebooks").glob("*.ipynb")):
        try:
            with open(folder / notebook.name, "xb") as copy:
                copy.write(notebook.read_bytes())
        except FileExistsError:
            continue
        copied.append(notebook.name)
    return copied


def launch(folder: Path, options: Sequence[str]) -> NoReturn:
    require("jupyterlab", "lab")
    print(f"Copied {len(copy_notebooks(folder))} new notebooks to {folder}", flush=True)
    os.chdir(folder)
    tour = "--LabApp.default_url=/lab/tree/tour.ipynb"
    os.execv(sys.executable, [sys.executable, "-m", "jupyterlab", tour, *options])
