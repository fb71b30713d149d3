"""Telling whether a definition has changed, and which of its kernels and rules is the newer."""

from collections.abc import Callable
from dataclasses import dataclass, replace

from workbench.code.snapshot import Reach, Snapshot
from workbench.runtime.attachments import Attachment, Rule, Use
from workbench.runtime.definition import Definition
from workbench.schema.schema import Attribute


@dataclass(frozen=True)
class Fingerprint:
    """A definition, with what its code reached at one moment."""

    definition: Definition
    snapshot: Snapshot
    #: Of all of it. Two definitions with the same digest are one revision.
    digest: str
    #: What its first kernel reaches, and by label what each attached one does.
    first: Reach
    kernels: dict[str, Reach]

    @classmethod
    def of(cls, definition: Definition, *earlier: "Fingerprint | None") -> "Fingerprint":
        snapshot = Snapshot(*(other.snapshot for other in earlier if other))
        schema, added = definition.schema, definition.added
        kinds = [
            p.type.text if isinstance(p, Attribute) else (p.arity, p.mutated)
            for p in schema.parameters
        ]
        label = kinds, schema.outputs, schema.make_tuple in (None, tuple), not schema.make_tuple
        digest = snapshot.add(repr(label), definition.code)
        for kind, part in sorted(definition.parts.items()):
            digest = snapshot.add(kind, part)
        for name in (kernel.name for kernel in definition.builtin if kernel.name in added):
            digest = snapshot.add(name, added[name].value.code)
        first = snapshot.so_far(digest)
        for kind, each in sorted(definition.rules.items()):
            digest = snapshot.add(kind, each.value.code)
        for name, each in sorted(added.items()):
            digest = snapshot.add(f"{name} {each.value.arrays} {each.outdated}", each.value.code)
        kernels = {
            each.value.label: snapshot.reach(each.value.arrays, each.value.written)
            for each in added.values()
        }
        snapshot.finish()
        return cls(definition, snapshot, digest, first, kernels)

    def revised(self, definition: Definition | None = None) -> "Fingerprint":
        """That of its definition as things stand now, or of one with other attachments."""
        return self.of(definition or self.definition, self).following(self)

    def following(self, before: "Fingerprint | None", *, redefined: bool = False) -> "Fingerprint":
        """With each attachment dated by what has changed since `before`.

        A rule sees names that are bound again, so only a `redefined` op leaves it behind.
        """
        if before is None:
            return self
        first_changed = self.first.digest != before.first.digest
        changed = {
            label
            for label, reach in self.kernels.items()
            if label not in before.kernels or reach.digest != before.kernels[label].digest
        }
        dated = dict(self.definition.attached)
        for label, new in sorted(dated.items(), key=lambda item: item[1].order):
            old = before.definition.attached.get(label)
            carried = old is not None and old.order == new.order
            if isinstance(new.value, Use):
                if carried and (first_changed or changed):
                    del dated[label]
            elif isinstance(new.value, Rule):
                if carried and first_changed and redefined:
                    dated[label] = Attachment(new.value, new.own, order=0)
            elif carried and first_changed:
                if label not in changed and self.definition.builtin:
                    dated[label] = replace(new, order=0)
            elif old and new.own and not carried and label not in changed:
                # Its text is no newer for being run again along with the first kernel's.
                dated[label] = replace(old, value=new.value, own=True, order=old.order or new.order)
            elif label in changed or not carried:
                dated[label] = Attachment(new.value, new.own)
        if dated == self.definition.attached:
            return self
        return self.of(replace(self.definition, attached=dated), self, before)

    def succeeding(
        self,
        before: "Fingerprint",
        warnings: list[str],
        keep_own: Callable[[Attachment], bool] = lambda _: False,
    ) -> "Fingerprint":
        """A new definition, with the attachments that it takes over from the one before."""
        new, kept = self.definition, {}
        for label, each in before.definition.attached.items():
            if new.has(each.value):
                continue
            if each.own:
                if self.first.digest == before.first.digest and keep_own(each):
                    kept[label] = each
            elif each.value.outline(before.definition.schema) == each.value.outline(new.schema):
                kept[label] = each
            else:
                warnings.append(
                    f"[{new.name}] its parameters changed, so the {label} that was attached "
                    "separately no longer fits and is gone. Attach it again."
                )
        whole = self.of(new.keeping(kept), self, before) if kept else self
        return whole.following(before, redefined=True)
