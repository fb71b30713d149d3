"""Making an op of a twin."""

import contextlib
import inspect
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from workbench import libraries
from workbench.hosted import trees
from workbench.hosted.layout import Layout
from workbench.hosted.target import FIRST, Target
from workbench.hosted.twin_launches import Launching
from workbench.hosted.twins import Twin
from workbench.kernels.base import Kernel
from workbench.live.op import Op
from workbench.live.workbench import Workbench
from workbench.runtime import looking
from workbench.runtime.definition import Definition
from workbench.runtime.fingerprints import Fingerprint
from workbench.runtime.instance import Instance
from workbench.runtime.lineage import Step
from workbench.runtime.program import Program
from workbench.schema.attributes import ANY, attribute_type
from workbench.schema.dtypes import Array
from workbench.schema.schema import Arity, Attribute, Input, Ports, Schema, flat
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


def make_twin(
    program: Program, target: Target, layout: Layout, inputs: Sequence[Any], purpose: str
) -> Twin:
    host = target.host
    declared, _ = host.may_write(target.code, layout.templates)
    roots = [trees.unused(name, ()) for name in (*declared, *target.mutates)]
    nested = tuple(f"{name}_" for name in roots if type(layout.templates.get(name)) is trees.Branch)
    mutated = frozenset(name for name in layout.inputs if name in roots or name.startswith(nested))
    return Twin(
        target,
        layout,
        {name: k if k.launches else None for name, k in program.definition.kernels.items()},
        layout.attributes(),
        mutated,
        frozenset(trees.unused(n, ()) for n in host.state(target.code, layout.templates)),
        next(map(host.device, inputs), None),
        purpose,
    )


def register(revisions: Sequence[tuple[Twin, Program]]) -> Op:
    """Return an op of those twins in a workbench of its own, with the revisions' numbers and
    kernels.
    """
    bench = Workbench()
    op = bench.registry._handle(bench._catalog.lineage(revisions[0][1].name))
    for twin, original in revisions:
        program = Program(Fingerprint.of(assemble(op.name, {"twin": twin})), original.number)
        program.trial, program.parent = original.trial, original.parent
        bench._catalog.swap([Step(op._lineage, program, None)])
    for program, (_, original) in zip(op._lineage.history, revisions, strict=True):
        program.chosen = original.chosen  # Only now, since each swap resets the one before.
        program.native.choose(original.chosen)
    return op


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
    kernels = [Launching(each) if each else _Python(key) for key, each in twin.kernels.items()]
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
