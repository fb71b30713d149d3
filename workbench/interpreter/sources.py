"""One specialisation of a kernel, with its TTIR and its lowered code, each made only once."""

import functools
import hashlib
import zlib
from collections.abc import Mapping
from types import ModuleType
from typing import Any

from workbench import _native
from workbench.code import cache, origins, probes
from workbench.code.bytecode import usage_of
from workbench.code.snapshot import contents
from workbench.interpreter import frontend, ir, observers
from workbench.interpreter.building import Builder
from workbench.interpreter.code import Code
from workbench.interpreter.gpus import Gpu

#: Those that the front end reads. The others only matter to later stages.
_EARLY_OPTIONS = ("debug", "sanitize_overflow", "num_warps", "default_dot_input_precision")


class Reach:
    """The jitted functions and the constants that some values lead to."""

    def __init__(self, *values: Any) -> None:
        self.functions: list[Any] = []
        self._probes: list[probes.Probe] = []
        #: Whether `text` would mean the same in another process.
        self.is_plain = True
        self.text = "\n".join(map(self._describe, values))

    def holds(self) -> bool:
        return not _native.any_probe_fails(self._probes)

    def _describe(self, value: Any) -> str:
        value = value.value if type(value).__name__ == "constexpr" else value
        home = value.__name__ if isinstance(value, ModuleType) else getattr(value, "__module__", "")
        if isinstance(value, tuple | list):
            return f"{type(value).__name__}({', '.join(map(self._describe, value))})"
        if str(home).startswith("triton") and hasattr(value, "__name__"):
            return f"{home}.{value.__name__}"
        if frontend.is_jitted(value):
            return self._function(value)
        is_fixed = isinstance(value, ModuleType) and not origins.is_users(vars(value))
        if (
            is_fixed
            or value is None
            or isinstance(value, int | float | str)
            or home == "triton.language.core"
        ):
            return repr(value)
        self.is_plain = False
        return f"{value!r} at {id(value)}"

    def _function(self, jitted: Any) -> str:
        if any(each is jitted for each in self.functions):
            return str(jitted.__name__)
        self.functions.append(jitted)
        function, code = jitted.fn, jitted.fn.__code__
        self._probes.append(probes.attribute(jitted, "src", jitted.src))
        values = [*(function.__defaults__ or ()), *map(contents, function.__closure__ or ())]
        for read in (each for each in usage_of(code).paths if each.is_global):
            scope, value = function.__globals__, None
            for name in (read.name, *read.steps):
                value = scope.get(name, probes.MISSING)
                self._probes.append(probes.item(scope, name, value))
                if not isinstance(value, ModuleType):
                    break
                scope = vars(value)
            values += [] if value is probes.MISSING else [value]
        place = (
            code.co_filename,
            code.co_firstlineno,
            jitted.noinline if hasattr(jitted, "noinline") else None,
        )
        return f"{place}\n{jitted.src}\n{self._describe(values)}"


class Source:
    """All that decides a kernel's TTIR. What is a multiple of 16 does not."""

    def __init__(self, described: Any, gpu: Gpu, options: Mapping[str, Any], reach: Reach) -> None:
        self._described, self.gpu, self.options, self.reach = described, gpu, options, reach
        self.kernel = described.fn
        #: By parameter, its type, or for a tuple a tuple of them.
        self.signature: dict[str, Any] = described.signature
        #: By its path among the arguments, each constant.
        self.constants = {k: getattr(v, "value", v) for k, v in described.constants.items()}
        self.key = repr((self.signature, self.constants, options))
        self._made: dict[object, Any] = {}

    @staticmethod
    def of(described: Any, gpu: Gpu, options: Mapping[str, Any]) -> "Source":
        reach = Reach(described.fn, *described.constants.values())
        early = {name: options[name] for name in _EARLY_OPTIONS if name in options}
        source = Source(described, gpu, early, reach)
        return _shared((id(source.kernel), gpu, source.key, reach.text)).setdefault("", source)

    def text(self, *, variables: bool = False) -> str:
        """Return the TTIR, or raise the error with which Triton refuses the kernel."""
        if variables not in self._made:
            try:
                self._made[variables] = self._generate(variables)
            except Exception as error:
                self._made[variables] = error
                raise
        if isinstance(found := self._made[variables], Exception):
            raise found.with_traceback(None)
        return str(found)

    def _generate(self, variables: bool) -> str:
        facts = frontend.RELEASE, frontend.environment(), self.gpu.arch, variables, self.key
        key = hashlib.sha256(f"{facts}{self.reach.text}".encode(errors="replace")).hexdigest()
        if self.reach.is_plain and (found := cache.fetch(key)):
            return zlib.decompress(found.binary).decode()
        with observers.compiling():
            text = frontend.ttir(self._described, self.gpu, self.options, variables=variables)
        if self.reach.is_plain:
            cache.store(key, cache.Built(zlib.compress(text.encode(), 1), {}))
        return text

    @functools.cached_property
    def functions(self) -> dict[str, ir.Operation]:
        return ir.parse(self.text())

    @functools.cached_property
    def operations(self) -> list[ir.Operation]:
        return [op for each in self.functions.values() for op in each.inside()]

    def code(self, builder: type[Builder] = Builder) -> Code:
        if builder not in self._made:
            functions = (
                ir.parse(self.text(variables=True)) if builder.shows_variables else self.functions
            )
            with observers.compiling():
                self._made[builder] = Code(functions, builder())
        code: Code = self._made[builder]
        return code


@functools.lru_cache(maxsize=1024)
def _shared(key: object) -> dict[str, Source]:
    """Return a place for the one source with that key."""
    return {}
