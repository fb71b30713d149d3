"""What a cell or a script has defined for one op, and which older rules go with it."""

from collections.abc import Callable
from dataclasses import replace
from types import FrameType

from workbench.runtime import listing, origins
from workbench.runtime.cells import Cell
from workbench.runtime.definition import CPP, Definition, Fingerprinted, Rule, fingerprint
from workbench.runtime.program import Program
from workbench.schema.schema import Schema


class Draft:
    """A cell's lasts until the cell ends, and a script's until the op is first used."""

    def __init__(self, cell: Cell | None, base: Program | None) -> None:
        self.cell = cell
        #: The revision that was current when the run first touched the op.
        self.base = base
        self._before = base.source if base else None
        #: The base's definition, with any rules that this run attached to the base's kernel.
        self._inherited = base.definition if base else None
        #: The kernel that this run defined, with its own rules.
        self.own: Definition | None = None
        self._written: Definition | None = None
        #: The revision that this run has made so far. A later commit takes its place and number.
        self.made: Program | None = None
        self.uncommitted = True
        #: The ordinary import that defined the kernel. Its failure may be caught, and not be ours.
        self.importing: FrameType | None = None

    @property
    def definition(self) -> Definition:
        definition = self.own or self._inherited
        assert definition is not None
        return definition

    def lacks(self, definition: Definition) -> bool:
        """Whether it is another part of what this run has begun to define."""
        return self._written is not None and definition.complements(self._written)

    def define(self, definition: Definition, newest: Definition | None) -> bool:
        """Take a kernel, or a part to go with the newest's others. Say if the run had one."""
        again = self.own is not None and not self.lacks(definition)
        if self.own and not again:
            definition = replace(definition, rules=self.own.rules)
        self._written = definition.completed_by(self._written)
        self.own, self.uncommitted = self._written.completed_by(newest), True
        return again

    def attach(self, kind: str, function: object) -> None:
        attached = self.definition.with_rule(kind, function, own=self.own is not None)
        if self.own:
            self.own = attached
        else:
            self._inherited = attached
        self.uncommitted = True

    def resolve(
        self, latest: Fingerprinted | None, warnings: list[str], *, ended: bool, failed: bool
    ) -> Fingerprinted:
        """What to commit. `latest` is what is current, and `ended` says that no more will come."""
        if self.own:  # Plugins patch a part after they register it.
            self.own = self.own.with_parts(self.own.parts)
        if self.own is None or self._inherited is None or self._before is None:
            return fingerprint(self.definition, latest, self._before)
        before, cell = self._before, self.cell
        failed |= self.importing is not None and origins.has_failed(self.importing)

        def still_to_come(rule: Rule) -> bool:
            if ended or cell is None:
                return failed
            if rule.form is None:
                return cell.contains(".cpp(")
            return cell.contains(listing.excerpt(before.snapshot, rule.function))

        notes: list[str] = []
        inherited = replace(before, definition=self._inherited)
        alone = fingerprint(self.own, latest, before)
        result = succeed(alone, inherited, notes, keep_own=still_to_come)
        lost = [kind for kind in self._inherited.rules if not result.definition.has(kind)]
        if failed and lost:
            warnings.append(
                f"[{self.own.name}] its cell or module failed before it gave the new kernel its "
                f"{' and '.join(lost)} rule, so the earlier kernel and rules stay. "
                "Mend it and run it again."
            )
            self.own = None
            return fingerprint(self._inherited, before)
        warnings += notes if ended else []
        return result


def succeed(
    alone: Fingerprinted,
    before: Fingerprinted,
    warnings: list[str],
    keep_own: Callable[[Rule], bool] = lambda _: False,
) -> Fingerprinted:
    """A new definition, with the rules that it takes over from the one before."""
    own = alone.definition
    same_kernel = alone.kernel_digest == before.kernel_digest
    rules = dict(own.rules)
    for kind, rule in before.definition.rules.items():
        if own.has(kind):
            continue
        if rule.own:
            if same_kernel and keep_own(rule):
                rules[kind] = rule
        elif _still_fits(kind, before.definition.schema, own.schema):
            rules[kind] = carried = own.with_rule(kind, rule.function, own=False).rules[kind]
            carried.outdated = rule.outdated or not same_kernel
            carried.warned = rule.warned and same_kernel
        else:
            warnings.append(
                f"[{own.name}] its parameters changed, so the {kind} rule that was attached "
                "separately no longer fits and is gone. Attach it again."
            )
    if len(rules) == len(own.rules):
        return alone
    return fingerprint(replace(own, rules=rules), alone, before)


def _still_fits(kind: str, old: Schema, new: Schema) -> bool:
    if kind == CPP:
        return old.layout == new.layout
    return old.outline == new.outline and not (kind == "backward" and new.mutates)
