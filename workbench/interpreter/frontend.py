"""All use of Triton's private parts, and all that differs between its releases."""

import ast
import contextlib
import copy
import functools
import re
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import triton
from triton._C.libtriton import ir as mlir
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource, code_generator, compiler, make_backend
from triton.compiler.errors import CompileTimeAssertionFailure
from triton.runtime import _allocation
from triton.runtime.autotuner import Autotuner
from triton.runtime.driver import driver
from triton.runtime.errors import OutOfResources as OutOfResources, PTXASError
from triton.runtime.jit import JITCallable, JITFunction, create_function_from_signature

from workbench import errors
from workbench.interpreter.gpus import Gpu

OLDEST, NEWEST = (3, 6), (3, 9)
RELEASE = str(triton.__version__)
#: What is replaced while kernels are interpreted.
LAUNCH, TUNE, ACTIVE_DRIVER = (JITFunction, "run"), (Autotuner, "run"), (type(driver), "active")
#: An autotuner passes over a configuration that raises one of these.
UNUSABLE = (OutOfResources, CompileTimeAssertionFailure, PTXASError)
#: It begins the text of each `tt.print` that `ttir` adds for a variable.
VARIABLE = "variable "
_generating = threading.RLock()


@functools.cache
def check_release(release: str = RELEASE) -> None:
    number, span = (
        tuple(map(int, release.split(".")[:2])),
        "{}.{} to {}.{}".format(*OLDEST, *NEWEST),
    )
    if number < OLDEST:
        raise errors.UnsupportedError(f"Triton {release} is too old to interpret. Install {span}.")
    if number > NEWEST:
        errors.warn(f"The interpreter is tested with Triton {span}, and is trying {release}.")


def target_of(gpu: Gpu) -> Any:
    return GPUTarget("hip" if gpu.is_amd else "cuda", gpu.arch, gpu.warp_size)


@functools.cache
def _backend(gpu: Gpu) -> Any:
    return make_backend(target_of(gpu))


def is_jitted(value: Any) -> bool:
    return isinstance(value, JITCallable)


def is_descriptor(value: Any) -> bool:
    return type(value).__name__ == "TensorDescriptor"


def binder_of(kernel: Any, gpu: Gpu) -> Callable[..., Any]:
    """Return a function that gives a launch's named arguments, specialisation and options."""
    check_release()
    if kernel.is_gluon():
        raise errors.UnsupportedError(f"{kernel.__name__} is a Gluon kernel, and needs a real GPU.")
    return create_function_from_signature(kernel.signature, kernel.params, _backend(gpu))  # type: ignore[no-any-return]


def is_debugged(kernel: Any, options: Mapping[str, Any]) -> bool:
    return bool(options.get("debug", kernel.debug) or triton.knobs.runtime.debug)


def describe(kernel: Any, gpu: Gpu, bound: Any, specialisation: Any, options: Any) -> Any:
    """Return Triton's own description of what to compile: its `fn`, `signature`, `constants` and
    `attrs`."""
    _, *parts = kernel._pack_args(_backend(gpu), _fused(options), bound, specialisation, options)
    return ASTSource(kernel, *parts)


def _fused(options: Mapping[str, Any]) -> dict[str, Any]:
    """Return the options with one spelled out, whose default makes Triton 3.9 warn."""
    return {"enable_fp_fusion": True, **options}


def settings_of(gpu: Gpu, options: Mapping[str, Any]) -> Any:
    return _backend(gpu).parse_options(_fused(options))


def environment() -> object:
    """Return the variables that change the TTIR."""
    return triton.knobs.language.fp32_default, triton.knobs.compilation.disable_line_info


def ttir(source: Any, gpu: Gpu, options: Mapping[str, Any], *, variables: bool = False) -> str:
    """Return the front end's output, in MLIR's generic form. It can print each `variables` too."""
    backend, context = _backend(gpu), mlir.context()
    settings = settings_of(gpu, {"sanitize_overflow": options.get("debug", False), **options})
    mlir.load_dialects(context)
    backend.load_dialects(context)
    generators = backend.get_codegen_implementation(settings), backend.get_module_map()
    with _generating, _printing_variables() if variables else contextlib.nullcontext():
        module = source.make_ir(target_of(gpu), settings, *generators, context)
    # Nothing asks for that form, but MLIR prints it for any module that does not verify.
    builder = mlir.builder(context)
    kind = builder.get_function_ty([], [])
    module.push_back(empty := builder.get_or_insert_function(module, "-", kind, "private", False))
    empty.add_entry_block()
    return str(module.str())


