"""A *twin* is a NumPy op that stands for a hosted one, on calls with one layout.

Diffs and playgrounds run on twins, as do the kernels that the op's library cannot run.
"""

import contextlib
import functools
import inspect
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from types import SimpleNamespace
from typing import Any

import numpy as np

from workbench import libraries
from workbench.code.digests import Opaque
from workbench.hosted import trees
from workbench.hosted.hosts import Flat
from workbench.hosted.layout import Layout
from workbench.hosted.target import FIRST, Bound, Target
from workbench.kernels.base import Kernel
from workbench.kernels.launches import Declaration, Slot, SlotKind
from workbench.runtime import looking
from workbench.runtime.definition import Definition
from workbench.runtime.instance import Instance
from workbench.schema.arrays import strided_copy
from workbench.schema.attributes import ANY, attribute_type
from workbench.schema.dtypes import Array, is_inexact
from workbench.schema.open import lacks
from workbench.schema.rules import take_wanted
from workbench.schema.schema import Arity, Attribute, Input, Port, Ports, Schema, flat
from workbench.schema.spec import Spec

_P = inspect.Parameter
_at_hand: ContextVar[Sequence[Any]] = ContextVar("at_hand", default=())


@contextlib.contextmanager
def calling_with(arrays: Sequence[Any]) -> Iterator[None]:
    """Offer a call's own inputs to an infer rule that has to run the kernel."""
    token = _at_hand.set(arrays)
    try:
        yield
    finally:
        _at_hand.reset(token)


@dataclass(eq=False)
class Twin(Opaque):
    """A NumPy op's code for one layout. It changes with use, so only its target is watched."""

    target: Target
    layout: Layout
    #: The names of the op's kernels, each with the kernel itself if it is not Python.
    kernels: Mapping[str, Kernel | None]
    #: The attributes that a call of the twin may change.
    attributes: tuple[str, ...]
    mutated: frozenset[str]
    #: The inputs that are a module's buffers or running statistics, and so get no gradient.
    state: frozenset[str]
    device: Any
    #: "look" for a diff or a view, and "call" for the user's own call.
    purpose: str
    autocast: str = ""
    #: The template of its last result.
    result: Any = field(default=trees.Leaf)

    @functools.cached_property
    def _made(self) -> dict[object, Flat]:
        return {}

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_made"}

    def values(self, given: Mapping[str, Any]) -> list[Any]:
        return [given.get(name, self.layout.templates[name]) for name in self.attributes]

    def is_own(self, kernel: str) -> bool:
        """True if the kernel was added, and is in the op's own library."""
        return self.target.kernels.get(kernel, (None, ""))[1] == self.target.host.name

    def bound(self, values: Sequence[Any]) -> Bound:
        return Bound(self.target, self.layout, dict(zip(self.attributes, values, strict=True)))

    @contextlib.contextmanager
    def running(self, arrays: Sequence[Array]) -> Iterator[Callable[[Array], Any]]:
        """Yield a function that gives the library a copy of an array."""
        host = self.target.host
        is_looking = self.purpose == "look"
        with host.looking(arrays, self.autocast) if is_looking else contextlib.nullcontext():
            yield lambda array: host.from_host(strided_copy(array), self.device)

    def _function(self, key: object, values: Sequence[Any], make: Callable[[Bound], Flat]) -> Flat:
        """Return what `make` makes, which is kept under `key`."""
        if self.purpose == "call" or (key := (key, repr(values))) not in self._made:
            bound = self.bound(values)
            if self.purpose == "call":
                return self._noting(bound, make(bound))
            self._made[key] = self._noting(bound, self.target.host.prepared(make(bound)))
        return self._made[key]

    def _noting(self, bound: Bound, function: Flat) -> Flat:
        def run(arrays: Sequence[Any]) -> list[Any]:
            outputs, self.result = function(arrays), bound.result
            return outputs

        return run

    def run(
        self,
        key: object,
        make: Callable[[Bound], Flat],
        arrays: Sequence[Array],
        values: Sequence[Any],
    ) -> list[Array]:
        host, function = self.target.host, self._function(key, values, make)
        if host.name == "numpy":
            return [np.asarray(y) for y in function(arrays)]
        with self.running(arrays) as lend:
            given = list(map(lend, arrays))
            outputs = [np.array(host.to_host(y)) for y in function(given)]
        for name, array, lent in zip(self.layout.inputs, arrays, given, strict=True):
            if name in self.mutated:
                after = host.to_host(lent)
                if after.shape == array.shape and after.tobytes() != array.tobytes():
                    array[...] = after  # It raises if the input is read-only.
        return outputs

    def run_kernel(self, name: str, arrays: Sequence[Array], values: Sequence[Any]) -> list[Array]:
        return self.run(name, lambda bound: bound.forward(name), arrays, values)

    def gradients(
        self,
        key: object,
        make: Callable[[Bound], Flat],
        arrays: Sequence[Array],
        values: Sequence[Any],
        upstream: Sequence[Any],
    ) -> list[Array | None]:
        host, count = self.target.host, len(arrays)
        pairs = zip(self.layout.inputs, take_wanted() or [True] * count, strict=True)
        free = [i for i, (name, needed) in enumerate(pairs) if needed and name not in self.state]

        fixed: Any = (lambda x: x) if host.compiles else host.copy

        def transposed(bound: Bound) -> Flat:
            function = make(bound)

            def run(every: Sequence[Any]) -> list[Any]:
                def of_free(xs: Sequence[Any]) -> list[Any]:
                    rest = iter(xs)
                    return function(
                        [next(rest) if i in free else fixed(every[i]) for i in range(count)]
                    )

                found = iter(host.vjp(of_free, [every[i] for i in free])[1](every[count:]))
                return [next(found) if i in free else None for i in range(count)]

            return run

        with self.running([*arrays, *(g for g in upstream if g is not None)]) as lend:
            given = [each if each is None else lend(each) for each in (*arrays, *upstream)]
            found = self._function((key, "gradients", *free), values, transposed)(given)
        return [
            None if g is None or not is_inexact(x.dtype) else np.array(host.to_host(g))
            for x, g in zip(arrays, found, strict=True)
        ]


