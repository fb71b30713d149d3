"""A workbench's ops: where definitions wait as drafts, and how they reach the native registry."""

import gc
from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any

from workbench import _native, errors
from workbench.code import origins
from workbench.code.probes import Probe
from workbench.kernels.base import Attachable
from workbench.runtime import extensions, files, looking
from workbench.runtime.attachments import Use
from workbench.runtime.cells import Cell, notebook
from workbench.runtime.definition import Definition
from workbench.runtime.drafts import Draft
from workbench.runtime.events import Events, some
from workbench.runtime.examples import Example, KeptExample, Note
from workbench.runtime.files import FileRun, Load
from workbench.runtime.fingerprints import Fingerprint
from workbench.runtime.lineage import Lineage, Notice, Step, left_behind
from workbench.runtime.locks import Lock, WeakSet, uninterrupted
from workbench.runtime.program import Program

CATALOGS: "WeakSet[Catalog]" = WeakSet()


class Catalog:
    def __init__(self) -> None:
        self.native = _native.Registry()
        self.lineages: dict[str, Lineage] = {}
        #: Held to change anything here. Calls never take it unless there is a draft to commit.
        self.lock = Lock()
        self.closed = False
        self.events = Events()
        #: Given a module that is imported the ordinary way: whether a source speaks for its file.
        self.is_loaded: Callable[[dict[str, Any]], bool] = lambda _: False
        #: Told of each revision that a cell or a script makes.
        self.on_commit: Callable[[Fingerprint], None] = lambda _: None
        self._drafts: dict[str, Draft] = {}
        #: For a script's draft, what its code reached when it was written.
        self._written: dict[str, Fingerprint] = {}
        self._loading: dict[str, set[Load]] = {}
        #: Each lineage's list, so that the end of a cell asks one question of them all.
        self._bound: list[list[Probe]] = []
        self._rolled_back = False
        #: Warnings that came up under the lock, for `warn` or `take_warnings`.
        self._warnings: list[str] = []
        CATALOGS.add(self)

    def require_open(self) -> None:
        if self.closed:
            raise errors.StaleError("This workbench is closed. Make another with wb.Workbench().")

    def lineage(self, name: str) -> Lineage:
        with self.lock:
            if name not in self.lineages:
                self.lineages[name] = Lineage(name, self.native.entry(name), self.lineages)
                self._bound.append(self.lineages[name].bound)
            return self.lineages[name]

    def add_warnings(self, warnings: list[str]) -> None:
        self._warnings += warnings

    def take_warnings(self) -> list[str]:
        warnings, self._warnings = self._warnings, []
        return warnings

    def warn(self) -> None:
        for message in [] if looking.active() else self.take_warnings():
            errors.warn(message)

    # Defining

    def load(self) -> Load | None:
        """The load that this thread is in the middle of."""
        load = files.current_load.get()
        return load if load and load.catalog is self else None

    def file_run(self) -> tuple[Load, FileRun] | None:
        """Where a definition made now belongs, if that is a file of a source."""
        namespace, load = origins.importing_module(), self.load()
        if namespace is None:
            return None
        if load and id(namespace) in load.runs:
            return load, load.runs[id(namespace)]
        # A second copy of a source's file is heard out and then ignored.
        return (Load(None), FileRun("", namespace)) if self.is_loaded(namespace) else None

    def define(self, definition: Definition) -> Lineage:
        self.require_open()
        name, lineage = definition.name, self.lineage(definition.name)
        if place := self.file_run():
            place[0].define(place[1], definition)
            if place[0].catalog is self:
                self.expect(place[0], name)
            return lineage
        cell = notebook.current_cell()
        with self.lock:
            earlier = self._drafts.get(name)
            if cell is None and earlier and not earlier.lacks(definition):
                self._commit(lineage, ended=True, fingerprint=self._written.get(name))
            draft = self._draft(lineage, cell)
            newest = self.newest(lineage) if draft.own or draft.base else None
            twice = draft.define(definition, newest)
            draft.importing = origins.importing_frame()
            self._drafted(lineage, draft)
        if twice:
            errors.warn(files.defined_twice(name, "this cell"))
        self.warn()
        return lineage

    def attach(self, lineage: Lineage, value: Attachable) -> None:
        place = self.file_run()
        if place and lineage.name in place[0]:
            place[0].attach(place[1], lineage.name, value)
        elif not place or place[0].catalog is self:
            with self.lock:
                # What does not fit must leave no draft behind.
                value.fit(self.definition(lineage).schema)
                draft = self._draft(lineage, notebook.current_cell())
                draft.attach(value)
                self._drafted(lineage, draft)
            self.warn()

    def use(self, lineage: Lineage, name: str | None) -> None:
        with self.lock:
            if self.file_run() or lineage.name in self._drafts:
                return self.attach(lineage, Use(name))
            program = self._registered(lineage)  # In place, so that a rollback goes on.
            for stand_in in program.kept.stand_ins.values():
                stand_in.watch.take_changed()  # The user has chosen with the data as it is now.
            definition = program.definition.attach(Use(name), own=False)
            fingerprint = replace(program.fingerprint, definition=definition)
            program.adopt(fingerprint, frozen=program.frozen)
            lineage.note_change()
            lineage.touch_dependents()
        self.events.touch()

    def add_example(self, lineage: Lineage, example: Example | Note) -> None:
        place, cell = self.file_run(), notebook.current_cell()
        if place and (lineage.name in place[0] or place[0].catalog is not self):
            place[1].examples.append((lineage.name, example))
            return
        with self.lock:
            draft = self._drafts.get(lineage.name)
            new = KeptExample(example, cell or draft, own=bool(draft and draft.own))
            lineage.given = [*(old for old in lineage.given if not new.replaces(old)), new]
        self.events.touch()

    def definition(self, lineage: Lineage) -> Definition:
        """The newest definition that this thread can see. Looking at it commits nothing."""
        if (load := self.load()) and lineage.name in load:
            return load.definition(lineage.name)
        draft = self._drafts.get(lineage.name)
        return draft.definition if draft else self._registered(lineage).definition

    def newest(self, lineage: Lineage) -> Definition | None:
        try:
            return self.definition(lineage)
        except errors.StaleError:
            return None

    def _given(self, lineage: Lineage) -> list[Example | Note]:
        """With those of a load on this thread in place of the committed ones."""
        if (load := self.load()) and lineage.name in load:
            return load.examples()[lineage.name]
        return [kept.example for kept in lineage.given]

    def examples(self, lineage: Lineage) -> list[Example]:
        return [each for each in self._given(lineage) if isinstance(each, Example)]

    def notes(self, lineage: Lineage) -> dict[str, Any]:
        return {each.digest: each.value for each in self._given(lineage) if isinstance(each, Note)}

    def renew(self, lineage: Lineage, kernel: Attachable) -> None:
        """Commit a kernel that was read again from its files, in the place of the one before."""
        with self.lock:
            self.finish_draft(lineage)
            current = self._registered(lineage)
            if old := current.definition.attached.get(kernel.label):
                definition = current.definition.keeping({kernel.label: replace(old, value=kernel)})
            else:
                definition = current.definition.attach(kernel, own=False)
            self.swap([Step.to(lineage, current.fingerprint.revised(definition), current)])

    def _draft(self, lineage: Lineage, cell: Cell | None) -> Draft:
        if lineage.name in self._drafts and self._drafts[lineage.name].cell is not cell:
            self._commit(lineage, ended=True)
        return self._drafts.setdefault(lineage.name, Draft(cell, lineage.current))

    def _drafted(self, lineage: Lineage, draft: Draft) -> None:
        self._flag(lineage)
        lineage.touch_dependents()
        if draft.cell is None:
            # If a loop redefines the op before using it, its variables will have moved on by then.
            written = self._written[lineage.name] = self._resolve(
                lineage, [], ended=True, failed=False
            )
            self.on_commit(written)
            self._warnings += lineage.begin_watching(written)
            if lineage.current and lineage.current.fingerprint.digest != written.digest:
                self._warnings += left_behind([lineage])
        elif draft.definition.added:  # The rest of the cell may change what they stand in for.
            self._warnings += lineage.begin_watching(
                Fingerprint.of(draft.definition, lineage.fingerprint)
            )
        self.events.touch()

    # Using

    def settle(self, lineage: Lineage) -> None:
        """Commit the op's draft, because something is about to use the op."""
        if not lineage.entry.pending:
            return
        with self.lock:
            draft = self._drafts.get(lineage.name)
            if draft and draft.uncommitted:
                self._commit(lineage, ended=draft.cell is None)
            notice = lineage.notice
            if not looking.active():
                lineage.notice = None
            self._flag(lineage)
        if notice and not looking.active():
            notice.deliver()
        self.warn()

    def settle_for_call(self, lineage: Lineage) -> None:
        """Also warn of a kernel that is out of date, which merely looking must not."""
        self.settle(lineage)
        if not lineage.touched:
            return
        for original in lineage.originals():
            if self.lineages.get(original.name) is original:  # It may be another workbench's.
                self.settle(original)
        with self.lock:
            lineage.touched = looking.active()
            self._flag(lineage)
        lineage.warn_if_older()

    def settle_all(self) -> None:
        for name in list(self._drafts):
            self.settle(self.lineages[name])

    def current(self, lineage: Lineage) -> Program:
        """The revision that a call from this thread would run."""
        if preview := self.preview(lineage):
            return preview[0]
        self.settle(lineage)
        return self._registered(lineage)

    def preview(self, lineage: Lineage) -> tuple[Program, _native.Holder] | None:
        """For the thread that is loading the op's file: the file's version, and a holder of it."""
        load, name = self.load(), lineage.name
        if load is None or name not in self._loading or load not in self._loading[name]:
            return None
        if name not in load.previews:
            fingerprint = Fingerprint.of(load.definition(name))
            program = Program(fingerprint, lineage.last_number + 1)
            load.previews[name] = program, lineage.open_holder({}, program, listed=False)
        return load.previews[name]

    def _registered(self, lineage: Lineage) -> Program:
        while (program := lineage.current) is None:
            with self.lock:  # A swap on another thread may be half recorded.
                lineage.entry.require_registered()
        return program

    def expect(self, load: Load, name: str) -> None:
        with self.lock:
            self._loading.setdefault(name, set()).add(load)
            self._flag(self.lineages[name])

    def stop_expecting(self, load: Load) -> None:
        with self.lock:
            for name in [name for name, loads in self._loading.items() if load in loads]:
                self._loading[name].discard(load)
                if not self._loading[name]:
                    del self._loading[name]
                self._flag(self.lineages[name])

    def notify(self, names: Iterable[str], notice: Notice) -> None:
        with self.lock:
            for lineage in map(self.lineage, names):
                lineage.notice = notice
                self._flag(lineage)

    def is_waiting(self, lineage: Lineage) -> bool:
        """Whether a draft or a load has a definition of the op that is not committed."""
        draft = self._drafts.get(lineage.name)
        return bool(draft and draft.uncommitted) or lineage.name in self._loading

    def _flag(self, lineage: Lineage) -> None:
        to_tell = lineage.notice is not None or lineage.touched
        lineage.entry.pending = self.is_waiting(lineage) or to_tell
        lineage.note_change()

    # Committing

    def finish_draft(self, lineage: Lineage) -> None:
        """End the op's draft, if it has one, before something else changes the op."""
        if lineage.name in self._drafts:
            self._commit(lineage, ended=True)

    def end_cell(self, cell: Cell | None, *, failed: bool) -> list[str]:
        """Commit the cell's drafts and follow the names that it rebound. Return the warnings."""
        with self.lock:
            for name, draft in self._drafts.copy().items():
                if draft.cell is cell or draft.cell is None:
                    self._commit(self.lineages[name], ended=True, failed=failed)
            quiet = not (self._rolled_back or _native.any_probe_fails(self._bound))
            if quiet or notebook.runs_beside(cell):  # That one may be halfway through its changes.
                return self.take_warnings()
            settled = [each for name, each in self.lineages.items() if name not in self._drafts]
            rebound = [(each, each.current) for each in settled if each.is_rebound(cell)]
            steps = [Step.to(each, p.fingerprint.revised(), p) for each, p in rebound if p]
            self.swap(steps)
            self._rolled_back = any(each.rolled_back for each in self.lineages.values())
            for step in steps:
                self.on_commit(step.program.fingerprint)
        return self.take_warnings()

    def _resolve(self, lineage: Lineage, warnings: list[str], **how: bool) -> Fingerprint:
        latest = self._written.get(lineage.name, lineage.fingerprint)
        return self._drafts[lineage.name].resolve(latest, warnings, **how)

    def _commit(
        self,
        lineage: Lineage,
        *,
        ended: bool,
        failed: bool = False,
        fingerprint: Fingerprint | None = None,
    ) -> None:
        draft, warnings = self._drafts[lineage.name], self._warnings
        fingerprint = fingerprint or self._resolve(lineage, warnings, ended=ended, failed=failed)
        self.on_commit(fingerprint)
        lineage.keep_watching(fingerprint, draft.definition)
        number = draft.made.number if draft.made else None
        program = lineage.program_for(fingerprint, draft.base, draft.made, number=number)
        if draft.own and program is draft.base:
            program.kept.reread()
        with uninterrupted():
            self.swap([Step(lineage, program, fingerprint, draft.made)])
            draft.made = draft.made if program is draft.base else program
            draft.uncommitted = False
            lineage.from_file &= draft.own is None
            if ended:
                self._forget_draft(lineage)
            self._flag(lineage)

    def _forget_draft(self, lineage: Lineage) -> None:
        self._drafts.pop(lineage.name, None)
        self._written.pop(lineage.name, None)

    def swap(
        self, steps: list[Step], remove: dict[str, str] | None = None, *, force: bool = True
    ) -> None:
        """Make all of the steps and removals at once. `remove` has the reason for each name."""
        if not steps and not remove:
            return
        ended = []
        with self.lock, uninterrupted():
            self._before_ending(remove or ())
            self.native.apply(
                add=[s.program.native for s in steps if s.lineage.current is None],
                replace=[s.program.native for s in steps if s.lineage.current is not None],
                remove=remove or {},
                force=force,
            )
            news: dict[str, list[str]] = {"removed": sorted(remove or ())}
            edited = [s.lineage for s in steps if s.lineage.current not in (None, s.program)]
            self._warnings += left_behind(edited)
            for lineage, program, fingerprint, undo in steps:
                if lineage.current is not program:
                    kind = "changed" if fingerprint else "rolled back"
                    revision = f"{lineage.name} (revision {program.number})"
                    news.setdefault(kind if lineage.current else "added", []).append(revision)
                lineage.install(program, fingerprint, undo)
                self._warnings += lineage.begin_watching(fingerprint) if fingerprint else []
            swapped = {step.lineage for step in steps}
            for lineage in swapped:
                for each in {lineage, *lineage.dependents}:
                    each.note_originals(lambda op: op in swapped or not self.is_waiting(op))
                lineage.touch_dependents()
            for name in remove or ():
                ended.append(self.lineages[name].end())
            for kind, names in news.items():
                if names:
                    self.events.emit(kind, some(names))
            self.events.touch()

    def _before_ending(self, names: Iterable[str]) -> None:
        for listener in extensions.before_ending:
            for name in list(names):
                listener(self.lineages[name])

    # Going back

    def rollback(self, lineage: Lineage, number: int | None) -> None:
        with self.lock:
            self.finish_draft(lineage)
            current = self._registered(lineage)
            program = lineage.before(current) if number is None else lineage.revision(number)
            if program is None:
                raise errors.NotFoundError(
                    f"[{lineage.name}] keeps no revision before {current.number} to go back to."
                )
            if program is not current:
                self._rolled_back = True
                self.swap([Step(lineage, program, None)])
        self.warn()

    def withdraw(self, lineage: Lineage, part: str) -> None:
        """Take one part away from a dialect's op, and the op if that was all of it."""
        with self.lock:
            self.finish_draft(lineage)
            current = lineage.current
            if current is None or part not in current.definition.parts:
                return
            rest = {kind: each for kind, each in current.definition.parts.items() if kind != part}
            if not rest:
                return self.unregister(lineage, force=True)
            fingerprint = Fingerprint.of(current.definition.with_parts(rest), current.fingerprint)
            self.swap([Step.to(lineage, fingerprint)])

    def unregister(self, lineage: Lineage, *, force: bool) -> None:
        if not force and self.native.users(lineage.name):
            gc.collect()  # A holder that only a dead cycle refers to is not a user.
        with self.lock:
            self.finish_draft(lineage)
            self.swap([], {lineage.name: "it was unregistered"}, force=force)
        lineage.close_holders("its op was unregistered")

    def close_holders(self, reason: str) -> None:
        for lineage in list(self.lineages.values()):
            lineage.close_holders(reason)

    def clear(self, reason: str) -> None:
        ended = []
        with self.lock, uninterrupted():
            if extensions.before_ending:
                self.settle_all()
            self._before_ending(self.lineages)
            self.native.clear(reason)
            for lineage in self.lineages.values():
                ended.append(lineage.end())
                lineage.claims = {}
                self._forget_draft(lineage)
                self._flag(lineage)
