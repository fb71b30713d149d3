"""Finding the IPython shell, if there is one. IPython itself is never imported."""

import sys
import weakref
from typing import Any

from workbench.errors import WorkbenchError
from workbench.runtime.cells import notebook

_shells: "weakref.WeakSet[Any]" = weakref.WeakSet()


def install() -> None:
    notebook.connect = connect
    connect()


def connect() -> bool:
    """Hook into the running shell, and say whether there is one."""
    # `get_ipython` imports, which could break an import of IPython that another thread has begun.
    cls = getattr(sys.modules.get("IPython.core.interactiveshell"), "InteractiveShell", None)
    shell: Any = cls.instance() if cls and cls.initialized() else None
    if shell is not None and shell not in _shells:
        from workbench.frontends import cell_hooks, magics, tracebacks

        _shells.add(shell)
        WorkbenchError._render_traceback_ = tracebacks.render  # type: ignore[attr-defined]
        cell_hooks.CellHooks(shell)
        shell.register_magic_function(magics.kernel, "cell")
        shell.register_magic_function(magics.workbench, "line")
    return shell is not None