def _lent(array: Array) -> Array:
    """Return a writable view, or else a copy.

    PyTorch takes only writable memory, and a C++ rule does not write to it.
    """
    view = array.view()
    with contextlib.suppress(ValueError):
        view.flags.writeable = True
    return view if view.flags.writeable else view.copy()


class _TwinInstance(Instance):
    __slots__ = ("kernel",)

    @property
    def twin(self) -> Twin:
        twin: Twin = self.program.definition.code
        return twin

    def dialect_infer(self, inputs: Ports[Spec], attributes: Sequence[Any], adapt: Any) -> Any:
        twin, specs = self.twin, flat(inputs)
        bound, host = twin.bound(attributes), twin.target.host
        try:
            if "infer" in twin.target.rules:
                return bound.inferred(specs)
            at_hand = _at_hand.get()
            is_at_hand = [tuple(each.shape) for each in at_hand] == [s.shape for s in specs]
            # Fake tensors would stay in the user's caches, so only a compiler gets them.
            if host.compiles or not (is_at_hand or twin.purpose == "look"):
                try:
                    found = host.specs(bound.forward(FIRST), specs, twin.device)
                    return [Spec(*each) for each in found]
                except Exception as error:
                    if host.is_opaque(twin.target.code) and "fake impl" not in str(error):
                        raise
            made = (
                map(libraries.to_host, at_hand) if is_at_hand else (np.ones(s.shape) for s in specs)
            )
            given = [np.array(each, s.dtype) for each, s in zip(made, specs, strict=True)]
            target = replace(twin.target, code=host.private_copy(twin.target.code))
            trial = replace(twin, target=target, mutated=frozenset())
            with looking.leaving_no_trace():
                outputs = trial.run_kernel(FIRST, given, attributes)
            bound.result = trial.result
            # Other values may give other sizes.
            exact = any(twin.kernels.values()) or twin.purpose == "call"
            return [Spec(y.shape if exact else [None] * y.ndim, y.dtype) for y in outputs]
        finally:
            twin.result = bound.result

    def backward(
        self,
        gradients: Ports[Any],
        outputs: Ports[Array],
        inputs: Ports[Array],
        attributes: Sequence[Any],
    ) -> Ports[Array | None]:
        """Return the gradients of the kernel that ran last, if the library can see into it."""
        twin, kernel = self.twin, getattr(self, "kernel", FIRST)
        if twin.target.has_native_backward and twin.purpose == "call":
            host, given = twin.target.host, map(flat, (inputs, outputs, gradients))
            arrays = (
                [a if a is None else host.from_host(_lent(a), None) for a in p] for p in given
            )
            return [
                [g if g is None else host.to_host(g)]
                for g in twin.bound(attributes).by_rule(*arrays)
            ]
        name = kernel if twin.is_own(kernel) else FIRST
        call = flat(inputs), attributes, flat(gradients)
        return [[g] for g in twin.gradients(name, lambda bound: bound.differentiable(name), *call)]


@dataclass
class _Python(Kernel):
    name: str

    def bind(self, instance: Any) -> Callable[..., Any]:
        twin = instance.twin

        def run(*arrays: Array, **values: Any) -> list[Array]:
            instance.kernel = self.name
            outputs: list[Array] = twin.run_kernel(self.name, arrays, list(values.values()))
            return outputs

        return run


