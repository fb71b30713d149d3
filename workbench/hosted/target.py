"""What an op was made from, and the ways to run it and the kernels that were added to it."""

import functools
import inspect
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from types import MethodType
from typing import Any

import numpy as np

from workbench import libraries
from workbench.errors import CallError, ContractError
from workbench.hosted import hosts, trees
from workbench.hosted.hosts import Backward, Flat, Host
from workbench.hosted.layout import Layout
from workbench.interpreter.detection import interpreted
from workbench.schema.arrays import describe
from workbench.schema.open import OpenForm, OpenSchema, lacks
from workbench.schema.rules import NEEDS_GRAD, signature_of, take_wanted
from workbench.schema.schema import Arity, Port
from workbench.schema.spec import Spec

FIRST = "python"


@dataclass(eq=False)
class Target:
    """One revision's code, with the bindings that it has to run on."""

    name: str
    host: Host
    code: Any
    mutates: tuple[str, ...] = ()
    #: By name, each added Python kernel and the library of its arrays.
    kernels: Mapping[str, tuple[Any, str]] = field(default_factory=dict)
    rules: Mapping[str, Any] = field(default_factory=dict)
    signature: inspect.Signature = hosts.ANY_SIGNATURE
    #: The names of the kernels and rules that can launch a Triton kernel.
    triton: frozenset[str] = frozenset()
    #: Whether the code is a `forward` for which each call brings a module, or has been given one.
    is_method: bool = False
    is_bound: bool = False

    def __reduce__(self) -> Any:
        plain = [p.replace(annotation=p.empty) for p in self.signature.parameters.values()]
        parts = self.name, self.host, self.code, self.mutates, self.kernels, self.rules
        return Target, (
            *parts,
            inspect.Signature(plain),
            self.triton,
            self.is_method,
            self.is_bound,
        )

    @functools.cached_property
    def schema(self) -> OpenSchema:
        outputs, extras = (Port("out", Arity.DYNAMIC, False),), tuple(self.host.extras(self.code))
        is_open = self.is_method or self.is_bound
        return OpenSchema(self.name, self.signature, (), outputs, None, None if is_open else extras)

    def called(
        self, args: tuple[Any, ...], kwargs: Mapping[str, Any]
    ) -> tuple["Target", tuple[Any, ...], dict[str, Any]]:
        """Return the target, on the call's module if it is a method, and the other arguments."""
        if not self.is_method:
            return self, args, dict(kwargs)
        rest = {name: value for name, value in kwargs.items() if name != "self"}
        module, *others = (kwargs["self"], *args) if "self" in kwargs else args or [None]
        if not self.host.is_module(module):
            raise CallError(
                f"[{self.name}] stands in for a module's forward. Give it the module first, or as "
                "self=..., or use the calls that wb.record has kept."
            )
        bound = replace(self, code=MethodType(self.code, module), is_method=False, is_bound=True)
        vars(bound).update(schema=self.schema, _forms=self._forms)
        return bound, tuple(others), rest

    def on_module(self, entry: Callable[..., Any]) -> Callable[..., Any]:
        """Return an op's entry as a function of the arguments that `called` leaves."""
        return functools.partial(entry, self.code.__self__) if self.is_bound else entry

    @functools.cached_property
    def _forms(self) -> dict[tuple[str, int], OpenForm]:
        return {}

    @property
    def has_native_backward(self) -> bool:
        return hasattr(self.rules.get("backward"), "gradients")

    def apply(
        self,
        kind: str,
        function: Any,
        given: Mapping[str, Any],
        layout: Layout,
        *leading: Any,
        convert: Callable[[Any], Any] | None = None,
    ) -> Any:
        """Call a kernel or a rule with what it asks for."""
        if (key := (kind, id(function))) not in self._forms:
            self._forms[key] = OpenForm(self.schema, kind, signature_of(self.name, function))
        call, extras = convert(function) if convert else function, self.host.extras(self.code)
        return self._forms[key].apply(call, given, layout.holding, extras, *leading)


