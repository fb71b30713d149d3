"""A workbench's sources, and bringing them up to date with the disk."""

import contextlib
import os
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import AbstractContextManager
from typing import Any

from workbench import errors
from workbench.code import opening
from workbench.errors import LoadError
from workbench.loading import discovery, ordinary
from workbench.loading.disk import Disk
from workbench.loading.generation import Generation
from workbench.loading.source import Attempt, SourceState
from workbench.runtime import claims
from workbench.runtime.catalog import Catalog
from workbench.runtime.claims import Changes, Update
from workbench.runtime.files import Load
from workbench.runtime.locks import Lock, uninterrupted


class Loader:
    def __init__(
        self, catalog: Catalog, activate: Callable[[], AbstractContextManager[Any]]
    ) -> None:
        """`activate` makes the workbench current, so that a file's `@wb.op` comes to it."""
        self.catalog = catalog
        self.sources: list[SourceState] = []
        self.lock = Lock()
        self.activate = activate
        self._building: list[SourceState] = []
        catalog.is_loaded = self._speaks_for

    def source_for(self, path: object, variables: Mapping[str, str] = os.environ) -> SourceState:
        """The source for a path, or for the path variables. A new one is not listed yet."""
        self.catalog.require_open()
        paths = (
            discovery.environment_paths(variables) if path is None else (discovery.normalise(path),)
        )
        for source in (*self.sources, *self._building):
            if source.from_environment == (path is None) and (
                path is None or os.path.realpath(source.paths[0]) == os.path.realpath(paths[0])
            ):
                return source
        return SourceState(paths, from_environment=path is None)

    def load(self, source: SourceState, variables: Mapping[str, str] = os.environ) -> None:
        """Load or reload it, bringing back any of its ops that were unregistered."""
        with self.lock:
            paths = (
                discovery.environment_paths(variables) if source.from_environment else source.paths
            )
            if paths != source.paths:
                discovery.entries_of(paths, Disk())  # A wrong path must not replace good ones.
                source.paths = paths
            gone = [name for name in source.claims if not self.catalog.lineage(name).current]
            self.reload([source], gone)

    def reload(self, sources: list[SourceState], insist: Collection[str] = ()) -> Changes:
        with self.attempts(sources, Disk(), insist) as attempts:
            for attempt in attempts:
                self.build(attempt)
            changes, warnings = self.conclude(attempts)
        for message in warnings:
            errors.warn(message)
        self.catalog.warn()
        failures = [attempt.error for attempt in attempts if attempt.error]
        for other in failures[1:]:
            failures[0].add_note(f"Another source failed too: {other}")
        if failures:
            raise failures[0]
        return changes

    @contextlib.contextmanager
    def attempts(
        self, sources: list[SourceState], disk: Disk, insist: Collection[str] = ()
    ) -> Iterator[list[Attempt]]:
        """An attempt for each source. Those that are not accepted by the end leave no trace.

        Until then, Ctrl-C reaches only the files that run.
        """
        with self.lock, uninterrupted():
            for source in sources:
                if source in self._building:
                    raise LoadError(
                        f"{source.label} is being loaded, and cannot load or reload itself. "
                        "Move that call out of the file."
                    )
            attempts = [Attempt(self.catalog, source, disk, insist) for source in sources]
            try:
                yield attempts
            finally:
                for attempt in attempts:
                    if attempt.source.generation is not attempt.generation:
                        attempt.abandon()

    def build(self, attempt: Attempt) -> None:
        self._building.append(attempt.source)
        opening.install()
        try:
            with self.activate():
                attempt.build()
        finally:
            self._building.pop()

    def conclude(self, attempts: list[Attempt]) -> tuple[Changes, list[str]]:
        """Commit the attempts that worked, in one swap, so that ops can move between sources."""
        with self.catalog.lock:
            good = {attempt.update: attempt for attempt in attempts if not attempt.error}
            while conflict := claims.find_conflict(self.catalog, list(good)):
                good.pop(conflict[0]).error = conflict[1]
            plan = claims.Commit(self.catalog, list(good), "it is no longer defined in {}")
            plan.commit()
            for attempt in attempts:
                self._record(attempt)
        return plan.changes, [message for update in good for message in update.load.warnings]

    def _record(self, attempt: Attempt) -> None:
        source, new = attempt.source, attempt.generation
        if attempt.error:
            source.error, source.seen = attempt.error, new.disk
            self.catalog.events.emit("failed", str(attempt.error).partition("\n")[0])
            return
        before = source.generation.units
        ordinary.mirror([u for u in new.fresh if u.run.definitions or u.target.location in before])
        if new.fresh or source.error:
            self.catalog.events.emit("reloaded" if source.loaded else "loaded", source.label)
        attempt.accept()
        if source not in self.sources:
            self.sources = [*self.sources, source]

    def unload(self, source: SourceState) -> None:
        with self.lock, self.catalog.lock, uninterrupted():
            update = Update(source, source.claims, {}, Load(self.catalog))
            plan = claims.Commit(self.catalog, [update], "{} was unloaded")
            plan.commit()
            self.forget(source)
            self.catalog.events.emit("unloaded", source.label)
        for name in plan.changes.removed:
            self.catalog.lineage(name).close_holders("its source was unloaded")

    def forget(self, source: SourceState) -> None:
        """Drop the source and its modules, leaving its ops to the caller."""
        with self.lock:
            empty = Generation(source.table, Disk(), None)
            empty.take_over(source.generation)
            source.generation, source.claims, source.seen = empty, {}, Disk()
            source.watched, source.loaded, source.outside = False, False, set()
            source.error = source.notice.message = None
            self.sources = [other for other in self.sources if other is not source]

    def _speaks_for(self, namespace: dict[str, Any]) -> bool:
        """If a source has the module's file, reload that in place of a second definition.

        The source compiles the bytes on disk, where an import may run a stale `.pyc`.
        """
        path = ordinary.file_of(namespace)
        for source in self.sources if path else ():
            if any(unit.run.path == path for unit in list(source.table().units.values())):
                if source not in self._building:
                    self.reload([source], [n for n, c in source.claims.items() if c.path == path])
                return True
        ordinary.distrust_bytecode(namespace)
        return False
