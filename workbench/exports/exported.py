"""What the exports to PyTorch and JAX share: whom they call, and what a trace of it relies on."""

import itertools
import weakref
from inspect import Parameter
from typing import Any, NoReturn, Self

from workbench.code.digests import digest
from workbench.code.snapshot import Snapshot
from workbench.errors import CallError, StaleError, UnsupportedError
from workbench.live.handle import Handle
from workbench.runtime.definition import Definition
from workbench.runtime.instance import Instance
from workbench.runtime.program import Program, uses_self
from workbench.schema.arrays import describe
from workbench.schema.schema import Attribute

_numbers = itertools.count(1)
_tokens: "weakref.WeakKeyDictionary[Instance, int]" = weakref.WeakKeyDictionary()
_instances: "weakref.WeakValueDictionary[int, Instance]" = weakref.WeakValueDictionary()


class Exported:
    """An op as a function of one framework."""

    def __init__(self, callee: Handle) -> None:
        self._callee = callee
        self._lineage = callee._lineage
        self._outlined: tuple[object, str] = None, ""
        self.__name__ = self.__qualname__ = self._lineage.name
        self.__doc__ = self._lineage.handle.__doc__

    @classmethod
    def of(cls, callee: Any) -> Self:
        """There is one for each callee, so that exporting it again compiles nothing."""
        if not isinstance(callee, Handle):
            hint = " To export a graph, export its ops." if hasattr(callee, "vjp") else ""
            raise CallError(
                f"Cannot export {describe(callee)}. Give an op, made with @wb.op.{hint}"
            )
        program = callee._program()
        if (hosting := program.definition.hosting) and hosting.host.name in cls.__module__:
            return callee  # type: ignore[return-value]  # It is that framework's already.
        program.require_schema("exported")
        exports: dict[type, Self] = vars(callee).setdefault("_exports", {})
        if cls not in exports:
            exports[cls] = cls(callee)
        return exports[cls]

    def _outline(self, program: Program) -> str:
        """It changes with whatever a compiler may have assumed about the op's results."""
        known, text = self._outlined
        if known != (state := (weakref.ref(program), program.fingerprint.digest)):
            text = outline(program.definition, program) or program.fingerprint.digest
            self._outlined = state, text
        return text

    def __reduce__(self) -> Any:
        return self.of, (self._callee,)

    def __deepcopy__(self, memo: object) -> Self:
        return self  # As with a function: a copied model goes on following edits.


def outline(definition: Definition, program: Program | None = None) -> str:
    """A digest of the schema and the infer rule, or nothing if the rule cannot be told apart."""
    schema = definition.schema
    rule, form = definition.rules.get("infer"), definition.forms.get("infer")
    if rule is None and (definition.parts or (form and (not program or program.infer_reads_state))):
        return ""
    function = rule.value.code if rule else definition.code.infer if form else None
    read = {schema.attributes[index].name for index in form.reads} if form else set()
    facts = [
        [(p.name, p.arity, p.mutated, p.default) for p in schema.inputs],
        [(p.name, p.default) for p in schema.attributes if p.name in read],
        [
            p.name
            for p in schema.parameters
            if not isinstance(p, Attribute) or p.passing < Parameter.KEYWORD_ONLY
        ],
        repr((schema.outputs, schema.make_tuple is None)),
        ["backward" in definition.capabilities, keeps_state(definition)],
    ]
    return Snapshot().add(
        digest(facts).text, program.runnable(function) if program and function else function
    )


def keeps_state(definition: Definition) -> bool:
    """Whether the order of its calls may matter."""
    cls = definition.code
    return definition.is_class and (not hasattr(cls, "execute") or uses_self(cls, "execute"))


def refuse_derivative(op: str, which: str) -> NoReturn:
    raise UnsupportedError(
        f"[{op}] has no {which}. Its kernel or its backward is NumPy or C++ code, which gives only "
        "first derivatives, in reverse mode. If the op is written in PyTorch or JAX, call "
        'op.on("python").'
    )


def token_of(instance: Instance) -> int:
    """A number that a forward pass hands to its backward pass, through the framework."""
    if instance not in _tokens:
        _instances[_tokens.setdefault(instance, next(_numbers))] = instance
    return _tokens[instance]


def instance_of(token: int, op: str) -> Instance:
    if (instance := _instances.get(token)) is None:
        raise StaleError(
            f"[{op}] the revision that ran this forward pass is gone. Run the forward pass again."
        )
    return instance
