"""Telling the user's own code, which may be edited, from installed code, which is not."""

import dis
import functools
import os
import site
import sys
import sysconfig
from collections.abc import Mapping
from types import FrameType, ModuleType
from typing import Any, Protocol

_PACKAGE = os.path.dirname(os.path.dirname(os.path.realpath(__file__)))

#: An import statement: the name, the names after `import` in a `from`, and the leading dots.
Import = tuple[str, tuple[str, ...], int]


class SourceLoader(Protocol):
    """The `__loader__` of a module of a loaded source. A reload replaces such a module whole."""

    def import_local(self, statement: Import) -> ModuleType | None:
        """What the statement gives, if it names one of the source's own modules."""


@functools.cache
def library_folders() -> tuple[str, ...]:
    paths = sysconfig.get_paths()
    folders = {paths["stdlib"], paths["purelib"], paths["platlib"], *site.getsitepackages()}
    return tuple(os.path.realpath(folder) for folder in folders)


@functools.lru_cache(maxsize=4096)
def is_installed(path: str) -> bool:
    real = os.path.realpath(path) + os.sep
    return not {"site-packages", "dist-packages"}.isdisjoint(real.split(os.sep)) or any(
        real.startswith(folder + os.sep) for folder in (*library_folders(), _PACKAGE)
    )


def is_ours(path: str) -> bool:
    return os.path.realpath(path).startswith(_PACKAGE + os.sep)


def display_path(path: str) -> str:
    """Relative to the working folder if it is inside that, so that messages are reproducible."""
    try:
        relative = os.path.relpath(path)
    except OSError:
        return path
    return path if relative.startswith(os.pardir) else relative


def source_loader(namespace: Mapping[str, Any]) -> SourceLoader | None:
    loader: SourceLoader | None = namespace.get("__loader__")
    return loader if hasattr(type(loader), "import_local") else None


def is_users(namespace: Mapping[str, Any]) -> bool:
    """Whether a module's globals are those of a notebook, a script or a module of the user's."""
    name = namespace.get("__name__")
    if name == "__main__" or source_loader(namespace):
        return True
    if isinstance(path := namespace.get("__file__"), str):
        return not is_installed(path)
    if folders := list(
        getattr(namespace.get("__spec__"), "submodule_search_locations", None) or ()
    ):
        return not any(map(is_installed, folders))  # A package with no `__init__.py`.
    # With no file it is built in, or part of an extension, unless it is the scope of an `exec`.
    return (
        "__builtins__" in namespace and str(name).partition(".")[0] not in sys.stdlib_module_names
    )


def is_users_class(cls: type) -> bool:
    module = sys.modules.get(getattr(cls, "__module__", None) or "")
    if module is None or module.__name__ == "builtins":
        # A class made in an `exec`, or one whose module has been unloaded.
        members = vars(cls).copy()
        scopes = [each.__globals__ for each in members.values() if hasattr(each, "__globals__")]
        from_statement = not members.keys().isdisjoint({"__weakref__", "__slots__"})
        return any(map(is_users, scopes)) if scopes else from_statement and module is not None
    return is_users(vars(module))


def importing_frame() -> FrameType | None:
    """The innermost module whose body is running on this thread."""
    frame: FrameType | None = sys._getframe(1)
    while frame and not (frame.f_code.co_name == "<module>" and frame.f_globals.get("__spec__")):
        frame = frame.f_back
    return frame


def importing_module() -> dict[str, Any] | None:
    frame = importing_frame()
    return frame.f_globals if frame else None


def has_failed(frame: FrameType) -> bool:
    """Whether a module's body has ended, and not by reaching its end."""
    try:
        frame.clear()
    except RuntimeError:  # It is still running.
        return False
    return not dis.opname[frame.f_code.co_code[frame.f_lasti]].startswith("RETURN_")
