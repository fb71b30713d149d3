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
from workbench.loading.loader import Loader
from workbench.loading.quiet import diverted_output
from workbench.loading.source import Attempt, SourceState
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

followers: "WeakSet[Follower]" = WeakSet()


class Follower:
    def __init__(self, loader: Loader) -> None:
        self._loader = loader
        self._watcher: Watcher | None = None
        #: Since the last report. None if there has been no reload worth a word.
        self._changes: Changes | None = None
        self._output: list[str] = []
        #: By the name of their op.
        self._files: dict[str, FollowedFiles] = {}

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
            followers.add(self)
            self.rewatch()
            loader.catalog.events.emit("watched", source.label)
        if failure:
            errors.warn(f"{failure}\nIt is watched, and loads once it is mended.")

    def unwatch(self, source: SourceState) -> None:
        source.watched = False
        self.rewatch()
        self._loader.catalog.events.emit("unwatched", source.label)

    def follow(self, name: str, files: FollowedFiles | None) -> None:
        """Watch these files for the op, in place of any others."""
        with self._loader.lock:
            self._loader.catalog.lineage(name).followed = files
            others = {other: each for other, each in self._files.items() if other != name}
            self._files = others | {name: files} if files else others
            followers.add(self)
            self.rewatch()

    def refresh_files(self) -> tuple[Changes, list[str]]:
        """What changed, and the ops whose files changed for the worse."""
        changed, failed = [], []
        with self._loader.lock:
            for name, files in self._files.items():
                lineage = self._loader.catalog.lineage(name)
                before = lineage.current
                if not files.wanted():
                    self.follow(name, None)
                elif files.refresh():
                    changed += [name] * (lineage.current is not before)
                    if files.error:
                        failed.append(name)
                        summary = str(files.error).partition("\n")[0]
                        self._loader.catalog.events.emit("failed", summary)
        return Changes(changed=sorted(changed)), failed

    def reload_files(self) -> Changes:
        changes, _ = self.refresh_files()
        for files in self._files.values():
            if files.error:
                raise files.error
        return changes

    def clear(self) -> None:
        self._files = {}
        self.stop()

    def rewatch(self) -> None:
        """Start, move or stop the watcher to match the sources."""
        if not self._watched() and not self._files:
            return self.stop()
        if self._watcher and self._watcher.alive:
            return self._watcher.restart()
        from workbench.loading.watcher import Watcher

        self._watcher = Watcher(self._folders, self._in_background)

    def stop(self) -> None:
        watcher, self._watcher = self._watcher, None
        if watcher:
            watcher.stop()

    def interrupt(self) -> None:
        if self._watcher:
            self._watcher.interrupt()

    def _watched(self) -> list[SourceState]:
        return [source for source in self._loader.sources if source.watched]

    def _all(self) -> list[SourceState | FollowedFiles]:
        return [*self._watched(), *self._files.values()]

    def _folders(self) -> set[str]:
        return {folder for each in self._all() for folder in each.seen.folders()}

    def _in_background(self) -> bool:
        with notebook.gate:
            if notebook.running:
                return False
            disk = Disk()
            if not all(each.seen.agrees_with(disk) for each in self._all()):
                with diverted_output() as output:
                    self.catch_up()
                self._output += [output.getvalue()] if notebook.connect() else []
        return True

    def _due(self, disk: Disk) -> list[SourceState]:
        watched = self._watched()
        due = [source for source in watched if not source.seen.agrees_with(disk)]
        # A name that two sources fought over may be free now.
        return due and due + [
            s for s in watched if s.error and not s.error.__cause__ and s not in due
        ]

    def catch_up(self) -> None:
        """Apply what has changed in all that is watched. A failure is kept, not raised."""
        self._catch_up_sources()
        changes, failed = self.refresh_files()
        for name in failed:
            files = self._files[name]
            self._tell(files, [name], f"{files.error}\nThe last good kernel stays.")
        if changes:
            self._changes = combine(self._changes or Changes(), changes)
        if changes or failed:
            self.rewatch()

    def _catch_up_sources(self) -> None:
        loader, deadline = self._loader, time.monotonic() + _PATIENCE
        while True:
            disk = Disk()
            with loader.lock, loader.attempts(self._due(disk), disk) as attempts:
                if not attempts:
                    return
                interrupted = False in [self._build(attempt) for attempt in attempts]
                patient = not interrupted and time.monotonic() < deadline
                if patient and interruptibly(functools.partial(_disk_moves, attempts)):
                    continue
                before = {attempt: attempt.source.error for attempt in attempts}
                unmoved = [a for a in attempts if a.source.seen.agrees_with(disk)]
                changes, _ = loader.conclude(attempts)
                for attempt in attempts:
                    message = str(attempt.error or "\n".join(attempt.update.load.warnings))
                    if message and not (attempt.error and attempt in unmoved):
                        self._tell(attempt.source, attempt.source.claims, message)
                if changes or any(before[a] and not a.error for a in attempts):
                    self._changes = combine(self._changes or Changes(), changes)
            return self.rewatch()

    def _build(self, attempt: Attempt) -> bool:
        try:
            self._loader.build(attempt)
        except KeyboardInterrupt:
            if attempt.error is None:
                raise
            return False
        return True

    def _tell(self, source: SourceState | FollowedFiles, ops: Iterable[str], message: str) -> None:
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
        for source in self._all():
            message, source.notice.message = source.notice.message, None
            problems += f"workbench: {message}\n" if message else ""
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
