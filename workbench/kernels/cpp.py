"""A C++ kernel: built for each combination of dtypes, and declared as launches."""

import functools
import itertools
import math
import os
import re
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from workbench import _native
from workbench.code.snapshot import Snapshot
from workbench.errors import BuildError, CallError, ContractError, UnsupportedError
from workbench.kernels import compiler, loops, slots, texts
from workbench.kernels.base import Kernel
from workbench.kernels.launches import FRESH, Declaration, Launch, Slot, SlotKind, load_binary
from workbench.kernels.parameters import Parameter, Prototype, as_written, read_prototype
from workbench.kernels.texts import CppText
from workbench.schema.arrays import describe
from workbench.schema.schema import Arity, Port, Ports, Schema
from workbench.schema.spec import Spec

_TYPES = {
    **{f"{u}int{bits}": f"{u}int{bits}_t" for u in ("", "u") for bits in (8, 16, 32, 64)},
    "bool": "bool",
    "float16": "wb::float16",
    "bfloat16": "wb::bfloat16",
    "float32": "float",
    "float64": "double",
    "complex64": "std::complex<float>",
    "complex128": "std::complex<double>",
}
_DTYPES = {re.sub(r"\w+::", "", cpp): name for name, cpp in _TYPES.items()} | {
    "int": "int32",
    "short": "int16",
    "unsigned": "uint32",
    "unsignedchar": "uint8",
}
# A template computes these in float, where every expression means what it does for float32.
_WIDENED = ("float16", "bfloat16")
# Included only when the source mentions them, since each costs a good part of a build.
_HEADERS = {
    "algorithm": "min|max|clamp|sort|copy|fill|max_element|min_element",
    "complex": "complex",
    "cstring": "memcpy|memset|memmove|strcmp|strlen",
    "limits": "numeric_limits",
    "numeric": "accumulate|iota|inner_product",
    "optional": "optional",
    "stdexcept": "runtime_error|logic_error|invalid_argument|domain_error|out_of_range",
    "string": "string|to_string",
    "string_view": "string_view",
    "vector": "vector",
}
_ENTRY = 'extern "C" int {}(const uint64_t* slots, uint32_t block, uint32_t count)'
_CONVERSIONS = "\n".join(
    f"""{_ENTRY.format(name)} {{
      const {of}* from = (const {of}*)slots[0];
      {to}* to = ({to}*)slots[1];
      uint64_t i = slots[2] * block / count, end = slots[2] * (block + 1) / count;
      {quickly * (half == "float16")}
      for (; i < end; ++i) to[i] = from[i];
      return 0;
    }}"""
    for half in _WIDENED
    for name, of, to, quickly in [
        (f"from_{half}", _TYPES[half], "float", "WB_BY_EIGHT(Shorts, Floats, vcvtph2ps256(a), b)"),
        (f"to_{half}", "float", _TYPES[half], "WB_BY_EIGHT(Floats, Shorts, vcvtps2ph256(a, 0), a)"),
    ]
)
# The processor's own conversions, where it has them. They change a signalling NaN, so after any
# NaN the plain loop does it all again.
_BY_EIGHT = """
#ifdef __F16C__
typedef short Shorts __attribute__((vector_size(16), aligned(2), may_alias));
typedef float Floats __attribute__((vector_size(32), aligned(4), may_alias));
#define WB_BY_EIGHT(From, To, call, wide) {                                                     \\
  uint64_t next = i;                                                                            \\
  decltype(Floats{} != Floats{}) nans{};                                                        \\
  for (; next + 8 <= end; next += 8) {                                                          \\
    const From a = *(const From*)(from + next);                                                 \\
    const To b = *(To*)(to + next) = __builtin_ia32_##call;                                     \\
    nans |= wide != wide;                                                                       \\
  }                                                                                             \\
  if (!__builtin_ia32_movmskps256((Floats)nans)) i = next;                                      \\
}
#else
#define WB_BY_EIGHT(From, To, call, wide)
#endif
"""
# From this many elements, a conversion is worth spreading over threads.
_MANY = 2**17


def build_kernel(source: str) -> bytes:
    """Compile C++ into a binary that launches can name, or fetch it from the cache.

    Parameters
    ----------
    source : str
        Its entries are `extern "C" int name(const uint64_t* slots, uint32_t block,
        uint32_t block_count)`, and return 0 for success.

    Raises
    ------
    BuildError
    """
    if not isinstance(source, str):
        raise BuildError(f"build_kernel got {describe(source)}. Give it C++ source text.")
    return compiler.build(texts.from_text(source, "source"), "#include <cstdint>").binary


@functools.cache
def _conversions() -> bytes:
    text = CppText((("conversions", _BY_EIGHT + _CONVERSIONS),))
    return compiler.build(text, "#include <wb/kernel.h>").binary


