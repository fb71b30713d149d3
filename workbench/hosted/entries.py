"""The function that a call of one of a hosted op's kernels is."""

import weakref
from collections.abc import Callable
from typing import Any

from workbench.code.digests import digest
from workbench.hosted import layout as layouts, trees, twin_ops
from workbench.hosted.target import Bound, Target
from workbench.hosted.twins import Twin
from workbench.interpreter.detection import interpreted
from workbench.live.op import OnBackend
from workbench.runtime.program import Program

_MOST_TWINS = 64


def make(program: Program, target: Target, kernel: str) -> Callable[..., Any]:
    host = target.host
    as_written = kernel not in program.definition.added and "backward" not in target.rules
    if as_written and kernel not in target.triton:
        function = host.marked(host.callable(target.code), program.fingerprint)
    else:
        call = _Call(program, target, kernel, as_written=as_written)
        direct = host.callable(target.code) if as_written else None
        function = host.traceable(target, call, program.fingerprint.digest, direct)
    if not target.is_method:
        return function
    is_module = host.is_module

    def with_module(*args: Any, **kwargs: Any) -> Any:
        if "self" in kwargs or not (args and is_module(args[0])):
            bound, args, kwargs = target.called(args, kwargs)
            return function(bound.code.__self__, *args, **kwargs)
        return function(*args, **kwargs)

    return with_module


class _Call:
    """A kernel that the library can run is called as it is, and any other through a twin."""

    def __init__(self, program: Program, target: Target, kernel: str, *, as_written: bool) -> None:
        self._program, self._target = weakref.proxy(program), target
        self._kernel, self._as_written = kernel, as_written
        library = target.kernels.get(kernel, (None, ""))[1]
        self._is_own = library == target.host.name or kernel not in program.definition.added
        self._needs_values = target.has_native_backward or bool(
            {kernel, "backward"} & target.triton
        )
        self._exported: dict[str, tuple[Twin, Any]] = {}

    def __call__(self, args: Any, kwargs: dict[str, Any], own: dict[str, Any], traced: bool) -> Any:
        """Run the kernel. If it is being `traced`, the arrays have no values."""
        target, args, kwargs = self._target.called(tuple(args), kwargs)
        host = target.host
        if self._as_written and not traced:
            return interpreted(host.callable(target.code))(*args, **kwargs)
        layout, inputs = layouts.read(target, args, kwargs, own)
        if "backward" in target.rules:
            self._program.warn_if_rule_is_older("backward")
        if self._is_own and not (traced and self._needs_values):
            bound = Bound(target, layout)
            outputs = bound.differentiable(self._kernel)(inputs)
            return trees.join(bound.result, iter(outputs))
        values = {name: layout.templates[name] for name in layout.attributes()}
        constants = [pair for pair in layout.templates.items() if pair[0] not in values]
        key = digest((layout.inputs, constants, list(values), host.settings(target.code))).text
        if key not in self._exported:
            if len(self._exported) >= _MOST_TWINS:
                self._exported.clear()
            twin = twin_ops.make_twin(self._program, target, layout, inputs, "call")
            op = twin_ops.register([(twin, self._program)])
            self._exported[key] = twin, host.export(OnBackend(op, self._kernel))
        twin, function = self._exported[key]
        with twin_ops.calling_with(() if traced else inputs):
            outputs = function(*inputs, **values)
        return trees.join(twin.result, iter(outputs))
