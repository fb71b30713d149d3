"""A traced function, run natively."""

import gc
import itertools
from collections.abc import Callable, Collection
from typing import Any, Self

from workbench import _native, errors
from workbench.cards.model import Card
from workbench.cards.shown import Shown
from workbench.errors import CallError, StaleError
from workbench.graphs import globals
from workbench.graphs.gradients import GraphPullback, Tape
from workbench.graphs.plans import Place, Plan
from workbench.graphs.showing import drawn, input_names, listed
from workbench.graphs.tracing import Trace
from workbench.graphs.values import Number, map_leaves, match_leaves
from workbench.live import text
from workbench.runtime.events import some
from workbench.runtime.locks import Lock, uninterrupted
from workbench.schema import arrays
from workbench.schema.dtypes import Array
from workbench.schema.spec import Spec


def trace(fn: Callable[..., Any], /, *arrays_or_specs: Any) -> "Graph":
    """Record the op and holder calls that `fn` makes, as a graph that runs natively.

    Each node is inferred and compiled as it is recorded, so a shape error is raised now.

    Parameters
    ----------
    fn : callable
        It may only pass its arguments to ops, and look at their shapes and dtypes.
    *arrays_or_specs
        Arrays or `wb.Spec`s, or lists, tuples and dicts of them, or None.
    """
    if not callable(fn):
        raise CallError(f"trace got {arrays.describe(fn)}. Give it a function that calls ops.")
    return Graph(fn, arrays_or_specs)


