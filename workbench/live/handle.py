"""What ops, their kernels, their revisions and their holders have in common."""

from typing import TYPE_CHECKING, Any

from workbench import _native
from workbench.code.digests import Opaque
from workbench.live import text
from workbench.live.pullback import Pullback
from workbench.runtime.instance import Instance
from workbench.runtime.lineage import Lineage
from workbench.runtime.program import Program

if TYPE_CHECKING:
    from workbench.live.holder import Holder


class Handle(Opaque, text.Suggesting, _native.Callable):
    """Something that is called as an op is. Graphs, checks and exports rely on no more than this.

    The native base class makes the call. It runs the kernel named `_backend`, or else the chosen
    one, on the holder `_target`. While that is missing, closed or pending, it asks `_route`.
    """

    _lineage: Lineage

    def _route(self) -> _native.Holder:
        """The holder that a call made now goes to."""
        raise NotImplementedError

    def _callees(self) -> list[Lineage]:
        return [self._lineage]

    def _instance(self) -> Instance:
        """The instance that a call made now runs."""
        instance: Instance = self._route().follow()
        return instance

    def _program(self) -> Program:
        """The revision that a call made now runs."""
        program: Program = self._lineage.handle._program()
        return program

    def _new_holder(self) -> "Holder":
        """One with state of its own, for a node of a graph."""
        holder: Holder = self._lineage.handle.holder()
        return holder

    def vjp(self, /, *inputs: Any, **attrs: Any) -> tuple[Any, Pullback]:
        """Call it, and also return a function from output gradients to input gradients.

        Returns
        -------
        outputs
            What the call returns.
        pullback : callable
            It runs the backward rule of the revision that made `outputs`.
        """
        program = self._instance().program
        if hosting := program.definition.hosting:
            return hosting.vjp(program, self._backend or program.chosen, inputs, attrs)  # type: ignore[no-any-return]
        record = self._route().record(inputs, attrs, self._backend)
        return record[0], Pullback(*record[1:])