@dataclass
class Bound:
    """A target with one layout and its attributes, as functions of flat lists of arrays."""

    target: Target
    layout: Layout
    attributes: Mapping[str, Any] = field(default_factory=dict)
    #: The template of the last result.
    result: Any = trees.Leaf

    def _flat(self, call: Callable[[dict[str, Any]], Any], triton: bool) -> Flat:
        target, host = self.target, self.target.host
        call = interpreted(call) if triton else call

        def run(arrays: Sequence[Any]) -> list[Any]:
            given, own = self.layout.fill(arrays, self.attributes)
            result = host.with_own(target.code, own, lambda: call(given))
            self.result, outputs = trees.split(result, host.is_output, "out")
            return list(outputs.values())

        return run

    def as_written(self, function: Any, *, triton: bool = False) -> Flat:
        """Return the flat form of a function that takes what the target takes."""

        def call(given: dict[str, Any]) -> Any:
            args, kwargs = self.layout.arguments(given)
            return self.target.host.callable(function)(*args, **kwargs)

        return self._flat(call, triton)

    def as_asked(self, kind: str, function: Any, *, triton: bool = False) -> Flat:
        return self._flat(
            lambda given: self.target.apply(kind, function, given, self.layout), triton
        )

    def forward(self, kernel: str) -> Flat:
        triton = kernel in self.target.triton
        if kernel not in self.target.kernels:
            return self.as_written(self.target.code, triton=triton)
        function, arrays = self.target.kernels[kernel]
        if arrays == self.target.host.name:
            return self.as_asked(f"kernel {kernel}", function, triton=triton)
        host, theirs = self.target.host, libraries.named(arrays)

        def convert(inner: Any) -> Any:
            def call(*args: Any, **kwargs: Any) -> Any:
                template, found = trees.split((args, kwargs), host.is_input, "")
                device = next(map(host.device, found.values()), None)
                args, kwargs = trees.join(template, map(host.to_host, found.values()))
                template, found = trees.split(
                    theirs.call(inner, *args, **kwargs), libraries.named("numpy").owns, ""
                )
                return trees.join(
                    template,
                    (host.from_host(np.require(y, None, "W"), device) for y in found.values()),
                )

            return call

        kind = f"kernel {kernel}"
        return self._flat(
            lambda given: self.target.apply(kind, function, given, self.layout, convert=convert),
            triton,
        )

    def differentiable(self, kernel: str) -> Flat:
        """Return a kernel in the op's own library, with the gradient that a call of it has."""
        host, forward = self.target.host, self.forward(kernel)
        if "backward" in self.target.rules:
            return functools.partial(host.with_gradient, forward, self.by_rule)
        if kernel not in self.target.kernels:
            return forward
        launches = kernel in self.target.triton
        return functools.partial(host.with_fallback, forward, self._recomputed(), launches)

    def _recomputed(self) -> Backward:
        def backward(inputs: Sequence[Any], _: Any, upstream: Sequence[Any]) -> list[Any]:
            return self.target.host.vjp(self.forward(FIRST), inputs)[1](upstream)

        backward.reads_outputs = False  # type: ignore[attr-defined]
        return backward

    def by_rule(
        self, inputs: Sequence[Any], outputs: Sequence[Any], upstream: Sequence[Any]
    ) -> list[Any]:
        target, layout = self.target, self.layout
        given, own = layout.fill(inputs, self.attributes)
        needs = take_wanted() or [bool(re.search("float|complex", str(x.dtype))) for x in inputs]
        if target.has_native_backward:
            return self._natively(
                target.rules["backward"], given, inputs, [*upstream, *outputs], needs
            )
        flags, own_flags = layout.fill(needs, {})
        each_flag = (*(flags[name] for name in layout.holding), *own_flags.values())
        asks = NEEDS_GRAD in signature_of(target.name, target.rules["backward"]).parameters
        given = {NEEDS_GRAD: each_flag} | given if asks else given
        leading = (trees.join(self.result, iter(each)) for each in (upstream, outputs))
        call = functools.partial(
            target.apply, "backward", target.rules["backward"], given, layout, *leading
        )
        run = (
            functools.partial(interpreted(call.func), *call.args)
            if "backward" in target.triton
            else call
        )
        found = target.host.with_own(target.code, own, run)
        templates = [*(layout.templates[name] for name in layout.holding), *[trees.Leaf] * len(own)]
        whole = trees.Branch(tuple, tuple(range(len(templates))), tuple(templates))
        try:
            return trees.at_leaves(templates[0] if len(templates) == 1 else whole, found)
        except ValueError:
            raise ContractError(
                f"[{target.name}] backward returned {describe(found)}. Return a gradient or None "
                f"for each of {', '.join([*layout.holding, *own])}, nested as they are."
            ) from None

    def _natively(
        self,
        rule: Any,
        given: dict[str, Any],
        inputs: Sequence[Any],
        leading: list[Any],
        needs: Sequence[bool],
    ) -> list[Any]:
        """Return the gradients by a rule in C++, which takes the attributes that it names."""
        target, host = self.target, self.target.host
        known = host.extras(target.code) | given
        if lacking := [name for name in rule.attributes if name not in known]:
            raise lacks(target.name, "C++ backward", lacking[0], known)
        found = rule.gradients(
            target.name,
            [[] if each is None else [host.to_host(each)] for each in leading],
            {name: [host.to_host(x)] for name, x in zip(self.layout.inputs, inputs, strict=True)},
            {name: known[name] for name in rule.attributes},
            needs,
        )
        pairs = zip(found, inputs, strict=True)
        return [g if g is None else host.from_host(g, host.device(x)) for (g,), x in pairs]

    def inferred(self, specs: Sequence[Spec]) -> list[Spec]:
        """Return the outputs' specs, by the op's infer rule."""
        given, own = self.layout.fill(specs, self.attributes)
        found = self.target.apply("infer", self.target.rules["infer"], own | given, self.layout)
        self.result, outputs = trees.split(found, lambda each: isinstance(each, Spec), "out")
        return list(outputs.values())