class Graph(Shown, text.Suggesting):
    """Op calls in program order, made by `wb.trace`. It follows edits, data and input shapes."""

    def __init__(self, function: Callable[..., Any], arguments: tuple[Any, ...]) -> None:
        self.__wrapped__ = function
        self._name = getattr(function, "__name__", type(function).__name__)
        self._lock = Lock()
        self._plan: Plan | None = None
        self._is_outdated, self._homes = False, globals.homes_of(function)
        counter = itertools.count()
        self._layout = tuple(map_leaves(lambda _: Place(next(counter)), a) for a in arguments)
        self._flat = all(type(part) is Place for part in self._layout)
        given = self._inputs(self._leaves(arguments), (), specs=True)
        self._retrace([Spec(each.shape, each.dtype) for each in given])
        if large := self._globals.unwatched:
            errors.warn(
                f"{some(large)} is too large to watch, so the graph of {self._name} will not "
                "notice a change to it in place. Trace it again after one."
            )

    def _callees(self) -> list[Any]:
        return [node.holder._lineage for node in self._plan.trace.nodes] if self._plan else []

    def _usage(self) -> str:
        takes = text.count(len(self._layout), "argument")
        return f"The graph of {self._name} takes {takes}, by position, as it was traced."

    @text.saying_what_it_takes(_usage)
    def __call__(self, /, *arrays: Any) -> Any:
        """Run it. The arguments are laid out as those that it was traced with."""
        if _native.is_recording():  # Inside another trace, its calls become that one's nodes.
            trace = self._current_plan().trace
            if trace.reads_specs:
                return self.__wrapped__(*arrays)
            return trace.replay(self._leaves(arrays))
        plan, _, results = self._run(arrays, tape=False)
        return plan.nest(results)

    @text.saying_what_it_takes(_usage)
    def vjp(self, /, *arrays: Any) -> tuple[Any, GraphPullback]:
        """Run it, and also return a function from the results' gradients to the arguments'.

        Raises
        ------
        UnsupportedError
            Naming a node on the gradient's way that has no backward rule.
        """
        plan, tape, results = self._run(arrays, tape=True)
        assert tape is not None
        return plan.nest(results), GraphPullback(tape, self._layout, results)

    def close(self) -> None:
        """Close the holders that it made. Runs in progress finish."""
        plan, self._plan = self._plan, None
        for holder in plan.trace.holders if plan else ():
            holder.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __reduce__(self) -> Any:
        raise errors.UnsupportedError(
            f"The graph of {self._name} cannot be pickled or copied. Pickle its ops, and trace it "
            "where they arrive, or export it with wb.to_onnx."
        )

    def _open_plan(self) -> Plan:
        if self._plan is None:
            raise StaleError(f"The graph of {self._name} is closed. Trace it again.")
        return self._plan

    def _current_plan(self) -> Plan:
        """Trace the function again first, if it or data that it read has changed."""
        plan = self._open_plan()
        if self._globals.take_changed():
            self.__wrapped__, self._is_outdated = (
                globals.newest(self.__wrapped__, self._homes),
                True,
            )
        if self._is_outdated:
            with self._lock:
                plan, self._is_outdated = self._retrace(plan.trace.specs), False
        return plan

    def _run(
        self, arguments: tuple[Any, ...], *, tape: bool
    ) -> tuple[Plan, Tape | None, list[Any]]:
        plan = self._current_plan()
        inputs = self._inputs(self._leaves(arguments), plan.mutated)
        if plan.native.pending:
            for node in plan.trace.nodes:
                node.holder._route()
        while True:
            specs = plan.trace.specs
            if plan.trace.reads_specs:
                specs = [Spec(array.shape, array.dtype) for array in inputs]
            observer = Tape(plan, inputs) if tape else None
            results = plan.execute(inputs, observer) if specs == plan.trace.specs else None
            if results is not None:
                return plan, observer, results
            with self._lock:
                plan = self._renew([Spec(array.shape, array.dtype) for array in inputs])

    def _leaves(self, arguments: tuple[Any, ...]) -> list[Any]:
        if len(arguments) != len(self._layout):
            raise CallError(
                f"The graph of {self._name} takes {text.count(len(self._layout), 'argument')}, "
                f"but got {len(arguments)}."
            )
        try:
            return list(arguments if self._flat else match_leaves(self._layout, arguments))
        except ValueError as error:
            raise CallError(f"The graph of {self._name} got {error}.") from None

    def _inputs(
        self, leaves: list[Any], mutated: Collection[int], *, specs: bool = False
    ) -> list[Any]:
        """The leaves as arrays. As in a call, a bare number follows the others' dtype."""
        numbers = []
        for index, leaf in enumerate(leaves):
            if type(leaf) in (int, float, complex, bool) and index not in mutated:
                numbers.append(index)
            elif not (specs and isinstance(leaf, Spec)):
                leaves[index] = self._input(index, leaf, index in mutated)
        dtypes = [a.dtype for i, a in enumerate(leaves) if i not in numbers] if numbers else []
        for index in numbers:
            leaves[index] = Number(self._name, leaves[index]).beside(dtypes)
        return leaves

    def _input(self, index: int, value: Any, mutated: bool) -> Array:
        try:
            return arrays.as_writable_array(value) if mutated else arrays.as_array(value)
        except TypeError as error:
            raise CallError(
                f"Input {index} of the graph of {self._name} cannot be used: {error}."
            ) from None

    def _renew(self, specs: list[Spec]) -> Plan:
        """Make the plan for the current revisions. Their caches spare what has not changed."""
        trace = self._open_plan().trace
        if trace.reads_specs:
            return self._retrace(specs)
        for value, spec in zip(trace.inputs, specs, strict=True):
            value._spec = spec
        bindings = []
        for node in trace.nodes:
            with node.blaming():
                bindings.append(node.bind(trace))
        self._plan = Plan(trace, bindings)
        return self._plan

    @uninterrupted()
    def _retrace(self, specs: list[Spec]) -> Plan:
        spare = self._plan.trace.holders if self._plan else []
        trace = Trace(self._layout, specs, spare)
        # All that is made here stays, so collections would only make building superlinear.
        collecting = gc.isenabled()
        gc.disable()
        try:
            trace.run(self.__wrapped__)
            trace.names = input_names(self.__wrapped__, self._layout)
            plan = Plan(trace, trace.bindings)
            self._globals = globals.watch(self.__wrapped__, plan.constants, self._homes)
            self._plan = plan
        finally:
            if collecting:
                gc.enable()
            kept = set(self._plan.trace.holders if self._plan else ())
            for holder in {*spare, *trace.holders} - kept:
                holder.close()
        return self._plan

    def _card(self) -> Card:
        plan = self._plan
        return drawn(self._name, plan) if plan else Card("graph", self._name, status=["closed"])

    def __repr__(self) -> str:
        plan = self._plan
        return super().__repr__() if plan is None else listed(self._name, plan)