@contextlib.contextmanager
def _printing_variables() -> Iterator[None]:
    generator, arriving = code_generator.CodeGenerator, dict[ast.AST, tuple[int, list[str]]]()
    visit, latest = generator.visit, dict[Any, Any]()

    def show(self: Any, line: int, names: list[str]) -> None:
        for name in names:
            value = self.lscope.get(name)
            number = getattr(value, "value", value)
            with contextlib.suppress(ValueError):  # An integer may be too large for any type.
                value = (
                    self.semantic.to_tensor(number) if type(number) in (bool, int, float) else value
                )
            if type(value) is triton.language.tensor and not value.dtype.name.startswith(
                "pointer<<"
            ):
                label = f"{VARIABLE}{line + self.begin_line} {self.jit_fn.__name__} {name}"
                self.builder.create_print(
                    label, False, [value.handle], [not value.dtype.is_int_unsigned()]
                )

    def visiting(self: Any, node: Any) -> Any:
        if not isinstance(node, ast.stmt) or self.jit_fn.__module__.startswith("triton."):
            return visit(self, node)
        if isinstance(latest.get(self), ast.AugAssign):  # Triton rewrites it as an assignment.
            return visit(self, node)
        show(self, *arriving.get(node, (0, [])))
        targets = getattr(node, "targets", [getattr(node, "target", None)])
        names = [name for each in filter(None, targets) for name in _stored(each)]
        if isinstance(node, ast.FunctionDef | ast.For):
            parameters = [each.arg for each in node.args.args] if not names else []  # type: ignore[union-attr]
            arriving[node.body[0]], names = (node.lineno, names + parameters), []
        latest[self] = node
        result = visit(self, node)
        latest[self] = None
        show(self, node.lineno, names)
        return result

    generator.visit = visiting
    try:
        yield
    finally:
        generator.visit = visit


def _stored(target: ast.AST) -> list[str]:
    names = (each for each in ast.walk(target) if isinstance(each, ast.Name))
    return [each.id for each in names if isinstance(each.ctx, ast.Store)]


def compile_for(source: Any, gpu: Gpu, options: Mapping[str, Any], reached: list[Any]) -> Any:
    """Return Triton's `CompiledKernel`. `reached` are the jitted functions that it may call."""
    for each in reached:  # Triton's key for each has the globals as they were when it was made.
        each.hash, each.used_global_vals = None, {}
    with _generating:
        return triton.compile(source, target_of(gpu), vars(settings_of(gpu, options)))


def registers_of(compiled: Any) -> tuple[int, int]:
    """Return the registers of each of its threads, and how many are spilled."""
    if "cubin" not in compiled.asm:
        found = re.search(
            r"vgpr_count:\s*(\d+)\s.*?vgpr_spill_count:\s*(\d+)", compiled.asm["amdgcn"], re.S
        )
        return (int(found[1]), int(found[2])) if found else (0, 0)
    with tempfile.NamedTemporaryFile() as file:
        file.write(compiled.asm["cubin"])
        file.flush()
        usage = subprocess.check_output(
            [triton.knobs.nvidia.cuobjdump.path, "-res-usage", file.name], text=True
        )
    found = re.search(r"REG:(\d+) STACK:(\d+)", usage)
    return (int(found[1]), int(found[2]) // 4) if found else (0, 0)


def without_own_interpreter(undo: contextlib.ExitStack) -> None:
    """Ignore TRITON_INTERPRET, with which kernels would run in Triton's interpreter, unchecked."""
    if (knobs := triton.knobs.runtime).interpret:
        undo.callback(setattr, knobs, "interpret", True)
        knobs.interpret = False


def forget_device() -> None:
    compiler.max_shared_mem.cache_clear()


def allocator() -> Any:
    """Return what was given to `triton.set_allocator`, or None."""
    found = _allocation._allocator.get()
    return None if isinstance(found, _allocation.NullAllocator) else found


def map_to_c(kind: str) -> str:
    return str(sys.modules["triton.backends.nvidia.driver"].ty_to_cpp(kind))


# The autotuner


def configurations(tuner: Any, args: Any, kwargs: Mapping[str, Any]) -> list[Any]:
    """Return those that it would choose among for a launch."""
    own = copy.copy(tuner)
    own.nargs = dict(zip(tuner.arg_names, args, strict=False))
    return list(own.prune_configs(dict(kwargs)) if len(tuner.configs) > 1 else tuner.configs)


def run_with(tuner: Any, configuration: Any, args: Any, kwargs: Mapping[str, Any]) -> Any:
    if configuration.pre_hook:
        named = dict(zip(tuner.arg_names, args, strict=False))
        configuration.pre_hook({**named, **kwargs, **configuration.all_kwargs()})
    return tuner.fn.run(*args, **kwargs, **configuration.all_kwargs())


def restored(tuner: Any) -> list[str] | None:
    """Return the arguments that it resets between trial runs. None if a hook may see to it."""
    hooks = tuner.user_defined_pre_hook or any(each.pre_hook for each in tuner.configs)
    return None if hooks else [*tuner.reset_to_zero, *tuner.restore_value]
