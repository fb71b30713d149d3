"""What files define while they are being loaded. None of it is visible until it is committed."""

import os
from collections import defaultdict
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from typing import Any

from workbench import _native
from workbench.code.origins import display_path
from workbench.errors import LoadError
from workbench.kernels.base import Attachable
from workbench.runtime.definition import Definition
from workbench.runtime.examples import Example, Note
from workbench.runtime.fingerprints import Fingerprint
from workbench.runtime.hooks import Hook
from workbench.runtime.program import Program

#: A saved module's list of the ops that it has only because its own ops call them.
COPIES = "__copied_ops__"


@dataclass(eq=False)
class FileRun:
    """What one run of one file contributed."""

    path: str
    namespace: dict[str, Any]
    definitions: dict[str, Definition] = field(default_factory=dict)
    #: What it attached to ops that other files of the source define, with their names.
    attached: list[tuple[str, Attachable]] = field(default_factory=list)
    examples: list[tuple[str, Example | Note]] = field(default_factory=list)
    hooks: list[Hook] = field(default_factory=list)

    def has_copy(self, name: str) -> bool:
        return name in self.namespace.get(COPIES, ())

    @property
    def names(self) -> set[str]:
        return {*self.definitions, *(name for name, _ in [*self.attached, *self.examples])}


class Load:
    """One attempt to load a source, seen only by the thread that makes it."""

    def __init__(self, catalog: object) -> None:
        self.catalog = catalog
        self.runs: dict[int, FileRun] = {}
        self.warnings: list[str] = []
        #: For ops that a file uses while it runs.
        self.previews: dict[str, tuple[Program, _native.Holder]] = {}
        #: Holders that files made, which stay on their preview until the commit.
        self.holders: list[tuple[str, _native.Holder]] = []
        #: Several, if each has a different part of the op.
        self._definers: dict[str, list[FileRun]] = {}
        self._attached: defaultdict[str, list[Attachable]] = defaultdict(list)

    def __contains__(self, name: str) -> bool:
        return name in self._definers

    def include(self, run: FileRun) -> None:
        """Count a run that is about to start, or one kept from the last load."""
        self.runs[id(run.namespace)] = run
        for name in run.definitions:  # A kept run was checked against the others when it ran.
            self._definers.setdefault(name, []).append(run)
        for name, value in run.attached:
            self._attached[name].append(value)

    def exclude(self, run: FileRun) -> None:
        """Forget a run that failed. Its importer may catch the error and carry on."""
        self.runs.pop(id(run.namespace), None)
        for name in run.definitions:
            if rest := [other for other in self._definers.pop(name, ()) if other is not run]:
                self._definers[name] = rest
        for name, value in run.attached:
            self._attached[name].remove(value)

    def define(self, run: FileRun, definition: Definition) -> None:
        name, earlier = definition.name, run.definitions.get(definition.name)
        if earlier and definition.complements(earlier):
            definition = replace(definition, attached=earlier.attached)
        elif earlier:
            self.warnings.append(defined_twice(name, os.path.basename(run.path)))
        definition = definition.completed_by(earlier)
        self._claim(definition, run)
        run.definitions[name] = definition
        self.previews.pop(name, None)

    def attach(self, run: FileRun, name: str, value: Attachable) -> None:
        value.fit(self.definition(name).schema)
        if run in self._definers[name] and (self._definers[name] == [run] or self._has_copy(name)):
            run.definitions[name] = run.definitions[name].attach(value, own=True)
        else:
            run.attached.append((name, value))
            self._attached[name].append(value)
        self.previews.pop(name, None)

    def definition(self, name: str) -> Definition:
        written = [run.definitions[name] for run in self._owners(name)]
        parts = {kind: part for each in written for kind, part in each.parts.items()}
        attached = {label: a for each in written for label, a in each.attached.items()}
        definition = replace(written[0], attached=attached).with_parts(parts)
        for value in self._attached.get(name, ()):
            definition = definition.attach(value, own=True)
        return definition

    def _has_copy(self, name: str) -> bool:
        return any(run.has_copy(name) for run in self._definers[name])

    def _owners(self, name: str) -> list[FileRun]:
        """Return the files whose definitions count. If all have copies, those must agree."""
        first, *others = runs = self._definers[name]
        if owners := [run for run in runs if not run.has_copy(name)]:
            return owners
        digests = [Fingerprint.of(run.definitions[name]).first.digest for run in others and runs]
        if differing := [run for run, d in zip(runs, digests, strict=False) if d != digests[0]]:
            raise claimed_twice(name, first.path, differing[0].path)
        return [first]

    def examples(self) -> defaultdict[str, list[Example | Note]]:
        found = defaultdict(list)
        for name, example in (pair for run in self.runs.values() for pair in run.examples):
            found[name].append(example)
        return found

    def _claim(self, definition: Definition, run: FileRun) -> None:
        name = definition.name
        # One file may be reached both directly and through a link.
        others = [other for other in self._definers.get(name, ()) if other.path != run.path]
        for other in others:
            is_copy = run.has_copy(name) or other.has_copy(name)
            if not (is_copy or definition.complements(other.definitions[name])):
                raise claimed_twice(name, other.path, run.path)
        self._definers[name] = [*others, run]


current_load: ContextVar[Load | None] = ContextVar("current_load", default=None)


def defined_twice(name: str, where: str) -> str:
    return f"[{name}] is defined twice in {where}, and only the last counts. Rename one of them."


def claimed_twice(name: str, first: str, second: str) -> LoadError:
    return LoadError(
        f"[{name}] is defined in both {display_path(first)} and {display_path(second)}. "
        "Rename one of them.",
        path=second,
    )
