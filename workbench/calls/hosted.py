"""The runner of ops that are plain functions or modules of a library. This class is NumPy's."""

import functools
import inspect
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from types import MethodType
from typing import Any

from workbench import libraries
from workbench.calls.call import Call, Tensor
from workbench.calls.runner import REFERENCE, Arguments, Arrays, Live, Runner, outputs_in
from workbench.code.snapshot import Snapshot
from workbench.hosted import layout as layouts
from workbench.hosted.target import Bound, Target
from workbench.interpreter import detection
from workbench.libraries.nesting import Joiner, is_module
from workbench.live.op import Op
from workbench.runtime import looking
from workbench.runtime.program import Program
from workbench.schema.attributes import AttributeType, attribute_type
from workbench.schema.open import OpenForm
from workbench.schema.spec import Spec


def _module_of(code: Any) -> Any:
    owner = code.__self__ if type(code) is MethodType else code
    return owner if is_module(owner) else None


class HostedRunner(Runner):
    def __init__(self, op: Op, program: Program, reference: Any) -> None:
        super().__init__(op, program, reference)
        self._hosting = program.definition.hosting
        self.target: Target = self._hosting.target_of(program)
        self.host = self.target.host
        self._entries: dict[str, Callable[..., Any]] = {}
        #: Whether a call puts its state into the original modules, as only a worker may.
        self._in_place = False

    def take_over(self) -> None:
        self._in_place = True

    def _type(self, name: str) -> AttributeType | None:
        parameter = self.target.signature.parameters.get(name)
        return attribute_type(parameter.annotation) if parameter else None

    def choices(self, name: str) -> Sequence[Any]:
        return kind.choices if (kind := self._type(name)) else ()

    def accepts(self, name: str, value: Any) -> bool:
        parameter = self.target.signature.parameters.get(name)
        if value is None and parameter and parameter.default is None:
            return True
        if not (kind := self._type(name)):
            return True
        try:
            kind.convert(value)
        except TypeError:
            return False
        return True

    def may_be_tensor(self, name: str) -> bool:
        return self._type(name) is None

    def writable(self, call: Call) -> set[str]:
        declared, may_write = self.host.may_write(self.target.code, call.arguments)
        names = {*declared, *self.target.mutates}
        labels = {label for name in names & {*call.arguments} for label in call.labels_in(name)}
        return {
            label
            for label, each in call.tensors.items()
            if label in labels | names or may_write or each.role in ("field", "buffer", "state")
        }

    def read(self, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> Call:
        return self._read(args, kwargs, None)

    def _read(
        self, args: tuple[Any, ...], kwargs: Mapping[str, Any], arrays: Arrays | None
    ) -> Call:
        target, args, kwargs = self.target.called(args, kwargs)
        given, positional, defaulted = layouts.by_name(target, args, kwargs)
        call = self.take_apart(given, _module_of(target.code), arrays)
        return replace(call, positional=positional, defaulted=defaulted)

    def is_array(self, value: Any) -> bool:
        if self.host.is_input(value):
            return True
        theirs = libraries.name_of(value)
        return bool(theirs and theirs != self.library and value.shape)  # To be refused.

    def describe(self, array: Any) -> tuple[Tensor, object]:
        if not self.host.is_input(array):
            theirs = libraries.name_of(array)
            raise TypeError(f"it is a {theirs} array, and the op is written in {self.host.title}")
        return self._describe(array)

    def _describe(self, array: Any) -> tuple[Tensor, object]:
        return super().describe(array)

    def spread(self, call: Call, given: Mapping[str, Any]) -> Arguments:
        names = list(given)
        positional, named = names[: call.positional], names[call.positional :]
        while positional and positional[-1] in call.defaulted:
            positional.pop()
        kwargs = {name: given[name] for name in named if name not in call.defaulted}
        return tuple(given[name] for name in positional), kwargs

    def arguments(self, call: Call) -> Arguments:
        joiner = Joiner(self.build(call.tensors), call.sizes)
        args, kwargs = self.spread(call, {k: joiner.join(v) for k, v in call.arguments.items()})
        return args, kwargs | ({"self": joiner.join(call.module)} if self.target.is_method else {})

    # The reference

    @functools.cached_property
    def _reference(self) -> Any:
        return self.host.unwrap(self.reference)

    @functools.cached_property
    def _form(self) -> OpenForm | None:
        """How a reference gets what it names. None if it simply gets the op's own arguments."""
        function = self._reference
        if not inspect.isfunction(function):
            return None
        if not self.target.is_method and function.__module__.partition(".")[0] == self.host.name:
            return None
        parameters = list(inspect.signature(function).parameters.values())
        if self.target.is_method and function is self.program.definition.code:
            first = parameters[0]  # It gets the module, whatever it calls that.
            parameters[:1] = [
                first.replace(name="self") if first.kind < first.VAR_POSITIONAL else first
            ]
        return OpenForm(self.target.schema, "reference", inspect.Signature(parameters))

    def ignored(self, call: Call) -> set[str]:
        if self._form is None:
            return set()
        extras = self.host.extras(call.module.origin) if call.module else {}
        holding = [name for name in call.arguments if call.labels_in(name)]
        return set(self._form.arguments(call.arguments, holding, extras)[2])

    @functools.cached_property
    def reference_module(self) -> Call | None:
        """The reference's own state, if it is a module other than the op's."""
        module = _module_of(self._reference)
        is_own = module is None or module is _module_of(self.target.code)
        return None if is_own else self.take_apart({}, module)

    @functools.cached_property
    def _interpreted(self) -> Callable[[Any], Any]:
        launches = detection.uses_triton(self._reference, Snapshot())
        return detection.interpreted if launches else lambda function: function

    def _tied_reference(self, call: Call, arrays: Arrays) -> Any:
        """Give a module the call's parameters and buffers of the same names, in its dtype."""
        if not (theirs := self.reference_module):
            return self._reference
        own = {k: arrays[k] for k, t in call.tensors.items() if t.is_own and k in theirs.tensors}
        shapes = {
            k: tuple(call.sizes.get(n, n) for n in t.shape) for k, t in theirs.tensors.items()
        }
        own = {k: array for k, array in own.items() if tuple(array.shape) == shapes[k]}
        dtype = next((t.dtype for t in call.tensors.values() if t.is_real), None)
        rest = {
            label: replace(each, dtype=dtype) if each.is_real and dtype is not None else each
            for label, each in theirs.tensors.items()
            if label not in own
        }
        joiner = Joiner(self.build(rest) | own, call.sizes, in_place=self._in_place)
        module, function = joiner.join(theirs.module), self._reference
        return MethodType(function.__func__, module) if type(function) is MethodType else module

    # Calling

    def _entry(self, kernel: str, module: Any) -> Callable[..., Any]:
        code = self.target.code
        if self.target.is_method or module is None or module is _module_of(code):
            if kernel not in self._entries:
                self._entries[kernel] = self._hosting.entry(self.program, kernel)
            entry = self._entries[kernel]
            return functools.partial(entry, module) if self.target.is_method else entry
        code = MethodType(code.__func__, module) if type(code) is MethodType else module
        return self._hosting.entry(self.program, kernel, code)  # type: ignore[no-any-return]

    def prepare(
        self, call: Call, kernel: str, arrays: Arrays, module: Any = None
    ) -> tuple[Callable[[], Any], Any]:
        """Return the call of a kernel or the reference on those arrays, and its module."""
        joiner = Joiner(arrays, call.sizes, in_place=self._in_place)
        given = {name: joiner.join(each) for name, each in call.arguments.items()}
        module = joiner.join(call.module) if module is None else module
        if kernel != REFERENCE:
            args, kwargs = self.spread(call, given)
            entry = self._entry(kernel, module)
            entry = detection.interpreted(entry) if self.hides_launches else entry
            return functools.partial(entry, *args, **kwargs), module
        function = self._tied_reference(call, arrays)
        if self._form:
            holding = [name for name in given if call.labels_in(name)]
            extras = {} if module is None else self.host.extras(module)
            asked, kwargs, _ = self._form.arguments(given, holding, extras)
            args = tuple(asked)
        else:
            args, kwargs = self.spread(call, given)
        function = self._interpreted(self.host.callable(function))
        return functools.partial(function, *args, **kwargs), module

    def on_copies(
        self, kernel: str, args: Any, kwargs: Any
    ) -> tuple[Callable[[], Any], Call, Arrays]:
        """Return a real call, on copies that never leave their device, with its form and arrays.

        The copies share only a module's parameters. The `Call` describes no tensor's values.
        """
        call = self._read(args, kwargs, arrays := Arrays())
        loose = {k: v for k, v in arrays.items() if call.tensors[k].role != "parameter"}
        arrays |= self.host.copy_all(loose, detached=True)
        return self.prepare(call, kernel, arrays)[0], call, arrays

    def start(
        self, call: Call, kernel: str, wanted: Collection[str] | None, after: Live | None = None
    ) -> Live:
        if after is None:
            looking.drop_stand_ins()
        arrays = self.build(call.tensors)
        return Live(arrays, outputs_in(self.prepare(call, kernel, arrays)[0]()))

    def declared(self, call: Call) -> tuple[str, list[Spec]] | None:
        if "infer" not in self.target.rules:
            return None
        args, kwargs = self.arguments(call)
        target, args, kwargs = self.target.called(args, kwargs)
        own = {k: t.array() for k, t in call.tensors.items() if t.role in ("parameter", "buffer")}
        layout, inputs = layouts.read(target, args, kwargs, own)
        specs = [Spec(each.shape, each.dtype) for each in map(self.to_host, inputs)]
        return "infer", Bound(target, layout).inferred(specs)
