"""Committing what sources define: which names each file gets, keeps and gives up."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property

from workbench.cards.model import Card, Code, Table, Tags
from workbench.cards.shown import Shown
from workbench.code.origins import display_path
from workbench.errors import LoadError
from workbench.runtime import files
from workbench.runtime.catalog import Catalog
from workbench.runtime.definition import Definition
from workbench.runtime.events import some
from workbench.runtime.examples import KeptExample
from workbench.runtime.files import Load
from workbench.runtime.fingerprints import Fingerprint
from workbench.runtime.lineage import Claim, Lineage, Owner, Step
from workbench.runtime.locks import uninterrupted
from workbench.runtime.program import Program


@dataclass(frozen=True)
class Changes(Shown):
    """What a reload did.

    Attributes
    ----------
    added, changed, removed : list of str
        The names of the ops, sorted.
    """

    added: list[str] = field(default_factory=list)
    changed: list[str] = field(default_factory=list)
    removed: list[str] = field(default_factory=list)

    def __bool__(self) -> bool:
        return bool(self.added or self.changed or self.removed)

    def _card(self) -> Card:
        rows = [
            (Tags([verb]), Code(some(names, 50))) for verb, names in vars(self).items() if names
        ]
        return Card("reload", body=Table(("", "ops"), rows, "no op changed"))

    def __repr__(self) -> str:
        parts = [f"{verb} {some(names)}" for verb, names in vars(self).items() if names]
        return "; ".join(parts) or "no op changed"


def combine(first: Changes, second: Changes) -> Changes:
    """The net effect of two reloads."""
    added, removed = {*first.added}, {*first.removed}
    back, dropped = removed & {*second.added}, added & {*second.removed}
    changed = {*first.changed, *second.changed, *back} - added - {*second.removed}
    return Changes(
        added=sorted((added | {*second.added}) - back - dropped),
        changed=sorted(changed),
        removed=sorted((removed | {*second.removed}) - back - dropped),
    )


@dataclass(eq=False)
class Update:
    """All that one source claimed before, and all that it claims now."""

    owner: Owner
    old: Mapping[str, Claim]
    new: Mapping[str, Claim]
    load: Load
    #: Names that the files take back even though their definitions are unchanged.
    insist: Collection[str] = ()

    @cached_property
    def asserted(self) -> list[str]:
        old, insist = self.old, self.insist
        return sorted(n for n, claim in self.new.items() if old.get(n) is not claim or n in insist)

    @property
    def dropped(self) -> set[str]:
        return self.old.keys() - self.new.keys()


def find_conflict(catalog: Catalog, updates: list[Update]) -> tuple[Update, LoadError] | None:
    """An update that clashes with what other files would still define after them all."""
    updated = {update.owner for update in updates}
    for update in reversed(updates):
        for name in update.asserted:
            lineage = catalog.lineage(name)
            rivals = [other.new[name] for other in updates if name in other.new]
            if lineage.current:
                rivals += [claim for owner, claim in lineage.claims.items() if owner not in updated]
            mine = update.new[name]
            for rival in (each for each in rivals if each.path != mine.path):
                if not mine.fingerprint.definition.complements(rival.fingerprint.definition):
                    return update, files.claimed_twice(name, rival.path, mine.path)
            whole = _completed(lineage.current, name, update)
            if whole.defect and not any(name in u.asserted for u in updates if u is not update):
                error = LoadError(f"{display_path(update.new[name].path)}: {whole.defect}")
                error.__cause__ = whole.defect
                return update, error
    return None


class Commit:
    """The swap that applies some updates. Make and commit it under the catalog's lock."""

    def __init__(self, catalog: Catalog, updates: list[Update], gone: str) -> None:
        """`gone` tells later callers why a dropped op ended. It has `{}` for the op's file."""
        self._catalog, self._updates = catalog, updates
        self._steps: dict[str, Step] = {}
        self._remove: dict[str, str] = {}
        owners = {update.owner for update in updates}
        for update in updates:
            for name in update.asserted:
                lineage = catalog.lineage(name)
                catalog.finish_draft(lineage)
                so_far = self._steps[name].program if name in self._steps else lineage.current
                if step := _step(lineage, so_far, update):
                    self._steps[name] = step
        for update in updates:
            for name in update.dropped:
                lineage = catalog.lineage(name)
                catalog.finish_draft(lineage)
                staying = [other.new[name] for other in updates if name in other.new]
                parts = {*update.old[name].fingerprint.definition.parts}
                parts -= {kind for claim in staying for kind in claim.fingerprint.definition.parts}
                if staying and not parts:
                    continue
                if step := _step_without(lineage, parts, self._steps.pop(name, None)):
                    self._steps[name] = step
                elif lineage.from_file and lineage.claims.keys() <= owners:
                    self._remove[name] = gone.format(display_path(update.old[name].path))

        moved = [s.lineage for s in self._steps.values() if s.program is not s.lineage.current]
        self.changes = Changes(
            added=sorted(each.name for each in moved if each.current is None),
            changed=sorted(each.name for each in moved if each.current),
            removed=sorted(self._remove),
        )

    def commit(self) -> None:
        with uninterrupted():
            self._catalog.swap(list(self._steps.values()), self._remove)
            for step in self._steps.values():
                step.lineage.from_file = True
            for update in self._updates:
                _record(self._catalog, update)
            for name in self._remove:
                # Explicit holders stay open, with their state, in case the op comes back.
                if default := self._catalog.lineage(name).default_holder:
                    default.close("its op was removed")