class CppKernel(Kernel):
    name, title, language = "cpp", "C++ kernel", "cpp"
    launches = uses_addresses = True
    #: The name of its function.
    function = "kernel"

    def __init__(self, cpp: CppText, recipe: str | None = None) -> None:
        self.cpp = cpp
        #: It is in the op's fingerprint, so that the same text with other flags is an edit.
        self._recipe = compiler.recipe(cpp)[1] if recipe is None else recipe
        self.listing = "".join(f"\n// {name}\n{text.strip()}\n" for name, text in cpp.files)[1:]
        self.listing += f"// flags: {' '.join(cpp.flags)}\n" if cpp.flags else ""
        #: The generated code around its latest binary.
        self._around: tuple[str, str] | None = None
        self._binaries: dict[tuple[str, ...], bytes] = {}
        #: The user's other files that went into its first binary, such as those in CXXFLAGS.
        self.read: list[str] = []

    def __reduce__(self) -> Any:
        return load_cpp, (
            self.cpp.files,
            self._recipe,
            *([self.cpp.flags] if self.cpp.flags else []),
        )

    @property
    def code(self) -> "CppKernel":
        return self

    @property
    def written(self) -> str:
        """An edit to a header, which other kernels may share, does not make it the newest."""
        return " ".join([self.cpp.text, *self.cpp.flags])

    def outline(self, schema: Schema) -> object:
        """Its parameters go by position."""
        order = [(p.name, getattr(p, "mutated", None)) for p in schema.parameters]
        return order, schema.outline, [p.arity for p in schema.outputs]

    def excerpt(self, snapshot: Snapshot) -> str:
        return ".cpp("

    def parameters(self) -> list[Parameter]:
        return whole.inputs if (whole := as_written(self.cpp.text, self.function)) else []

    @property
    def built_for(self) -> list[tuple[str, ...]]:
        """The arguments of its template, for each binary."""
        return list(self._binaries)

    def includes(self, more: str = "") -> str:
        """Return the lines that go before its source, and before `more` code."""
        text = "\n".join([more, *(text for _, text in self.cpp.files)])
        used = [name for name, words in _HEADERS.items() if re.search(rf"std::({words})\b", text)]
        return "\n".join(f"#include <{name}>" for name in ["wb/kernel.h", *used])

    def remarks(self) -> list[str]:
        if self._around is None:
            return []
        return loops.not_vectorized(self.cpp, compiler.vectorizer_report(self.cpp, *self._around))

    def forget_builds(self) -> None:
        self._binaries.clear()

    def build_as_written(self, schema: Schema) -> None:
        """Where only a call can tell the arrays, so that a mistake in the text shows at once."""
        whole = as_written(self.cpp.text, self.function)
        if whole is None:
            read_prototype(self.cpp.text, schema, self.function)  # It raises.
        elif len(whole.template) < 2:  # Another may be for integers.
            self._binary(schema, whole, {})

    def build_for_float32(self, schema: Schema) -> None:
        self._binary(schema, read_prototype(self.cpp.text, schema), {})

    def declare(
        self, instance: Any, inputs: Ports[Spec], outputs: Ports[Spec], attributes: Sequence[Any]
    ) -> Declaration:
        schema: Schema = instance.schema
        if any(spec.size is None for port in outputs for spec in port):
            raise UnsupportedError(
                f"[{schema.name}] a C++ kernel needs an infer rule that gives every dimension, "
                "because its outputs are allocated before it runs."
            )
        prototype = read_prototype(self.cpp.text, schema, self.function)
        call = _Call(schema, prototype)
        arguments = call.arrays(SlotKind.INPUT, schema.inputs, prototype.inputs, inputs)
        aliases = [FRESH] * sum(map(len, outputs))
        if prototype.outputs:
            arguments += call.arrays(SlotKind.OUTPUT, schema.outputs, prototype.outputs, outputs)
        else:
            aliases = _aliases(schema, inputs, len(aliases))
        for declared, parameter, value in zip(
            schema.attributes, prototype.attributes, attributes, strict=True
        ):
            try:
                if not parameter.takes(value):
                    raise TypeError
                arguments += slots.attribute(value)
            except TypeError:
                raise CallError(
                    f"[{schema.name}] attribute {declared.name!r} is {describe(value)}, which its "
                    f"C++ parameter `{parameter.text}` cannot take. Change one of them."
                ) from None
            if parameter.access and isinstance(value, np.ndarray):
                call.bind(parameter, declared.name, value.dtype.name)
        # More blocks than threads even out the load, and give Ctrl-C somewhere to land.
        blocks = 4 * _native.thread_count() if prototype.has_block else 1
        launch = Launch(self._binary(schema, prototype, call.types), "wb_kernel", blocks, arguments)
        return Declaration([*call.before, launch, *call.after], call.workspaces, aliases)

    def _binary(self, schema: Schema, prototype: Prototype, dtypes: dict[str, str]) -> bytes:
        wanted = list(prototype.template)
        while wanted and prototype.template[wanted[-1]] and wanted[-1] not in dtypes:
            wanted.pop()
        types = tuple(_TYPES[dtypes.get(name, "float32")] for name in wanted)
        if types not in self._binaries:
            kernel = prototype.function + (f"<{', '.join(types)}>" if prototype.template else "")
            names = "".join(f'"{name}", ' for name in prototype.names)
            body = f"const char* names[] = {{{names}nullptr}};"
            body += f" return wb::detail::Run(&{kernel}, names, slots, block, count);"
            entry = f"{_ENTRY.format('wb_kernel')} {{ {body} }}"
            includes = self.includes(kernel)
            try:
                binary, read = compiler.build(self.cpp, includes, entry)
            except BuildError as error:
                error.args = (f"[{schema.name}] {kernel} could not be built.\n{error}",)
                raise
            try:
                load_binary(binary)["wb_kernel"]
            except (OSError, AttributeError) as error:
                raise BuildError(
                    f"[{schema.name}] {kernel} was built, but cannot be loaded: "
                    f"{str(error).partition('.so: ')[2] or error}. "
                    f"The cause may be in CXXFLAGS: {os.getenv('CXXFLAGS', '')}"
                ) from None
            if not self._binaries:
                self.read = compiler.users_files(read)
                self._recipe += "".join(read[path] for path in self.read)
            self._binaries[types], self._around = binary, (includes, entry)
        return self._binaries[types]


