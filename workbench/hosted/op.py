"""The handle on a hosted op. Its call is plain Python, which compilers see through."""

import functools
from collections.abc import Callable
from types import ModuleType
from typing import Any, Self

from workbench.live.op import Op


class HostedOp(Op):
    __doc__ = vars(Op)["__doc__"]

    #: It has `run` while that is known to be current. Dynamo guards a module's attribute by
    #: reading it, so a compiled caller too commits any draft and gets the newest function.
    _current: ModuleType
    #: The fingerprint that compiled callers may have traced, and how it was being run.
    _traced: Any

    @classmethod
    def become(cls, op: Any) -> None:
        if "_current" not in vars(op):
            op._current, op._traced = ModuleType("workbench_op"), None
            vars(op._current)["__getattr__"] = functools.partial(cls._find, op)
            op._lineage.on_change = functools.partial(cls._forget, op)
            cls._forget(op)
        op.__class__ = cls

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._current.run(*args, **kwargs)

    @property
    def apply(self) -> Self:
        """The op itself, if it was made from an `autograd.Function`, which is called this way."""
        if not self._is_of_class():
            raise AttributeError("apply")
        return self

    def __setattr__(self, name: str, value: Any) -> None:
        """A method that is put on the op goes to its class, as it would with no decorator."""
        is_method = isinstance(value, staticmethod) and self._is_of_class()
        setattr(self.__wrapped__, name, value) if is_method else super().__setattr__(name, value)

    def _is_of_class(self) -> bool:
        return isinstance(self.__wrapped__, type)

    def _find(self, name: str) -> Callable[..., Any]:
        if name != "run":
            raise AttributeError(name)
        lineage, changes = self._lineage, self._lineage.changes
        instance = self._instance()
        program = instance.program
        if program.definition.hosting is None:  # It has been defined again, in NumPy.
            if not lineage.entry.pending:
                self.__class__ = Op  # type: ignore[assignment]
            return functools.partial(Op.__call__, self)
        index = program.backends.index(program.chosen)
        function: Callable[..., Any] = instance.functions[index] or instance.bind(index)
        if not (lineage.entry.pending or program.probes):
            vars(self._current)["run"] = function
            if lineage.changes != changes:  # By this very use, or by another thread.
                vars(self._current).pop("run", None)
        return function

    def _forget(self) -> None:
        vars(self._current).pop("run", None)
        program, before = self._lineage.current, self._traced
        drafted = self._catalog.is_waiting(self._lineage)
        self._traced = now = program and (program.fingerprint, (program.frozen, program.listener))
        hosting = before and before[0].definition.hosting
        same = now and before and now[0] is before[0] and now[1] == before[1]
        if hosting and hosting.was_called and (drafted or not same):
            hosting.was_called = False
            hosting.host.announce_edit()
