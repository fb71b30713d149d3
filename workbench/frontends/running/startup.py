"""A copy of this file is the `sitecustomize` of each Python process under `workbench run`.

The simulation begins as soon as the program has imported PyTorch, Triton or the workbench. So a
process that needs none of them starts as fast as ever, and variables that it sets first count.
"""

import importlib.machinery
import importlib.util
import os
import sys
from typing import Any

_PACKAGES = ("torch", "triton", "workbench")


class _Finder:
    def __init__(self, folder: str) -> None:
        self._folder, self._is_importing = folder, False

    def find_spec(self, name: str, *_: object) -> Any:
        if name not in _PACKAGES or self._is_importing:
            return None
        self._is_importing = True
        try:
            spec: Any = importlib.util.find_spec(name)
        finally:
            self._is_importing = False
        if spec and spec.origin:
            execute = spec.loader.exec_module
            spec.loader.exec_module = lambda module: self._execute(execute, module)
        return spec

    def _execute(self, execute: Any, module: Any) -> None:
        was_importing, self._is_importing = self._is_importing, True
        try:
            execute(module)
        finally:
            self._is_importing = was_importing
        if not was_importing and self in sys.meta_path:
            sys.meta_path.remove(self)
            importlib.import_module("workbench.frontends.running.inside").begin(self._folder)


def _install(folder: str) -> None:
    sys.path[:] = (each for each in sys.path if each != folder)
    sys.meta_path.insert(0, _Finder(folder))
    hidden = importlib.machinery.PathFinder.find_spec("sitecustomize")
    if hidden and hidden.loader:
        hidden.loader.exec_module(importlib.util.module_from_spec(hidden))


if __name__ == "sitecustomize":
    _install(os.path.dirname(__file__))