class _Launching(Kernel):
    """A compiled kernel, which gets the attributes that it names, or all if it has as many."""

    launches = uses_addresses = True

    def __init__(self, kernel: Any) -> None:
        self.name, self._kernel = kernel.name, kernel

    def declare(
        self, instance: Any, inputs: Ports[Spec], outputs: Ports[Spec], attributes: Sequence[Any]
    ) -> Declaration:
        schema, (results,), target = instance.schema, outputs, instance.twin.target
        declared, extras = self._kernel.parameters(), target.host.extras(target.code)
        arrays = [p.name for p in declared if p.access == "In"]
        values = {**extras, **instance.twin.layout.templates}
        absent = [name for name in arrays if name in values and values[name] is None]
        taken = _inputs_taken(instance.twin, [name for name in arrays if name not in absent])
        ports = [(schema.inputs[i], inputs[i]) for i in taken]
        for name in absent:
            port = Input(
                name=name,
                passing=_P.POSITIONAL_OR_KEYWORD,
                default=None,
                arity=Arity.OPTIONAL,
                mutated=False,
            )
            ports.insert(arrays.index(name), (port, []))
        names = [p.name for p in declared if not p.access]
        pairs = [
            p for p in zip(schema.attributes, attributes, strict=True) if p[0].name not in absent
        ]
        known = {
            n: (Attribute(n, _P.KEYWORD_ONLY, v, ANY), v) for n, v in extras.items() if n in names
        }
        known |= {a.name: (a, value) for a, value in pairs}
        if len(names) != len(pairs) or known.keys() & names:
            if lacking := [name for name in names if name not in known]:
                raise lacks(target.name, self.label, lacking[0], [*known, *extras])
            pairs = [known[name] for name in names]
        labels = [f"out{index}" for index in range(len(results))] if results[1:] else ["out"]
        narrowed = replace(
            schema,
            parameters=(*(port for port, _ in ports), *(a for a, _ in pairs)),
            outputs=tuple(Port(label, Arity.ONE, False) for label in labels[: len(results)]),
        )
        instance.kernel = self.name
        declaration: Declaration = self._kernel.declare(
            SimpleNamespace(schema=narrowed),
            [specs for _, specs in ports],
            [[y] for y in results],
            [value for _, value in pairs],
        )

        def moved(slot: Slot) -> Slot:
            return Slot(slot.kind, taken[slot.value]) if slot.kind is SlotKind.INPUT else slot

        launches = [
            replace(each, slots=list(map(moved, each.slots))) for each in declaration.launches
        ]
        return declaration._replace(launches=launches)


def _inputs_taken(twin: Twin, names: list[str]) -> list[int]:
    """Return the indices of the call's arrays, and of a module's own that C++ names, or else all.
    """
    inputs, count = twin.layout.inputs, len(twin.layout.inputs) - len(twin.layout.own)
    wanted = names[count - len(twin.mutated & {*inputs[:count]}) :]
    lacking = [name for name in wanted if name not in inputs[count:]]
    is_misplaced = any(name in twin.target.host.extras(twin.target.code) for name in lacking)
    if lacking and twin.layout.own and (is_misplaced or len(wanted) != len(twin.layout.own)):
        raise lacks(twin.target.name, "C++ kernel", lacking[0], inputs)
    return list(range(len(inputs))) if lacking else [*range(count), *map(inputs.index, wanted)]


def assemble(name: str, parts: Mapping[str, Any]) -> Definition:
    twin: Twin = parts["twin"]
    layout, host = twin.layout, twin.target.host
    parameters: list[Any] = [
        Input(
            name=each,
            passing=_P.POSITIONAL_ONLY,
            default=_P.empty,
            arity=Arity.ONE,
            mutated=each in twin.mutated,
        )
        for each in layout.inputs
    ]
    for each in twin.attributes:
        declared = twin.target.signature.parameters.get(each)
        kind = attribute_type(declared.annotation) if declared else None
        kind = ANY._replace(choices=kind.choices if kind else ())
        parameters.append(Attribute(each, _P.KEYWORD_ONLY, layout.templates[each], kind))
    signature = inspect.Signature([_P(p.name, p.passing, default=p.default) for p in parameters])
    schema = Schema(name, signature, tuple(parameters), twin.target.schema.outputs, None)
    kernels = [_Launching(each) if each else _Python(key) for key, each in twin.kernels.items()]
    provides = (
        ["backward", "infer"]
        if host.differentiates
        else (["infer"] if any(twin.kernels.values()) else [])
    )
    if twin.purpose == "look" and not any(twin.kernels.values()):
        provides = provides[:-1]
    return Definition(
        twin,
        schema,
        (None, ()),
        kernels,
        provides,
        instance=_TwinInstance,
        parts={"twin": twin, "target": twin.target},
        assemble=assemble,
    )
