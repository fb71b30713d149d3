"""What the user wrote for one op: a kernel, its schema and its rules."""

import inspect
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from workbench.errors import DefinitionError
from workbench.runtime.snapshot import Snapshot
from workbench.schema.annotations import resolved_signature, specs_as_arrays
from workbench.schema.arrays import describe
from workbench.schema.rules import RuleForm
from workbench.schema.schema import Attribute, Schema
from workbench.schema.signatures import read_schema

CPP = "cpp"
_CAPABILITIES = ("infer", "execute", "compile", "backward", "serialize", "launch")


@dataclass
class Rule:
    """What was attached to a kernel: `@op.infer`, `@op.backward`, or a `NativeKernel` as CPP."""

    function: Any
    form: RuleForm | None
    #: Attached in the same run as the kernel, so it goes when that run no longer has it.
    own: bool
    #: From another run, and the kernel has changed since.
    outdated: bool = False
    warned: bool = False


@dataclass(frozen=True)
class Definition:
    kernel: Any
    schema: Schema
    #: The `outputs` and `mutates` that `wb.op` was given.
    options: tuple[Any, Any]
    #: For a class, the forms of the rules that it has as methods.
    methods: Mapping[str, RuleForm] = field(default_factory=dict)
    rules: Mapping[str, Rule] = field(default_factory=dict)
    #: For a dialect: what the user wrote, by kind, perhaps in several files; and what makes a
    #: definition from a name and whichever of those there are.
    parts: Mapping[str, Any] = field(default_factory=dict)
    assemble: "Callable[[str, Mapping[str, Any]], Definition] | None" = None
    #: How the parts disagree. It fails a load; in a cell, the next cell may mend it.
    defect: Exception | None = None

    @property
    def name(self) -> str:
        return self.schema.name

    @property
    def is_class(self) -> bool:
        return isinstance(self.kernel, type)

    def misfit(self, arguments: Mapping[str, Any]) -> str:
        """Why a holder cannot be made with these arguments, if it cannot."""
        try:
            takes = inspect.signature(self.kernel) if self.is_class else inspect.Signature()
            takes.bind(**arguments)
        except TypeError as error:
            return str(error)
        except ValueError:
            pass  # A class of an extension, whose signature is unknown.
        return ""

    @property
    def provides(self) -> list[str]:
        """What the kernel can do with nothing attached."""
        if not self.is_class:
            return ["execute"]
        return [name for name in _CAPABILITIES[:-1] if getattr(self.kernel, name, None) is not None]

    @property
    def own_backends(self) -> dict[str, bool]:
        return {"python": False} if "execute" in self.provides else {}

    @property
    def capabilities(self) -> list[str]:
        present = {*self.provides, *("launch" if kind == CPP else kind for kind in self.rules)}
        return [name for name in _CAPABILITIES if name in present]

    @property
    def backends(self) -> dict[str, bool]:
        """Each kernel's name, and whether it runs as launches. A plain call runs the first."""
        if CPP not in self.rules:
            return self.own_backends
        usable = not self.rules[CPP].outdated and "infer" in self.capabilities
        return {CPP: True} | self.own_backends if usable else self.own_backends | {CPP: True}

    def complements(self, other: "Definition") -> bool:
        """Whether the two are different parts of one op, and so not rivals for its name."""
        return (
            bool(self.parts)
            and self.assemble is other.assemble
            and self.parts.keys().isdisjoint(other.parts)
        )

    def with_parts(self, parts: Mapping[str, Any]) -> "Definition":
        """The definition made afresh from those parts, with the same rules."""
        if self.assemble is None:
            return self
        made = self.assemble(self.name, parts)
        for kind, rule in self.rules.items():
            made = made.with_rule(kind, rule.function, own=rule.own)
            made.rules[kind].outdated, made.rules[kind].warned = rule.outdated, rule.warned
        return made

    def completed_by(
        self, other: "Definition | None", without: Collection[str] = ()
    ) -> "Definition":
        """With the parts that it lacks taken from `other`, except those in `without`."""
        if other is None or self.assemble is not other.assemble:
            return self
        taken = {kind: part for kind, part in other.parts.items() if kind not in without}
        return (
            self.with_parts({**taken, **self.parts}) if taken.keys() - self.parts.keys() else self
        )

    def has(self, kind: str) -> bool:
        return kind in self.rules or kind in self.methods

    def form(self, kind: str) -> RuleForm | None:
        return self.rules[kind].form if kind in self.rules else self.methods.get(kind)

    def with_rule(self, kind: str, function: Any, *, own: bool) -> "Definition":
        if kind == CPP:
            return replace(self, rules={**self.rules, kind: Rule(function, None, own)})
        if not callable(function):
            raise DefinitionError(
                f"[{self.name}] {kind} got {describe(function)}. Use @op.{kind} on a function."
            )
        rule = Rule(function, _rule_form(self.schema, kind, _signature(self.name, function)), own)
        return replace(self, rules={**self.rules, kind: rule})


@dataclass(frozen=True)
class Fingerprinted:
    """A definition, with what its code reached at one moment."""

    definition: Definition
    snapshot: Snapshot
    digest: str
    kernel_digest: str
    #: The objects that the kernel reaches and cannot look into. The ops that it calls are there.
    kernel_objects: list[Any]