def load_cpp(
    files: tuple[tuple[str, str], ...], recipe: str, flags: tuple[str, ...] = ()
) -> CppKernel:
    """Stored pickles name this function, so it cannot move."""
    return CppKernel(CppText(files, flags), recipe)


class _Call:
    """Works out the template's arguments, and the launches on either side of the kernel's."""

    def __init__(self, schema: Schema, prototype: Prototype) -> None:
        self._op, self._template = schema.name, prototype.template
        self._blocks = _native.thread_count() if prototype.has_block else 1
        #: The dtype of each template parameter, and the array that decided it.
        self.types: dict[str, str] = {}
        self._deciders: dict[str, tuple[str, str]] = {}
        self.before: list[Launch] = []
        self.after: list[Launch] = []
        self.workspaces: list[int] = []

    def arrays(
        self, kind: SlotKind, ports: Sequence[Port], parameters: list[Parameter], specs: Ports[Spec]
    ) -> list[Slot]:
        addresses: Iterator[Slot] = (Slot(kind, index) for index in itertools.count())
        written = []
        for port, parameter, values in zip(ports, parameters, specs, strict=True):
            each = [
                self._array(parameter, port.label(i), spec, next(addresses))
                for i, spec in enumerate(values)
            ]
            if port.arity is Arity.DYNAMIC:
                written += slots.sequence(each)
            else:
                written += each[0] if each else slots.absent()
        return written

    def _array(self, parameter: Parameter, label: str, spec: Spec, address: Slot) -> list[Slot]:
        dtype = spec.dtype.name
        self.bind(parameter, label, dtype)
        if dtype not in _WIDENED or parameter.element not in self._template:
            return slots.array(spec, address)
        self.types[parameter.element] = "float32"
        wide = Slot(SlotKind.WORKSPACE, len(self.workspaces))
        size = slots.scalars(math.prod(spec.shape))
        self.workspaces.append(4 * math.prod(spec.shape))
        blocks = self._blocks if math.prod(spec.shape) >= _MANY else 1
        if address.kind is SlotKind.INPUT:
            self.before.append(
                Launch(_conversions(), f"from_{dtype}", blocks, [address, wide, *size])
            )
        if parameter.access == "Out":
            self.after.append(Launch(_conversions(), f"to_{dtype}", blocks, [wide, address, *size]))
        return slots.array(spec.replace(dtype=np.float32), wide)

    def bind(self, parameter: Parameter, label: str, dtype: str) -> None:
        element = parameter.element
        remedy = 'Cast the input, or call op.on("python").'
        if dtype not in _TYPES:
            raise UnsupportedError(
                f"[{self._op}] {label!r} is {dtype}, which C++ kernels lack. {remedy}"
            )
        if element in self._template:
            first, decided = self._deciders.setdefault(element, (label, dtype))
            self.types.setdefault(element, dtype)
            if decided != dtype and not {decided, dtype} <= {"float32", *_WIDENED}:
                raise CallError(
                    f"[{self._op}] {first!r} is {decided} and {label!r} is {dtype}, but its C++ "
                    f"kernel has one type, {element}, for both. Give it another, or cast one."
                )
        elif _DTYPES.get(re.sub(r"\w+::|\s", "", element), dtype) != dtype:
            raise CallError(
                f"[{self._op}] {label!r} is {dtype}, but its C++ parameter is "
                f"`{parameter.text}`. {remedy}"
            )


def _aliases(schema: Schema, inputs: Ports[Spec], outputs: int) -> list[int]:
    """A kernel with no output parameters returns its mutated inputs, in order."""
    mutated = [
        port.mutated for port, specs in zip(schema.inputs, inputs, strict=True) for _ in specs
    ]
    aliases = [index for index, is_mutated in enumerate(mutated) if is_mutated] if outputs else []
    if len(aliases) != outputs:
        raise ContractError(
            f"[{schema.name}] infer gave {outputs} outputs for {len(aliases)} mutated inputs, so "
            "the C++ kernel has to write them itself. Add a wb::Out for each."
        )
    return aliases
