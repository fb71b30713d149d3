"""Committing what sources define: which names each file gets, keeps and gives up."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property

from workbench.errors import LoadError
from workbench.runtime import files
from workbench.runtime.catalog import Catalog, Step
from workbench.runtime.definition import fingerprint
from workbench.runtime.drafts import succeed
from workbench.runtime.examples import KeptExample
from workbench.runtime.files import Load
from workbench.runtime.lineage import Claim, Lineage, Owner
from workbench.runtime.locks import uninterrupted
from workbench.runtime.program import Program


@dataclass(frozen=True)
class Changes:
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

    def __repr__(self) -> str:
        parts = [f"{verb} {_some(names)}" for verb, names in vars(self).items() if names]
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


def _some(names: list[str], most: int = 8) -> str:
    return ", ".join(names[:most]) + (f" and {len(names) - most} more" if names[most:] else "")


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
    """An update that claims a name which another file would still claim after them all."""
    updated = {update.owner for update in updates}
    for update in reversed(updates):
        for name in update.asserted:
            lineage = catalog.lineage(name)
            rivals = [other.new[name] for other in updates if name in other.new]
            if lineage.current:
                rivals += [claim for owner, claim in lineage.claims.items() if owner not in updated]
            for rival in rivals:
                if rival.path != update.new[name].path:
                    return update, files.claimed_twice(name, rival.path, update.new[name].path)
    return None


class Plan:
    """The swap that applies some updates. Make and commit it under the catalog's lock."""

    def __init__(self, catalog: Catalog, updates: list[Update], gone: str) -> None:
        """`gone` tells later callers why a dropped op ended. It has `{}` for the op's file."""
        self._catalog, self._updates = catalog, updates
        self._steps: dict[str, Step] = {}
        self._remove: dict[str, str] = {}
        owners = {update.owner for update in updates}
        claimed = {name for update in updates for name in update.new}
        for update in updates:
            for name in update.asserted:
                lineage = catalog.lineage(name)
                catalog.finish_draft(lineage)
                if step := _step(lineage, update.new[name], update):
                    self._steps[name] = step
            for name in update.old.keys() - claimed:
                lineage = catalog.lineage(name)
                catalog.finish_draft(lineage)
                if lineage.from_file and lineage.claims.keys() <= owners:
                    self._remove[name] = gone.format(files.display_path(update.old[name].path))

        moved = {
            n: s.lineage.current
            for n, s in self._steps.items()
            if s.program is not s.lineage.current
        }
        self.changes = Changes(
            added=sorted(name for name, before in moved.items() if before is None),
            changed=sorted(name for name, before in moved.items() if before),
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


def _step(lineage: Lineage, claim: Claim, update: Update) -> Step | None:
    current, source = lineage.current, claim.source
    earlier = [other.source.digest for other in lineage.claims.values()]
    if source.digest in earlier and lineage.name not in update.insist:
        if current is None or not lineage.from_file or lineage.rolled_back:
            return None
        # The file has nothing new to say, so rules from cells still override its own.
        if separate := {k: rule for k, rule in current.definition.rules.items() if not rule.own}:
            rules = {**source.definition.rules, **separate}
            source = fingerprint(replace(source.definition, rules=rules), source, current.source)
    elif current:
        source = succeed(source, current.source, update.load.warnings)
    if (
        current
        and current.source.digest == source.digest
        and not current.frozen
        and current.is_tied_to_own_objects(source)
    ):
        current.shown = source.snapshot  # It goes on with its old modules, which do the same.
        return Step(lineage, current, current.source)
    preview: Program | None = update.load.previews.get(lineage.name, (None,))[0]
    if preview and preview.number <= lineage.last_number:
        preview = None
    return Step(lineage, lineage.program_for(source, current, preview), source)


def _record(catalog: Catalog, update: Update) -> None:
    for name in (*update.asserted, *update.dropped):
        claim, lineage = update.new.get(name), catalog.lineage(name)
        lineage.claims.pop(update.owner, None)
        if claim:
            lineage.claims[update.owner] = claim
        if claim and lineage.from_file:
            others = [kept for kept in lineage.examples if not kept.own]
            lineage.examples = [KeptExample(e, update.owner, True) for e in claim.examples] + others
    for name, holder in update.load.holders:
        current = catalog.lineage(name).current
        if current and not holder.closed:
            holder.unpin()
            holder.acquire(catalog.native, current.native)
    update.load.holders.clear()
