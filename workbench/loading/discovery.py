"""Which files a path stands for, and which file an import names."""

import errno
import functools
import os
from collections.abc import Mapping
from typing import NamedTuple

from workbench.code import origins
from workbench.code.origins import display_path
from workbench.errors import LoadError
from workbench.loading.disk import MAX_FILES, Disk, Listing, Unreadable

PATH_VARIABLES = ("WORKBENCH_OP_PATH", "ASCEND_CUSTOM_OPP_PATH")
_NOT_OPS = ("conftest.py", "setup.py")


class Target(NamedTuple):
    """Something to import: a file, a package's `__init__.py`, or a plain folder."""

    path: str
    #: For a package or a folder, the folder that its modules are in.
    folder: str | None = None

    @property
    def has_code(self) -> bool:
        return self.path != self.folder

    @property
    def location(self) -> str:
        return self.folder or self.path


class Entry(NamedTuple):
    """A target that a source runs, and the folders in which its absolute imports look."""

    target: Target
    roots: tuple[str, ...]


def normalise(path: object) -> str:
    if not isinstance(path, str | bytes | os.PathLike):
        raise LoadError(f"Cannot load {path!r}. Give the path of a file, a folder or a package.")
    text = os.fsdecode(path)
    if not text or "\0" in text:
        raise LoadError(f"Cannot load {text!r}, which is not a path.")
    return os.path.abspath(os.path.expanduser(text))


def environment_paths(variables: Mapping[str, str]) -> tuple[str, ...]:
    values = (variables.get(name, "") for name in PATH_VARIABLES)
    entries = (entry.strip() for value in values for entry in value.split(os.pathsep))
    return tuple(dict.fromkeys(normalise(entry) for entry in entries if entry))


def unreadable(path: str, problem: Unreadable) -> LoadError:
    error = LoadError(f"Cannot load {display_path(path)}: {problem.reason}.", path=path)
    error.__cause__ = OSError(problem.code, problem.reason, path)
    return error


def entries_of(paths: tuple[str, ...], disk: Disk) -> list[Entry]:
    entries: dict[str, Entry] = {}
    for path in paths:
        for entry in _entries_of(path, disk):
            # A link beside its target is the same file, not a rival for its names.
            linked = len(paths) > 1 or disk.listing(path).links
            entries.setdefault(
                os.path.realpath(entry.target.path) if linked else entry.target.path, entry
            )
    return list(entries.values())


def _entries_of(path: str, disk: Disk) -> list[Entry]:
    listing = disk.list(path)
    if isinstance(listing, Unreadable):
        if listing.code != errno.ENOTDIR:
            raise unreadable(path, listing)
        if not path.lower().endswith(".py"):
            raise LoadError(
                f"Cannot load {display_path(path)}: it is not a Python file. "
                "Give a .py file, a folder or a package.",
                path=path,
            )
        folder, name = os.path.split(path)
        target = Target(path, folder if name == "__init__.py" else None)
        return [Entry(target, _roots(folder, disk))]

    if len(listing.files) > MAX_FILES:
        raise too_many_files(path)
    targets = [folder_target(path, disk)] + [
        folder_target(each.path, disk) if each.folder else each for each in _within(path, listing)
    ]
    roots = _roots(path, disk)
    return [Entry(target, roots) for target in targets if target.has_code]


@functools.lru_cache(maxsize=32)
def _within(folder: str, listing: Listing) -> list[Target]:
    """What may hold ops, in order. A reload asks again, and seldom of a different listing."""
    return [
        Target(path := os.path.join(folder, name), path if name in listing.folders else None)
        for name in sorted(listing.files.difference(_NOT_OPS) | listing.folders)
        if not name.startswith(("_", "test_"))
    ]


def too_many_files(path: str) -> LoadError:
    return LoadError(
        f"Cannot load {display_path(path)}: it has more than the limit of {MAX_FILES:,} Python "
        "files. Load a folder that holds only ops.",
        path=path,
    )


def _roots(folder: str, disk: Disk) -> tuple[str, ...]:
    top = folder
    while is_package(top, disk) and top != os.path.dirname(top):
        top = os.path.dirname(top)
    libraries = origins.library_folders()
    return tuple(
        root for root in dict.fromkeys([folder, top]) if os.path.realpath(root) not in libraries
    )


def is_package(folder: str, disk: Disk) -> bool:
    """Whether the folder is a package of the user's, whose `__init__.py` runs before its files."""
    return disk.listing(folder).is_package and not origins.is_installed(folder)


def folder_target(folder: str, disk: Disk) -> Target:
    has_code = disk.listing(folder).is_package
    return Target(os.path.join(folder, "__init__.py") if has_code else folder, folder)


def find(folder: str, name: str, disk: Disk) -> Target | None:
    """What `name` is inside `folder`, in Python's order: a package, a file, a plain folder."""
    listing = disk.listing(folder)
    if name not in listing.folders and name + ".py" not in listing.files:
        return None
    path = os.path.join(folder, name)
    inner = folder_target(path, disk) if name in listing.folders else None
    if inner and inner.has_code:
        return inner
    return Target(path + ".py") if name + ".py" in listing.files else inner
