"""Keeping a workbench's ops on the newest versions of the ordinary modules that they use."""

import os
import sys
from dataclasses import is_dataclass, replace
from types import ModuleType
from typing import Any

from workbench.code.bytecode import usage_of
from workbench.errors import LoadError, WorkbenchError
from workbench.loading import imported, names
from workbench.loading.disk import Disk
from workbench.loading.loader import Loader
from workbench.loading.source import SourceState
from workbench.runtime.cells import notebook
from workbench.runtime.claims import Changes
from workbench.runtime.definition import read_definition
from workbench.runtime.events import some
from workbench.runtime.fingerprints import Fingerprint
from workbench.runtime.lineage import Lineage, Notice, Step


class Homes:
    def __init__(self, loader: Loader) -> None:
        self._loader, self._catalog = loader, loader.catalog
        #: The modules that ops from cells and scripts reach.
        self._names: set[str] = set()
        self.error: LoadError | None = None
        self.notice = Notice(None)
        #: The files as they were when that error came.
        self._failed_on: list[Disk] = []
        self._catalog.on_commit = self._note
        imported.subscribers.add(self)

    def clear(self) -> None:
        self._names, self.error, self._failed_on = set(), None, []

    def _note(self, fingerprint: Fingerprint) -> None:
        snapshot = fingerprint.snapshot
        modules = {str(namespace.get("__name__")) for namespace in snapshot.namespaces()}
        for state in snapshot.functions.values():  # These may not have been imported yet.
            imports = usage_of(state.code).imports if state.users else ()
            self._names.update(
                n
                for name, taken, level in imports
                if not level
                for n in imported.names_of(name, taken)
            )
        if used := snapshot.watched_globals(vars(sys.modules["__main__"])):
            taken = (each for _, each in names.main_imports())  # A constant does not know its home.
            modules |= {each.module for each in taken if each.variable in {*used, "*"}}
        self._names.update(
            name for each in modules - self._names for name in imported.named_by(each)
        )

    def _roots(self, sources: list[SourceState]) -> set[str]:
        names = set() if notebook.autoreloads() else self._names
        return names.union(*(source.outside | source.generation.outside for source in sources))

    def _is_in_a_source(self, path: str) -> bool:
        real = os.path.realpath(path)
        units = (
            u for source in self._loader.sources for u in source.generation.units.copy().values()
        )
        return any(unit.run.path == real for unit in units)

    def is_due(self, sources: list[SourceState]) -> bool:
        if self._failed_on and all(disk.is_current() for disk in self._failed_on):
            return False
        return bool(imported.due_files(self._roots(sources), self._is_in_a_source) or self.error)

    def refresh(self, sources: list[SourceState]) -> Changes:
        """For the ops from cells, and for those sources. A failure is kept in `error`."""
        catalog, roots = self._catalog, self._roots(sources)
        files = imported.due_files(roots, self._is_in_a_source)
        self.error, self._failed_on, self.notice.message = None, [], None
        if not files:
            return Changes()
        before = {lineage: lineage.current for lineage in list(catalog.lineages.values())}
        try:
            with self._loader.activate():
                refreshed = imported.refresh(roots, self._is_in_a_source)
            catalog.events.emit("reloaded", some(refreshed))
        except LoadError as error:
            self.error, self._failed_on = error, files
            catalog.events.emit("failed", str(error).partition("\n")[0])
        moved = [
            each for each in list(catalog.lineages.values()) if each.current is not before.get(each)
        ]
        return Changes(
            added=sorted(each.name for each in moved if before.get(each) is None),
            changed=sorted(each.name for each in moved if before.get(each)),
        )

    def follow_modules(self, old: dict[str, ModuleType]) -> None:
        """Move the ops off modules that have been replaced, or warn of those that cannot move."""
        if self._names.isdisjoint(old):
            return
        successors = {
            id(value): vars(sys.modules[name])[key]
            for name, module in old.items()
            for key, value in vars(module).items()
            if callable(value) and key in getattr(sys.modules.get(name), "__dict__", ())
        }
        catalog, retired = self._catalog, {id(vars(module)) for module in old.values()}
        with catalog.lock:
            catalog.add_warnings(catalog.end_cell(None, failed=False))
            for lineage in list(catalog.lineages.values()):
                if lineage.from_file or lineage.rolled_back or not _homes(lineage, retired):
                    continue
                try:
                    catalog.finish_draft(lineage)  # The module may have defined it again itself.
                    self._move(lineage, successors)
                except WorkbenchError as error:
                    catalog.add_warnings([str(error)])
                if left := _homes(lineage, retired):
                    catalog.add_warnings(
                        [
                            f"[{lineage.name}] still runs the old {some(left)}, "
                            "through an object or a subclass. Run the cell that made that again."
                        ]
                    )

    def _move(self, lineage: Lineage, successors: dict[int, Any]) -> None:
        """For an op whose kernel or rule is itself a module's, as after `wb.op(mylib.f)`."""
        current = lineage.current
        if current is None or current.definition.parts:
            return
        old, attached = current.definition, {}
        for label, each in old.attached.items():
            if is_dataclass(each.value) and (new := successors.get(id(each.value.code))):  # type: ignore[union-attr]
                each = replace(each, value=replace(each.value, code=new))  # type: ignore[type-var]
            attached[label] = each
        code = successors.get(id(old.code), old.code)
        definition = read_definition(code, old.name, *old.options).keeping(attached)
        self._catalog.swap([Step.to(lineage, current.fingerprint.revised(definition), current)])


def _homes(lineage: Lineage, retired: set[int]) -> list[str]:
    namespaces = lineage.fingerprint.snapshot.namespaces() if lineage.fingerprint else []
    return sorted(each["__name__"] for each in namespaces if id(each) in retired)
