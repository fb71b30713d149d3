"""Reloading watched sources unasked, and keeping what happened for the user to be told."""

import functools
import time
from collections.abc import Iterable
from typing import TYPE_CHECKING

from workbench import errors
from workbench.errors import LoadError
from workbench.loading import discovery
from workbench.loading.disk import Disk
from workbench.loading.followed import FollowedFiles
from workbench.loading.homes import Homes
from workbench.loading.loader import Loader
from workbench.loading.quiet import diverted_output
from workbench.loading.source import Attempt, SourceState
from workbench.runtime import limits
from workbench.runtime.cells import notebook
from workbench.runtime.claims import Changes, combine
from workbench.runtime.lineage import Notice
from workbench.runtime.locks import WeakSet, interruptibly

if TYPE_CHECKING:
    from workbench.loading.watcher import Watcher

# A save or a checkout passes through states that look like edits. Only time tells them apart.
_GRACE_FOR_LOST_FILE = 1.0
_GRACE_FOR_LOST_OP = 0.2
_PATIENCE = 5.0
#: How long a source may take to load while the notebook is idle, or beside a script.
BACKGROUND_SECONDS = 30.0

followers: "WeakSet[Follower]" = WeakSet()


class Follower:
    def __init__(self, loader: Loader) -> None:
        self._loader = loader
        self._watcher: Watcher | None = None
        #: Since the last report. None if there has been no reload worth a word.
        self._changes: Changes | None = None
        self._output: list[str] = []
        self._files: list[FollowedFiles] = []
        self.homes = Homes(loader)
        followers.add(self)

    def watch(self, source: SourceState) -> None:
        loader = self._loader
        loader.catalog.require_open()
        discovery.entries_of(source.paths, Disk())  # A wrong path is a mistake, not an edit.
        with loader.lock:
            try:
                loader.load(source)
                failure = None
            except LoadError as error:
                failure = error
                loader.sources = [*(s for s in loader.sources if s is not source), source]
            source.watched = True
            self.rewatch()
            loader.catalog.events.emit("watched", source.label)
        if failure:
            errors.warn(f"{failure}\nIt is watched, and loads once it is mended.")

    def unwatch(self, source: SourceState) -> None:
        source.watched = False
        self.rewatch()
        self._loader.catalog.events.emit("unwatched", source.label)

    def follow(self, files: FollowedFiles) -> None:
        with self._loader.lock:
            self._files = [*self._files, files]
            self.rewatch()

    def refresh_files(self) -> tuple[Changes, list[FollowedFiles]]:
        """What changed, and the files that changed for the worse."""
        changed, failed, catalog = set(), [], self._loader.catalog
        with self._loader.lock:
            for files in self._files:
                lineage = files.lineage
                before, newest = lineage.current, catalog.newest(lineage)
                if not files.is_wanted(newest):
                    self._files = [other for other in self._files if other is not files]
                elif files.refresh(newest):
                    changed |= {lineage.name} if lineage.current is not before else set()
                    if files.error:
                        failed.append(files)
                        catalog.events.emit("failed", str(files.error).partition("\n")[0])
        return Changes(changed=sorted(changed)), failed

    def reload(self) -> Changes:
        """Apply all that has changed, watched or not, and raise the first failure."""
        loader = self._loader
        with loader.lock:
            changes = self.homes.refresh(loader.sources)
            try:
                changes = combine(changes, loader.reload(loader.sources))
            finally:
                changes = combine(changes, self.refresh_files()[0])
                self.rewatch()
        current = (
            files for files in self._files if files.lineage.followed.get(files.label) is files
        )
        for error in filter(None, [self.homes.error, *(files.error for files in current)]):
            raise error
        return changes

    def clear(self) -> None:
        self._files = []
        self.homes.clear()
        self.stop()

    def rewatch(self) -> None:
        """Start or stop the watcher, as there is anything to watch or not."""
        if not self._watched() and not self._files:
            self.stop()
        elif not (self._watcher and self._watcher.alive):
            from workbench.loading.watcher import Watcher

            self._watcher = Watcher(self._is_due_when_idle, self._in_background)

    def stop(self) -> None:
        watcher, self._watcher = self._watcher, None
        if watcher:
            watcher.stop()

    def interrupt(self) -> None:
        if self._watcher:
            self._watcher.interrupt()

    def _watched(self) -> list[SourceState]:
        return [source for source in self._loader.sources if source.watched]

    def is_due(self) -> bool:
        """Whether `catch_up` has anything to do. It is quick."""
        watched = self._watched()
        return (
            not all(source.is_current() for source in watched)
            or not all(files.seen.is_current() for files in self._files)
            or self.homes.is_due(watched)
        )

    def _is_due_when_idle(self) -> bool:
        return not notebook.running and self.is_due()

    def _in_background(self) -> None:
        with notebook.gate:
            if notebook.running:
                return
            with diverted_output() as output, limits.allowing(BACKGROUND_SECONDS):
                self.catch_up()
            self._output += [output.getvalue()] if notebook.connect() else []
        if not notebook.connect():  # The script may never call an op, as its workers do that.
            self._loader.catalog.warn()

    def _due(self) -> list[SourceState]:
        watched = self._watched()
        due = [source for source in watched if not source.is_current()]
        # A name that two sources fought over may be free now.
        return due and due + [
            s for s in watched if s.error and not s.error.__cause__ and s not in due
        ]

    def catch_up(self) -> None:
        """Apply what has changed in all that is watched. A failure is kept, not raised."""
        if not self.is_due():
            return
        changes = Changes()
        with self._loader.lock:
            if self.homes.is_due(self._watched()):
                changes = self.homes.refresh(self._watched())
                if self.homes.error:
                    self._tell(
                        self.homes, list(self._loader.catalog.lineages), str(self.homes.error)
                    )
        self._catch_up_sources()
        in_files, failed = self.refresh_files()
        for files in failed:
            self._tell(files, [files.lineage.name], f"{files.error}\nThe last good kernel stays.")
        if changes := combine(changes, in_files):
            self._changes = combine(self._changes or Changes(), changes)

    def _catch_up_sources(self) -> None:
        loader, deadline = self._loader, time.monotonic() + _PATIENCE
        while True:
            disk = Disk()
            with loader.lock, loader.attempts(self._due(), disk) as attempts:
                if not attempts:
                    return
                interrupted = False in [self._build(attempt) for attempt in attempts]
                patient = not interrupted and time.monotonic() < deadline
                if patient and interruptibly(functools.partial(_disk_moves, attempts)):
                    continue
                before = {attempt: attempt.source.error for attempt in attempts}
                unmoved = [a for a in attempts if a.source.seen.agrees_with(disk) and before[a]]
                changes, _ = loader.conclude(attempts)
                for attempt in attempts:
                    message = str(attempt.error or "\n".join(attempt.update.load.warnings))
                    if message and not (attempt.error and attempt in unmoved):
                        self._tell(attempt.source, attempt.source.claims, message)
                if changes or any(before[a] and not a.error for a in attempts):
                    self._changes = combine(self._changes or Changes(), changes)
            return

    def _build(self, attempt: Attempt) -> bool:
        try:
            self._loader.build(attempt)
        except KeyboardInterrupt:
            if attempt.error is None:
                raise
            return False
        return True

    def _tell(
        self, source: SourceState | FollowedFiles | Homes, ops: Iterable[str], message: str
    ) -> None:
        source.notice.message = None
        source.notice = Notice(message)
        if not notebook.connect():  # With no next cell to show it in, the next call does.
            self._loader.catalog.notify(ops, source.notice)

    def report(self) -> tuple[str, str]:
        """What has happened since the last report: the news, and the problems."""
        changes, output = self._changes, self._output
        self._changes, self._output = None, []
        news = "".join(output) + ("" if changes is None else f"workbench: reloaded; {changes}\n")
        problems = ""
        notices = [s.notice for s in self._watched()] + [files.notice for files in self._files]
        for notice in [*notices, self.homes.notice]:
            message, notice.message = notice.message, None
            problems += f"workbench: {message}\n" if message else ""
        for message in self._loader.catalog.take_warnings():
            problems += f"workbench: {message}\n"
        return news, problems


def _disk_moves(attempts: list[Attempt]) -> bool:
    """Whether the files have changed since the attempts read them, or do so within the grace."""
    grace = 0.0
    if any(attempt.source.seen.lost_files(attempt.generation.disk) for attempt in attempts):
        grace = _GRACE_FOR_LOST_FILE
    elif any(attempt.takes_away for attempt in attempts):
        grace = _GRACE_FOR_LOST_OP
    elif sum(len(attempt.generation.fresh) for attempt in attempts) <= 1:
        return False
    deadline = time.monotonic() + grace
    while all(attempt.generation.disk.agrees_with(Disk()) for attempt in attempts):
        if time.monotonic() >= deadline:
            return False
        time.sleep(0.02)
    return True
