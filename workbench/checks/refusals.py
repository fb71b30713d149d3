"""Telling code that declines a call from code that fails on it by accident."""

import dis
import enum
import re
import sys
import traceback
from collections.abc import Mapping
from typing import Any, NamedTuple

from workbench.errors import ContractError, CrashError, WorkbenchError
from workbench.interpreter.observers import KernelFault

#: What ops are written with, and what those load.
_LIBRARIES = {"numpy", "scipy", "ml_dtypes", "torch", "jax", "jaxlib", "triton", "workbench"}
_LIBRARIES |= {"numba", "llvmlite", "sympy", "mpmath", "networkx", "torchgen", "opt_einsum"}
_LIBRARIES |= {"typing_extensions", "filelock", "cloudpickle", *sys.stdlib_module_names}
_USUAL = (ValueError, TypeError, AssertionError, NotImplementedError)
_ASSERTING = re.compile(r"_check_with$|_assert$|assert_")
_NO_SUCH_DTYPE = re.compile(
    r"unsupported in linalg|not implemented for|data type.* not supported|No matching signature"
    r"|[Uu]nsupported (dtype|data ?type)|[Ee]xpected dtype|ufunc .* not supported for"
)
_NO_MEMORY = re.compile(r"allocate memory|[Oo]ut of memory|bad_alloc|RESOURCE_EXHAUSTED")
_NO_DERIVATIVE = re.compile(
    r"no autograd formula|derivative for .* is not implemented|must implement|not differentiable"
    r"|[Dd]ifferentiation (rule|does not|not)|not support JVP|Linearization failed"
    r"|[Tt]ranspose rule"
)


class TooCostly(BaseException):
    """A run has passed its allowance of work. The code that it stops does not catch it."""


class Kind(enum.Enum):
    #: The code's own `raise` or `assert`.
    DECLINED = enum.auto()
    #: A library has no code for the dtype, or for the derivative.
    LACKING = enum.auto()
    #: A library refused what the code asked of it.
    LIBRARY = enum.auto()
    #: Triton cannot compile the kernel.
    UNCOMPILED = enum.auto()
    ACCIDENT = enum.auto()
    CONTRACT = enum.auto()
    READ_ONLY = enum.auto()
    OUT_OF_BOUNDS = enum.auto()
    #: It needs more memory or work than a case may have.
    COSTLY = enum.auto()


class Raised(NamedTuple):
    kind: Kind
    error: BaseException

    @property
    def declines(self) -> bool:
        return self.kind in (Kind.DECLINED, Kind.LACKING)

    @property
    def is_guard(self) -> bool:
        """True if it is a `raise` or an `assert` in code that is not a library's."""
        frames = traceback.walk_tb(self.error.__traceback__)
        return self.kind is Kind.DECLINED and not all(is_library(f.f_globals) for f, _ in frames)

    @property
    def lacks_a_driver(self) -> bool:
        """True if Triton raised it while it looked for a GPU."""
        frames = traceback.walk_tb(self.error.__traceback__)
        return any(f.f_globals.get("__name__") == "triton.runtime.driver" for f, _ in frames)

    @property
    def headline(self) -> str:
        return str(self).partition("\n")[0]

    def __str__(self) -> str:
        error, said = self.error, str(self.error)
        if type(error).__module__ == "triton.compiler.errors":  # Its reason comes after the source.
            inner = (each for each in (error.__cause__, error) if each)
            reason = next((text for e in inner if (text := getattr(e, "error_message", e))), "")
            said = f"{reason}\n{said.removesuffix(str(reason))}".strip()
        return f"{type(error).__name__}: {said}".rstrip(": .")


def is_library(namespace: Mapping[str, Any]) -> bool:
    """True if a module's globals are those of something that ops are written with."""
    name = str(namespace.get("__name__"))
    return name.partition(".")[0] in _LIBRARIES and (
        getattr(sys.modules.get(name), "__dict__", None) is namespace
    )


def classify(error: BaseException, refusals: tuple[type[Exception], ...]) -> Raised:
    """Return the error with its kind.

    `refusals` are the errors with which the op's library refuses a call.
    """
    return Raised(_kind(error, refusals), error)


def _kind(error: BaseException, refusals: tuple[type[Exception], ...]) -> Kind:
    said, home = str(error), type(error).__module__
    if isinstance(error, KernelFault):
        return Kind.OUT_OF_BOUNDS
    if isinstance(error, ContractError | CrashError):
        return Kind.CONTRACT if isinstance(error, ContractError) else Kind.ACCIDENT
    steps = list(traceback.walk_tb(error.__traceback__))
    own = [frame for frame, _ in steps if not is_library(frame.f_globals)]
    if own and own[-1] is steps[-1][0]:
        last = error.__traceback__
        while last and last.tb_next:
            last = last.tb_next
        step = dis.opname[own[-1].f_code.co_code[last.tb_lasti if last else 0]]
        # `rows, columns = x.shape` is as good as an assertion.
        if step.startswith(("RAISE_VARARGS", "UNPACK_")):
            return Kind.DECLINED
    if isinstance(error, MemoryError | TooCostly) or _NO_MEMORY.search(said):
        return Kind.COSTLY
    if isinstance(error, ValueError | TypeError) and "read-only" in said:
        return Kind.READ_ONLY
    if home == "triton.compiler.errors":
        causes = (type(each).__name__ for each in (error, error.__cause__))
        return Kind.DECLINED if "CompileTimeAssertionFailure" in causes else Kind.UNCOMPILED
    if _NO_SUCH_DTYPE.search(said) or _NO_DERIVATIVE.search(said):
        return Kind.LACKING
    libraries = (frame for frame, _ in steps if is_library(frame.f_globals))
    if isinstance(error, WorkbenchError) or any(
        _ASSERTING.match(f.f_code.co_name) for f in libraries
    ):
        return Kind.DECLINED
    if isinstance(error, _USUAL + refusals) or home.startswith("numba."):
        # With no frame of its own, the code is compiled, or is itself a library's function.
        return Kind.LIBRARY if own else Kind.DECLINED
    return Kind.ACCIDENT