def fingerprint(definition: Definition, *earlier: Fingerprinted | None) -> Fingerprinted:
    snapshot = Snapshot(*(other.snapshot for other in earlier if other))
    schema = definition.schema
    kinds = [
        p.type.text if isinstance(p, Attribute) else (p.arity, p.mutated) for p in schema.parameters
    ]
    label = repr((kinds, schema.outputs, schema.make_tuple in (None, tuple), not schema.make_tuple))
    digest = kernel_digest = snapshot.add(label, definition.kernel)
    for kind, part in sorted(definition.parts.items()):
        digest = kernel_digest = snapshot.add(kind, part)
    kernel_objects = list(snapshot.opaque())
    for kind, rule in sorted(definition.rules.items()):
        digest = snapshot.add(f"{kind} {kind == CPP and rule.outdated}", rule.function)
    snapshot.finish()
    return Fingerprinted(definition, snapshot, digest, kernel_digest, kernel_objects)


def rebound(before: Fingerprinted) -> Fingerprinted:
    """The same definition with today's bindings, which a C++ kernel cannot follow."""
    after, rules = fingerprint(before.definition, before), before.definition.rules
    if CPP not in rules or after.kernel_digest == before.kernel_digest:
        return after
    rules = {**rules, CPP: replace(rules[CPP], outdated=True)}
    return fingerprint(replace(before.definition, rules=rules), after)


def read_definition(
    kernel: Any, name: Any, outputs: Any, mutates: Any, signature: inspect.Signature | None = None
) -> Definition:
    """Check a function or class and read its schema, from `signature` if that is given."""
    if not callable(kernel):
        raise DefinitionError(
            f"wb.op got {describe(kernel)}. Use it on a function or a class, "
            "and give a name as @wb.op(name=...)."
        )
    name = getattr(kernel, "__name__", None) if name is None else name
    if not isinstance(name, str) or name == "<lambda>" or not (name.strip() and name.isprintable()):
        raise DefinitionError(f"An op cannot be named {name!r}. Give one as wb.op(name=...).")
    if not isinstance(kernel, type):
        _require_plain(name, kernel)
        schema = read_schema(name, signature or resolved_signature(name, kernel), outputs, mutates)
        return Definition(kernel, schema, (outputs, mutates))

    present = [m for m in _METHODS if getattr(kernel, m, None) is not None]
    _check_methods(name, kernel, present)
    signature = signature or _class_signature(name, kernel, "execute" in present)
    schema = read_schema(name, signature, outputs, mutates)
    methods: dict[str, RuleForm] = {
        kind: _rule_form(schema, kind, _method_signature(name, kernel, kind, _signature))
        for kind in ("infer", "compile", "backward")
        if kind in present
    }
    return Definition(kernel, schema, (outputs, mutates), methods)


_METHODS = ("execute", "infer", "compile", "backward", "serialize", "deserialize")


def _check_methods(op: str, cls: type, present: list[str]) -> None:
    if "execute" not in present and "infer" not in present:
        raise DefinitionError(
            f"[{op}] class {cls.__name__} has neither an execute nor an infer method. "
            "Add execute(self, x, ...)."
        )
    if inspect.isabstract(cls):
        raise DefinitionError(f"[{op}] class {cls.__name__} is abstract. Complete it first.")
    if ("serialize" in present) != ("deserialize" in present):
        raise DefinitionError(
            f"[{op}] class {cls.__name__} has only one of serialize and deserialize. "
            "Define both or neither."
        )
    for method in present:
        if not callable(getattr(cls, method)):
            raise DefinitionError(f"[{op}] {cls.__name__}.{method} is not a method. Rename it.")
        _require_plain(op, getattr(cls, method))
    for method, arguments in (("serialize", ()), ("deserialize", ("data",))):
        try:
            if method in present:
                _method_signature(op, cls, method, _signature).bind(*arguments)
        except TypeError:
            raise DefinitionError(
                f"[{op}] {method} has the wrong parameters. "
                f"Write {method}({', '.join(('self', *arguments))})."
            ) from None


def _require_plain(op: str, function: Any) -> None:
    lazy = (inspect.isgeneratorfunction, inspect.iscoroutinefunction, inspect.isasyncgenfunction)
    if any(test(function) for test in lazy):
        raise DefinitionError(
            f"[{op}] {function.__name__} is a generator or async. Make it return its result."
        )


def _signature(op: str, function: Any) -> inspect.Signature:
    """A rule's signature. Its annotations are ignored."""
    _require_plain(op, function)
    try:
        return inspect.signature(function)
    except (TypeError, ValueError) as error:
        raise DefinitionError(f"[{op}] a rule's signature cannot be read. Use a def.") from error


def _method_signature(
    op: str, cls: type, method: str, read: Callable[[str, Any], inspect.Signature]
) -> inspect.Signature:
    signature = read(op, getattr(cls, method))
    if isinstance(inspect.getattr_static(cls, method), staticmethod | classmethod):
        return signature
    parameters = list(signature.parameters.values())
    if not parameters or parameters[0].kind > inspect.Parameter.POSITIONAL_OR_KEYWORD:
        raise DefinitionError(f"[{op}] {method} has no `self`. Write {method}(self, ...).")
    return signature.replace(parameters=parameters[1:])


def _class_signature(op: str, cls: type, executes: bool) -> inspect.Signature:
    if executes:
        return _method_signature(op, cls, "execute", resolved_signature)
    signature = _method_signature(op, cls, "infer", resolved_signature)
    parameters = [
        p.replace(annotation=specs_as_arrays(p.annotation)) for p in signature.parameters.values()
    ]
    return inspect.Signature(
        parameters, return_annotation=specs_as_arrays(signature.return_annotation)
    )


def _rule_form(schema: Schema, kind: str, signature: inspect.Signature) -> RuleForm:
    if kind == "backward" and schema.mutates:
        raise DefinitionError(
            f"[{schema.name}] writes to {', '.join(schema.mutates)}, so it cannot have a "
            "backward. Return new arrays instead of mutating."
        )
    return RuleForm(schema, kind, signature)
