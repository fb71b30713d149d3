"""`workbench config`: what a C or C++ program needs to embed the bridge."""

import os
import sys
import sysconfig
from collections.abc import Callable

from workbench import _native
from workbench.errors import UnsupportedError

_ROOT = os.path.dirname(os.path.abspath(_native.__file__))


def _python_library() -> str:
    variable = sysconfig.get_config_var
    plain = f"libpython{variable('LDVERSION')}{'.dylib' if sys.platform == 'darwin' else '.so'}"
    for name in (variable("INSTSONAME"), f"{plain}.1.0", plain):
        path = os.path.join(variable("LIBDIR") or "", name or plain)
        if not path.endswith(".a") and os.path.isfile(path):
            return path
    raise UnsupportedError(
        "This Python has no shared library, so a host cannot start it. "
        "Install one that has, or embed the bridge in a running Python."
    )


SETTINGS: dict[str, tuple[str, Callable[[], str]]] = {
    "cflags": ("the compiler's flags", lambda: f"-I{_ROOT}/include"),
    "libs": (
        "the linker's flags",
        lambda: f"-L{_ROOT}/lib -Wl,-rpath,{_ROOT}/lib -lworkbench_host",
    ),
    "python-library": ("for wb_config.python_library", _python_library),
    "python-executable": ("for wb_config.python_executable", lambda: sys.executable),
    "package-path": ("for wb_config.package_path", lambda: os.path.dirname(_ROOT)),
    "example": ("the folder of the example host", lambda: f"{_ROOT}/examples/host"),
}


def show(wanted: list[str] | None) -> None:
    for name in wanted or SETTINGS:
        print(("" if wanted else f"{name}: ") + SETTINGS[name][1]())
