"""The interpreter's use of Triton's private parts: launches, autotuner, driver and compiler."""

import contextlib
import copy
import functools
import re
import warnings
from collections.abc import Iterator, Mapping
from types import SimpleNamespace
from typing import Any, NamedTuple

import torch
import triton
from triton._C.libtriton import ir as mlir, passes
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource, make_backend
from triton.runtime.autotuner import Autotuner
from triton.runtime.driver import driver
from triton.runtime.jit import JITFunction, mangle_type

from workbench.interpreter import ir
from workbench.interpreter.detection import values_read
from workbench.interpreter.machine import Machine

TARGET = GPUTarget("cuda", 90, 32)
#: Of an H100, in bytes.
SHARED_MEMORY = 232_448
#: Few multiprocessors, so that each program of a persistent kernel has several rows.
PROPERTIES = {"multiprocessor_count": 4, "max_shared_mem": SHARED_MEMORY, "max_num_regs": 65536}
PROPERTIES |= {"warpSize": 32}
DRIVER = SimpleNamespace(
    get_current_target=lambda: TARGET,
    get_current_device=lambda: 0,
    get_current_stream=lambda _=None: 0,
    get_active_torch_device=lambda: torch.device("cpu"),
    utils=SimpleNamespace(get_device_properties=lambda _: dict(PROPERTIES)),
)
#: What `scope` replaces while an op runs.
LAUNCH, TUNE, ACTIVE_DRIVER = (JITFunction, "run"), (Autotuner, "run"), (type(driver), "active")


class Source(NamedTuple):
    """All that decides a kernel's code."""

    kernel: Any
    #: By parameter, its type, or for a tuple a tuple of them.
    signature: tuple[tuple[str, Any], ...]
    #: By its path among the arguments, each constant with its type, since 1 equals 1.0.
    constants: tuple[tuple[tuple[int, ...], Any, type], ...]
    options: tuple[tuple[str, Any], ...]
    #: The helpers and global constants that it reaches.
    reach: tuple[Any, ...]

    def _ast(self) -> Any:
        constants = {path: value for path, value, _ in self.constants}
        return ASTSource(self.kernel.value, dict(self.signature), constants)


class _Same:
    """Equal only for one object. Hashing a kernel would fix the values of its globals."""

    def __init__(self, value: Any) -> None:
        self.value = value

    def __hash__(self) -> int:
        return id(self.value)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Same) and other.value is self.value


class Code(NamedTuple):
    machine: Machine
    module: ir.Operation
    #: What `module` was parsed from.
    text: str
    types: list[str]


def is_descriptor(value: Any) -> bool:
    return type(value).__name__ == "TensorDescriptor"


def bind(
    kernel: Any, args: Any, kwargs: Mapping[str, Any]
) -> tuple[Source, dict[str, Any], list[Any]]:
    """A launch's source, its arguments by name, and those that are not constants, flattened."""
    options = {name: value for name, value in kwargs.items() if name not in kernel.arg_names}
    bound = kernel.signature.bind(*args, **{k: v for k, v in kwargs.items() if k not in options})
    bound.apply_defaults()
    constants, passed = [], []

    def type_of(value: Any, name: str, path: tuple[int, ...], declared: str) -> Any:
        if isinstance(value, tuple) and declared != "constexpr":
            types = [type_of(each, name, (*path, i), "") for i, each in enumerate(value)]
            return type(value)(*types) if hasattr(value, "_fields") else tuple(types)
        kind = declared if declared and value is not None else mangle_type(value)
        is_one = type(value) is int and value == 1 and not declared
        if is_one and not kernel.params[path[0]].do_not_specialize:
            kind = "constexpr"  # As in a real launch.
        if kind == "constexpr":
            plain = getattr(value, "value", value) if type(value).__name__ == "constexpr" else value
            constants.append(
                (path, tuple(plain) if isinstance(plain, list) else plain, type(plain))
            )
        else:
            passed.append((name, kind, value))
        return kind

    declared = ("constexpr" if p.is_constexpr else p.annotation_type for p in kernel.params)
    pairs = zip(bound.arguments.items(), declared, strict=True)
    signature = tuple((k, type_of(v, k, (i,), kind)) for i, ((k, v), kind) in enumerate(pairs))
    options["debug"] = bool(options.get("debug", kernel.debug) or triton.knobs.runtime.debug)
    known = _Same(kernel), signature, tuple(constants), tuple(options.items())
    return Source(*known, tuple(_reach(kernel, []))), dict(bound.arguments), passed


