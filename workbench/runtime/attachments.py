"""What can be attached to an op besides kernels, and the record of each attachment."""

import itertools
from dataclasses import dataclass, field
from typing import Any

from workbench.code import listing
from workbench.code.snapshot import Snapshot
from workbench.errors import DefinitionError
from workbench.kernels.base import Attachable
from workbench.schema.arrays import describe
from workbench.schema.rules import form_of
from workbench.schema.schema import Schema

_orders = itertools.count(1)


@dataclass
class Rule(Attachable):
    """`@op.infer` or `@op.backward`. Stored pickles name this class and its fields."""

    kind: str
    code: Any

    @property
    def label(self) -> str:  # type: ignore[override]
        return f"{self.kind} rule"

    def fit(self, schema: Schema) -> Any:
        if not callable(self.code):
            raise DefinitionError(
                f"[{schema.name}] {self.kind} got {describe(self.code)}. "
                f"Use @op.{self.kind} on a function."
            )
        return form_of(schema, self.kind, self.code)

    def outline(self, schema: Schema) -> object:
        return schema.outline, self.kind == "backward" and bool(schema.mutates)

    def excerpt(self, snapshot: Snapshot) -> str:
        return listing.excerpt(snapshot, self.code)


@dataclass
class Use(Attachable):
    """`op.use(name)`. It makes no revision. Stored pickles name this class and its field."""

    name: str | None
    label = "choice of kernel"

    def outline(self, schema: Schema) -> None:
        return None

    def excerpt(self, snapshot: Snapshot) -> str:
        return ".use("


@dataclass(frozen=True)
class Attachment:
    """Where and when a kernel or a rule was attached, and what it was written against."""

    value: Any
    #: Attached in the same run as the first kernel, so it goes when that run no longer has it.
    own: bool
    #: Higher for one that was attached or changed later, and 0 if the first kernel was.
    order: int = field(default_factory=_orders.__next__)
    #: By lineage, the digests of the first kernels that a kernel stands in for: its op's, and
    #: those of the ops which that one calls.
    against: dict[Any, str] = field(default_factory=dict)
    warned: set[object] = field(default_factory=set)

    @property
    def outdated(self) -> bool:
        return self.order == 0
