"""The Python side of one revision."""

import dis
import inspect
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any, Literal, NamedTuple

import numpy as np

from workbench import _native, errors
from workbench.code import listing
from workbench.code.digests import digest
from workbench.code.freezing import Freezer
from workbench.interpreter import detection
from workbench.kernels.launches import Declaration
from workbench.runtime import looking
from workbench.runtime.choice import choose
from workbench.runtime.definition import Definition
from workbench.runtime.fingerprints import Fingerprint
from workbench.runtime.instance import Instance, Pairs, as_pairs, as_specs
from workbench.runtime.kept import Kept
from workbench.runtime.locks import WeakSet
from workbench.schema.schema import Ports
from workbench.schema.spec import Spec


class Prepared(NamedTuple):
    """Each is None if the op has no such thing, or the step did not ask for it."""

    outputs: Ports[Spec] | None
    declaration: Declaration | None


class Program:
    """One revision's code. The native revision refers to it weakly."""

    def __init__(self, fingerprint: Fingerprint, number: int) -> None:
        definition = fingerprint.definition
        code, infer = definition.code, definition.forms.get("infer")
        self.name = definition.name
        self.number = number
        self.fingerprint = fingerprint
        #: Where its source text comes from, which may be newer by a comment.
        self.shown = fingerprint.snapshot
        #: Whether it runs on the bindings in its snapshot, and not on the live ones.
        self.frozen = False
        #: Set when its op is unregistered. Calls in progress and pullbacks still finish.
        self.ended = False
        #: The user's handle on it, once there is one.
        self.handle: Any = None
        #: The holders of such handles, which end with it.
        self.own_holders: WeakSet[_native.Holder] = WeakSet()
        #: `returns` is whether it has been seen to return, or not to, when a view ran it.
        self.trial = SimpleNamespace(returns=None)
        #: The number of the revision that was current when it was made, or 0.
        self.parent = 0
        self.listener: Any = None
        #: Called when a change to data has moved calls to another kernel.
        self.on_switch: Callable[[], None] = lambda: None
        self._freezer: Freezer | None = None
        self._instances: WeakSet[Instance] = WeakSet()

        # What the bridge reads to make the native revision.
        module, qualname = getattr(code, "__module__", ""), getattr(code, "__qualname__", "")
        self.key = f"{module}:{qualname}:{self.name}"
        self.capabilities = definition.capabilities
        #: The kernels' names. The core knows a kernel by its place among them.
        self.backends = list(definition.kernels)
        self.infer_reads = infer.reads if infer else range(len(definition.schema.attributes))
        is_method = "infer" in definition.methods and "infer" not in definition.rules
        self.infer_reads_state = is_method and uses_self(code, "infer")
        #: The core calls `review` before a use if one fails, and `note_own_changes` after it.
        self.probes: list[Any] = []
        self.kept = Kept(self)
        self.review, self.note_own_changes = self.kept.review, self.kept.note_own_changes
        self.binder = _native.Binder(definition.schema)
        self.native = _native.Revision(self)
        self.adopt(fingerprint, frozen=False)

    @property
    def definition(self) -> Definition:
        return self.fingerprint.definition

    @property
    def behaviour(self) -> str:
        """A digest of the first kernel, and of the one that a plain call runs."""
        kernel = self.definition.added.get(self.chosen)
        reach = self.fingerprint.kernels[kernel.value.label] if kernel else None
        return self.fingerprint.first.digest + (reach.digest if reach else "")

    def adopt(self, fingerprint: Fingerprint, *, frozen: bool) -> None:
        """Run on other objects with the same digest. Instances keep their state."""
        if fingerprint.snapshot is not self.fingerprint.snapshot:
            self.shown = fingerprint.snapshot
        self.fingerprint, self.frozen, self._freezer = fingerprint, frozen, None
        #: The name of the kernel that a plain call runs.
        self.chosen = choose(self.definition)[0] if self.backends else ""
        if self.chosen:
            self.native.choose(self.chosen)
        self.kept.start_over()
        for instance in list(self._instances):
            instance.schema = self.definition.schema
            instance.unbind()

    def is_tied_to_own_objects(self, other: Fingerprint) -> bool:
        """Whether its instances would break on `other`, although the fingerprints are equal.

        They may hold objects of classes that `other` made anew, or have compiled into a table.
        """
        instances = [each for each in list(self._instances) if each.state is not None]
        mine, theirs = self.fingerprint.snapshot, other.snapshot
        if not instances or mine is theirs:
            return False
        if "compile" in self.capabilities and mine.containers() - theirs.containers():
            return True
        replaced = mine.classes.keys() - theirs.classes.keys()
        replaced -= set(map(id, self.definition.code.__mro__))
        return bool(replaced) and any(
            id(code) in replaced for each in instances for code in digest(each.state).code
        )

    def runnable(self, code: Any) -> Any:
        """The kernel or rule as this revision must run it."""
        if not self.frozen:
            return code
        freezer = self._freezer = self._freezer or Freezer(self.fingerprint.snapshot)
        return freezer.freeze(code)

    def interpreted(self, function: Any, code: Any) -> Any:
        """A function that runs `code`, able to launch Triton kernels with no GPU if that does."""
        launches = detection.uses_triton(code, self.fingerprint.snapshot)
        return detection.interpreted(function) if launches else function

    def listen(self, listener: Any) -> None:
        """Tell a `recording.recorder.Recorder` of each call, or with None, stop."""
        if listener is not self.listener:
            self.listener = listener
            self.native.listen(listener is not None)
            for instance in list(self._instances):
                instance.unbind()

    def create(self, arguments: dict[str, Any]) -> Instance:
        instance = self.definition.instance(self, arguments)
        self._instances.add(instance)
        return instance

    def bind_specs(
        self, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> tuple[Pairs, tuple[Any, ...]]:
        """The signature of a call whose inputs may be `Spec`s."""

        def hollow(value: Any) -> Any:
            if not isinstance(value, Spec) or value.size is None:
                return value
            one = np.empty(1, value.dtype)
            return np.ndarray(value.shape, value.dtype, one, 0, (0,) * value.ndim)

        args, kwargs = self.definition.schema.map_inputs(hollow, args, kwargs)
        inputs, attributes = self.binder.bind(args, kwargs)
        return as_pairs(inputs), attributes

    def prepare(
        self,
        holder: _native.Holder,
        step: Literal["infer", "compile", "declare", "all"],
        inputs: Pairs,
        attributes: tuple[Any, ...],
        backend: str | None = None,
    ) -> Prepared | None:
        """Take a step that needs no data, as a call would. None if the holder has moved on."""
        if step == "declare":
            launching = [k.name for k in self.definition.kernels.values() if k.launches]
            if not launching:
                raise errors.UnsupportedError(
                    f"[{self.name}] declares no launches. Add a C++ kernel with op.cpp or %%kernel."
                )
            backend = backend or (self.chosen if self.chosen in launching else launching[0])
        done = holder.prepare(step, self.native, inputs, attributes, backend)
        return done and Prepared(None if done[0] is None else as_specs(done[0]), done[1])

    def texts(self) -> list[tuple[str, str]]:
        """Its source text in each language."""
        others = [(k.language, k.listing) for k in self.definition.native if k.listing]
        return [("python", listing.listing(self.shown)), *others]

    def listing(self) -> str:
        return "\n".join(text for _, text in self.texts())

    def warn_if_rule_is_older(self, kind: str) -> None:
        rule = self.definition.rules[kind]
        if rule.outdated and not rule.warned:
            if not looking.active():
                rule.warned.add(kind)
            errors.warn(
                f"[{self.name}] its {kind} rule is older than its kernel. "
                "Check that the rule still holds, and run its cell again."
            )

    def require_schema(self, purpose: str) -> None:
        if hosting := self.definition.hosting:
            raise errors.UnsupportedError(
                f"[{self.name}] is written in {hosting.host.title}, and cannot be {purpose}. "
                "Call it as it is, or wrap it in a wb.op."
            )

    def annotate(self, error: BaseException) -> None:
        note = f"in op {self.name!r}, revision {self.number}"
        if note not in getattr(error, "__notes__", ()):
            error.add_note(note)

    def locate(self, kind: str) -> str:
        rule, code = self.definition.rules.get(kind), self.definition.code
        code = rule.value.code if rule else getattr(code, kind, code)
        return listing.locate(self.fingerprint.snapshot, code, with_line=True)

    def warn(self, message: str) -> None:
        errors.warn(message)


def uses_self(cls: type, name: str) -> bool:
    method = inspect.getattr_static(cls, name)
    if isinstance(method, staticmethod | classmethod):
        return False
    code = getattr(method, "__code__", None)
    if code is None or "super" in code.co_names:
        return True
    first = code.co_varnames[0]
    variables = (s.argval for s in dis.get_instructions(code) if "CONST" not in s.opname)
    return any(first in (v if isinstance(v, tuple) else (v,)) for v in variables)
