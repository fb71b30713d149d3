"""The registry, as a mapping."""

from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING

from workbench import errors
from workbench.cards.model import Card, Code, Table, Tags
from workbench.cards.shown import Shown
from workbench.code.digests import Opaque
from workbench.live import summaries, text
from workbench.live.op import Op
from workbench.runtime.lineage import Lineage

if TYPE_CHECKING:
    from workbench.live.workbench import Workbench


class Registry(Shown, Opaque, Mapping[str, Op]):
    """The ops of a workbench, by name. Each is an attribute too."""

    def __init__(self, bench: "Workbench") -> None:
        self._bench, self._catalog = bench, bench._catalog

    def _handle(self, lineage: Lineage) -> Op:
        with self._catalog.lock:
            op: Op = lineage.handle or Op(self._bench, lineage)
            lineage.handle = op
        return op

    def unregister(self, name: str, force: bool = False) -> None:
        """Remove an op. Its handle raises `StaleError` until the name is defined again.

        Parameters
        ----------
        name : str
        force : bool
            Close the op's open holders too.

        Raises
        ------
        InUseError
            If a holder is open and `force` is false.
        """
        self._catalog.unregister(self[name]._lineage, force=force)

    def __contains__(self, name: object) -> bool:
        lineage = self._catalog.lineages.get(name) if isinstance(name, str) else None
        if lineage is None:
            return False
        self._catalog.settle(lineage)
        load = self._catalog.load()
        return lineage.current is not None or (load is not None and lineage.name in load)

    def __getitem__(self, name: str) -> Op:
        if isinstance(name, Op):
            raise errors.NotFoundError(
                f"The registry goes by name. Give it {name.name!r}, not the op."
            )
        if name not in self:
            raise errors.NotFoundError(f"No op is named {name!r}.{errors.suggest(name, self)}")
        return self._handle(self._catalog.lineages[name])

    def __iter__(self) -> Iterator[str]:
        self._catalog.settle_all()
        with self._catalog.lock:
            return iter(self._catalog.native.names())

    def __len__(self) -> int:
        return sum(1 for _ in self)

    def __getattr__(self, name: str) -> Op:
        if name not in ("_catalog", "_bench") and name in self:
            return self[name]
        raise text.no_attribute(self, name)

    def _op_table(self) -> Mapping[str, object]:
        return self._catalog.lineages

    def __dir__(self) -> list[str]:
        return [*super().__dir__(), *self]

    def _ipython_key_completions_(self) -> list[str]:
        return list(self)

    def _card(self) -> Card:
        rows = [
            (
                Code(program.definition.schema.spell_call()),
                program.number,
                Tags(program.capabilities),
                len(self._catalog.native.users(lineage.name)),
                summaries.origin(program),
                summaries.state(lineage, program),
            )
            for lineage in [self._catalog.lineages[name] for name in self]
            if (program := lineage.current)
        ]
        header = ("op", "revision", "capabilities", "users", "defined in", "state")
        return Card("registry", body=Table(header, rows, "no ops"))
