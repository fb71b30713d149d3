"""Live instances of ops."""

import weakref
from collections.abc import Iterator, Mapping
from typing import Any, Self

from workbench import _native, errors
from workbench.cards.model import Card, Code, Table, Tags
from workbench.cards.shown import Shown
from workbench.code.digests import Opaque
from workbench.live import text
from workbench.live.handle import Handle
from workbench.runtime.catalog import Catalog
from workbench.runtime.lineage import Lineage
from workbench.runtime.program import Program

_COLUMNS = ("holder", "revision", "calls", "state")


class Holder(Shown, Handle):
    """One live instance of an op, with its state. Call it as you would the op.

    It follows edits with a new instance, and keeps its state if the class has `serialize` and
    `deserialize`. It closes at the end of a `with` block, or when it is collected.
    """

    def __init__(self, catalog: Catalog, lineage: Lineage, native: _native.Holder) -> None:
        self._catalog, self._lineage = catalog, lineage
        self._target = self._native = native

    def _route(self) -> _native.Holder:
        self._catalog.settle_for_call(self._lineage)
        return self._native

    def _program(self) -> Program:
        return self._instance().program

    @property
    def id(self) -> str:
        """The op's name and a number, as in `kv_cache#2`."""
        return self._native.id

    @property
    def instance(self) -> Any:
        """The object of the op's class, or None if the op is a function."""
        return self._instance().object

    @property
    def revision(self) -> int:
        """The number of the revision that its next call runs."""
        return self._program().number

    @property
    def calls(self) -> int:
        """How many calls it has completed, over all revisions."""
        return self._native.calls

    def pin(self) -> Self:
        """Keep it on its revision, whatever is edited, and return it."""
        self._route().pin()
        self._catalog.events.emit("pinned", self.id)
        return self

    def unpin(self) -> Self:
        """Let it follow edits again, and return it."""
        self._native.unpin()
        self._catalog.events.emit("unpinned", self.id)
        return self

    def close(self) -> None:
        """Drop its instance. Calls in progress finish, and later ones raise `StaleError`."""
        self._native.close("it was closed")
        self._catalog.events.touch()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __reduce__(self) -> Any:
        raise errors.UnsupportedError(
            f"[{self._lineage.name}] holder {self.id} cannot be pickled or copied. "
            "Pickle the op, and make a holder where it arrives."
        )

    def _row(self) -> tuple[Code, str, int, Tags]:
        """Id, revision, calls and state. Looking commits no draft, and runs no code of the op."""
        instance, current = self._native.peek(), self._lineage.current
        program = instance.program if instance else None
        if self._native.closed:
            state = "closed"
        elif self._native.pinned:
            state = "pinned"
        elif current is None:
            state = "waiting for its op to be defined again"
        elif self._native.failed == current.number and program is not current:
            state = f"failed to follow revision {current.number}"
        else:
            state = "current" if program is current else f"behind revision {current.number}"
        tags = Tags((["default"] if self._native is self._lineage.default_holder else []) + [state])
        return Code(self.id), str(program.number) if program else "-", self.calls, tags

    def _card(self) -> Card:
        self._catalog.settle(self._lineage)
        return Card("holder", self.id, fields=dict(zip(_COLUMNS[1:], self._row()[1:], strict=True)))


class Holders(Shown, Opaque, text.Suggesting, Mapping[str, Holder]):
    """The open holders of a workbench, by id."""

    def __init__(self, catalog: Catalog) -> None:
        self._catalog = catalog
        self._holders: weakref.WeakValueDictionary[str, Holder] = weakref.WeakValueDictionary()

    def _add(self, lineage: Lineage, native: _native.Holder) -> Holder:
        holder = Holder(self._catalog, lineage, native)
        with self._catalog.lock:
            self._holders[holder.id] = holder
        self._catalog.events.touch()
        return holder

    def _open(self) -> dict[str, Holder]:
        with self._catalog.lock:
            return {id: holder for id, holder in self._holders.items() if not holder._native.closed}

    def __getitem__(self, id: str) -> Holder:
        holder = self._holders.get(id)
        if holder is None or holder._native.closed:
            raise errors.NotFoundError(f"No holder {id!r} is open.{errors.suggest(id, self)}")
        return holder

    def __iter__(self) -> Iterator[str]:
        return iter(self._open())

    def __len__(self) -> int:
        return len(self._open())

    def values(self) -> Any:
        return self._open().values()  # Strong references, so that none goes while it is read.

    def items(self) -> Any:
        return self._open().items()

    def _ipython_key_completions_(self) -> list[str]:
        return list(self)

    def _card(self) -> Card:
        self._catalog.settle_all()
        rows = [holder._row() for holder in self.values()]
        return Card("holders", body=Table(_COLUMNS, rows, "no holders"))


def holder_arguments(op: Any) -> dict[str, Any]:
    """Empty if the op's class can do without, and otherwise those of its newest open holder."""
    misfit = op._program().definition.misfit({})
    if not misfit:
        return {}
    for holder in reversed(list(op._bench.holders.values())):
        if holder._lineage is op._lineage and holder._native.arguments:
            return dict(holder._native.arguments)
    raise errors.CallError(
        f"[{op.name}] cannot be made without arguments ({misfit}). Give them defaults, or "
        "keep an op.holder(...) open, whose arguments are then used."
    )
