"""What the user wrote for one op: a schema, kernels and rules."""

import inspect
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from workbench.errors import DefinitionError
from workbench.kernels.base import Attachable, Kernel
from workbench.kernels.python import FirstKernel
from workbench.runtime.attachments import Attachment, Rule, Use
from workbench.runtime.instance import Instance
from workbench.schema.annotations import resolved_signature, specs_as_arrays
from workbench.schema.arrays import describe
from workbench.schema.rules import RuleForm, require_plain, signature_of
from workbench.schema.schema import Schema
from workbench.schema.signatures import read_schema

_CAPABILITIES = ("infer", "execute", "compile", "backward", "serialize", "launch")
_METHODS = ("execute", "infer", "compile", "backward", "serialize", "deserialize")


@dataclass(frozen=True)
class Definition:
    #: The function or class that defined the op.
    code: Any
    schema: Schema
    #: The `outputs` and `mutates` that `wb.op` was given.
    options: tuple[Any, Any] = (None, ())
    #: The kernels that come with the code, and what else it can do with nothing attached.
    builtin: Sequence[Kernel] = (FirstKernel(),)
    provides: Collection[str] = ()
    #: For a class, the forms of the rules that it has as methods.
    methods: Mapping[str, RuleForm] = field(default_factory=dict)
    #: By label.
    attached: Mapping[str, Attachment] = field(default_factory=dict)
    instance: type[Instance] = Instance
    #: For a dialect: what the user wrote, by kind, perhaps in several files; and what makes a
    #: definition from a name and whichever of those there are.
    parts: Mapping[str, Any] = field(default_factory=dict)
    assemble: "Callable[[str, Mapping[str, Any]], Definition] | None" = None
    #: How the parts disagree. It fails a load; in a cell, the next cell may mend it.
    defect: Exception | None = None
    #: For an op that keeps its own library's arrays: a `hosted.hosting.Hosting`.
    hosting: Any = None

    @property
    def name(self) -> str:
        return self.schema.name

    @property
    def is_class(self) -> bool:
        return isinstance(self.code, type) and not self.hosting

    @cached_property
    def added(self) -> dict[str, Attachment]:
        """The attached kernels, by name."""
        return {a.value.name: a for a in self.attached.values() if isinstance(a.value, Kernel)}

    @cached_property
    def kernels(self) -> dict[str, Kernel]:
        """By name, beginning with the first."""
        every = [*self.builtin, *(each.value for each in self.added.values())]
        return {kernel.name: kernel for kernel in every}

    @cached_property
    def rules(self) -> dict[str, Attachment]:
        """The attached rules, by kind."""
        return {a.value.kind: a for a in self.attached.values() if isinstance(a.value, Rule)}

    @property
    def twin(self) -> Any:
        """If it stands for an op in PyTorch or JAX."""
        return self.parts.get("twin")

    @cached_property
    def native(self) -> list[Kernel]:
        """Its kernels and rules that are compiled."""
        twin = self.twin.target.rules if self.twin else {}
        every = [
            *self.kernels.values(),
            *(r.value.code for r in self.rules.values()),
            *twin.values(),
        ]
        return [each for each in every if isinstance(each, Kernel) and each.launches]

    @cached_property
    def forms(self) -> dict[str, RuleForm]:
        """How to call each rule, whether it is attached or a method."""
        return {**self.methods, **{k: a.value.fit(self.schema) for k, a in self.rules.items()}}

    @property
    def capabilities(self) -> list[str]:
        ways = ("launch" if kernel.launches else "execute" for kernel in self.kernels.values())
        present = {*self.provides, *self.rules, *ways}
        return [name for name in _CAPABILITIES if name in present]

    def has(self, value: Attachable) -> bool:
        """Whether it has something of its own in that one's place."""
        taken = {*self.attached, *(kernel.label for kernel in self.builtin)}
        return value.label in taken or (isinstance(value, Rule) and value.kind in self.methods)

    def attach(self, value: Attachable, *, own: bool) -> "Definition":
        value.fit(self.schema)
        attached = {**self.attached, value.label: Attachment(value, own)}
        if isinstance(value, Kernel):
            attached.pop(Use.label, None)
        return replace(self, attached=attached)

    def keeping(self, attached: Mapping[str, Attachment]) -> "Definition":
        """With those attachments too, as they are."""
        for each in attached.values():
            each.value.fit(self.schema)
        return replace(self, attached={**self.attached, **attached})

    def misfit(self, arguments: Mapping[str, Any]) -> str:
        """Why a holder cannot be made with these arguments, if it cannot."""
        try:
            takes = inspect.signature(self.code) if self.is_class else inspect.Signature()
            takes.bind(**arguments)
        except TypeError as error:
            return str(error)
        except ValueError:
            pass  # A class of an extension, whose signature is unknown.
        return ""

    def complements(self, other: "Definition") -> bool:
        """Whether the two are different parts of one op, and so not rivals for its name."""
        same_dialect = bool(self.parts) and self.assemble is other.assemble
        return same_dialect and self.parts.keys().isdisjoint(other.parts)

    def with_parts(self, parts: Mapping[str, Any]) -> "Definition":
        """The definition made afresh from those parts, with the same attachments."""
        return self.assemble(self.name, parts).keeping(self.attached) if self.assemble else self

    def completed_by(
        self, other: "Definition | None", without: Collection[str] = ()
    ) -> "Definition":
        """With the parts that it lacks taken from `other`, except those in `without`."""
        if other is None or self.assemble is not other.assemble:
            return self
        taken = {kind: part for kind, part in other.parts.items() if kind not in without}
        lacking = taken.keys() - self.parts.keys()
        return self.with_parts({**taken, **self.parts}) if lacking else self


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
        require_plain(name, kernel)
        schema = read_schema(name, signature or resolved_signature(name, kernel), outputs, mutates)
        return Definition(kernel, schema, (outputs, mutates))

    present = [m for m in _METHODS if getattr(kernel, m, None) is not None]
    _check_methods(name, kernel, present)
    signature = signature or _class_signature(name, kernel, "execute" in present)
    schema = read_schema(name, signature, outputs, mutates)
    methods: dict[str, RuleForm] = {
        kind: RuleForm(schema, kind, _method_signature(name, kernel, kind, signature_of))
        for kind in ("infer", "compile", "backward")
        if kind in present
    }
    builtin = [FirstKernel()] if "execute" in present else []
    return Definition(kernel, schema, (outputs, mutates), builtin, present, methods)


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
        require_plain(op, getattr(cls, method))
    for method, arguments in (("serialize", ()), ("deserialize", ("data",))):
        try:
            if method in present:
                _method_signature(op, cls, method, signature_of).bind(*arguments)
        except TypeError:
            raise DefinitionError(
                f"[{op}] {method} has the wrong parameters. "
                f"Write {method}({', '.join(('self', *arguments))})."
            ) from None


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