def _reach(kernel: Any, seen: list[Any]) -> Iterator[Any]:
    function = kernel.fn
    seen.append(function)
    for value in values_read(function):
        if not isinstance(value, JITFunction):
            yield repr(value) if type(value).__name__ == "constexpr" else _Same(value)
        elif value.fn not in seen and not value.__module__.startswith("triton."):
            yield from (_Same(value), *_reach(value, seen))


@contextlib.contextmanager
def _compiling() -> Iterator[Any]:
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "TRITON_DEFAULT_FP_FUSION")
        yield make_backend(TARGET)


@functools.lru_cache(maxsize=1024)
def code_of(source: Source) -> Code:
    with _compiling() as backend:
        options = backend.parse_options(dict(source.options) | {"sanitize_overflow": False})
        if unknown := [name for name, _ in source.options if name not in vars(options)]:
            raise TypeError(f"Triton kernel {source.kernel.value.__name__} has no {unknown[0]!r}.")
        if options.num_warps & (options.num_warps - 1):
            raise ValueError(f"num_warps is {options.num_warps}, and must be a power of 2.")
        context = mlir.context()
        mlir.load_dialects(context)
        backend.load_dialects(context)
        generators = backend.get_codegen_implementation(options), backend.get_module_map()
        module = source._ast().make_ir(TARGET, options, *generators, context)
    manager, types = mlir.pass_manager(context), list[str]()
    passes.common.add_inliner(manager)
    passes.common.add_symbol_dce(manager)
    manager.run(module, "inline")
    module.walk(
        lambda op: types.extend(
            str(op.get_result(i).get_type()) for i in range(op.get_num_results())
        )
    )
    parsed = ir.parse(text := module.str(), types)
    return Code(Machine(parsed), parsed, text, types)


def in_64_bits(source: Source) -> ir.Operation:
    """Return the kernel's module with each 32-bit integer that is not in memory widened."""
    code = code_of(source)
    return ir.parse(code.text, [re.sub(r"(?<!ptr<)i32", "i64", each) for each in code.types])


@functools.lru_cache(maxsize=256)
def shared_memory_on_a_gpu(source: Source) -> int:
    """It compiles the kernel all the way, and raises if that fails."""
    with _compiling():
        return int(triton.compile(source._ast(), TARGET, dict(source.options)).metadata.shared)


def configurations(tuner: Any, args: Any, kwargs: Mapping[str, Any]) -> list[Any]:
    """Those that it would choose among for a launch."""
    own = copy.copy(tuner)
    own.nargs = dict(zip(tuner.arg_names, args, strict=False))
    return list(own.prune_configs(dict(kwargs)) if len(tuner.configs) > 1 else tuner.configs)


def launch_with(tuner: Any, configuration: Any, args: Any, kwargs: Mapping[str, Any]) -> Any:
    if configuration.pre_hook:
        named = dict(zip(tuner.arg_names, args, strict=False))
        configuration.pre_hook({**named, **kwargs, **configuration.all_kwargs()})
    return tuner.fn.run(*args, **kwargs, **configuration.all_kwargs())


def restored(tuner: Any) -> list[str] | None:
    """The arguments that it resets between trial runs. None if a hook may see to it."""
    hooks = tuner.user_defined_pre_hook or any(each.pre_hook for each in tuner.configs)
    return None if hooks else [*tuner.reset_to_zero, *tuner.restore_value]


def compiled_stand_in() -> Any:
    """What a launch returns, from which some wrappers work out their grid."""
    return SimpleNamespace(
        n_regs=64, n_spills=0, asm={}, metadata=SimpleNamespace(shared=1024), _init_handles=bool
    )