def _completed(current: Program | None, name: str, update: Update) -> Definition:
    """The source's definition, with the parts that other sources and cells have given the op."""
    before = update.old[name].fingerprint.definition.parts if name in update.old else ()
    mine = update.new[name].fingerprint.definition
    return mine.completed_by(current.definition, without=before) if current else mine


def _step_without(lineage: Lineage, theirs: set[str], so_far: Step | None) -> Step | None:
    """What is left of the op when a source takes its parts away, if anything is."""
    current = so_far.program if so_far else lineage.current
    parts = current.definition.parts if current and theirs else {}
    rest = {kind: part for kind, part in parts.items() if kind not in theirs}
    if current is None or not rest:
        return None
    definition = replace(current.definition, attached={}).with_parts(rest)
    return Step.to(lineage, Fingerprint.of(definition, current.fingerprint), current)


def _step(lineage: Lineage, current: Program | None, update: Update) -> Step | None:
    fingerprint = update.new[lineage.name].fingerprint
    unchanged = any(c.fingerprint.digest == fingerprint.digest for c in lineage.claims.values())
    whole = _completed(current, lineage.name, update)
    if whole is not fingerprint.definition:
        fingerprint = Fingerprint.of(whole, fingerprint, current.fingerprint if current else None)
    if unchanged and lineage.name not in update.insist:
        if current is None or not lineage.from_file or lineage.rolled_back:
            return None
        # The file has nothing new to say, so what cells attached still overrides its own.
        if separate := {k: a for k, a in current.definition.attached.items() if not a.own}:
            definition = fingerprint.definition.keeping(separate)
            fingerprint = Fingerprint.of(definition, fingerprint, current.fingerprint)
        fingerprint = fingerprint.following(current.fingerprint)
    elif current:
        fingerprint = fingerprint.succeeding(current.fingerprint, update.load.warnings)
    same = current and not current.frozen and current.fingerprint.digest == fingerprint.digest
    if current and same and current.is_tied_to_own_objects(fingerprint):
        current.shown = fingerprint.snapshot  # It goes on with its old modules, which do the same.
        return Step(lineage, current, current.fingerprint)
    preview: Program | None = update.load.previews.get(lineage.name, (None,))[0]
    if preview and preview.number <= lineage.last_number:
        preview = None
    return Step.to(lineage, fingerprint, current, preview)


def _record(catalog: Catalog, update: Update) -> None:
    for name in (*update.asserted, *update.dropped):
        claim, lineage = update.new.get(name), catalog.lineage(name)
        lineage.claims.pop(update.owner, None)
        if claim:
            lineage.claims[update.owner] = claim
        if claim and lineage.from_file:
            others = [kept for kept in lineage.given if not kept.own]
            lineage.given = [KeptExample(e, update.owner, True) for e in claim.examples] + others
    for name, holder in update.load.holders:
        current = catalog.lineage(name).current
        if current and not holder.closed:
            holder.unpin()
            holder.acquire(catalog.native, current.native)
    update.load.holders.clear()
