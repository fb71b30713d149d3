"""Telling an op that declines a call from one that fails on it by accident."""

import dis
import re
import sys
import traceback
from collections.abc import Mapping
from typing import Any

from workbench.code import origins
from workbench.errors import ContractError, CrashError, WorkbenchError

_LIBRARIES = {"numpy", "scipy", "ml_dtypes", "torch", "jax", "jaxlib", "triton", "workbench"}
_USUAL = (ValueError, TypeError, AssertionError, NotImplementedError)
_ASSERTING = re.compile(r"_check_with$|_assert$|assert_")
_NO_SUCH_DTYPE = re.compile(
    r"unsupported in linalg|not implemented for|data type.* not supported|No matching signature"
    r"|[Uu]nsupported (dtype|data ?type)|[Ee]xpected dtype"
)


def is_library(namespace: Mapping[str, Any]) -> bool:
    """Whether a module's globals are those of something that ops are written with."""
    package = str(namespace.get("__name__")).partition(".")[0]
    known = package in _LIBRARIES or package in sys.stdlib_module_names
    return known and not origins.is_users(namespace)


def is_write(error: BaseException) -> bool:
    """Whether it is NumPy refusing a write to an input."""
    return isinstance(error, ValueError | TypeError) and "read-only" in str(error)


def is_deliberate(error: BaseException) -> bool:
    """Whether the code itself raised or asserted it, or it says that a dtype is not supported."""
    if isinstance(error, ContractError | CrashError) or is_write(error):
        return False
    if type(error).__module__ == "triton.compiler.errors":  # No kernel takes every dtype and size.
        return True
    if isinstance(error, WorkbenchError) or _NO_SUCH_DTYPE.search(str(error)):
        return True
    frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
    if any(_ASSERTING.match(frame.f_code.co_name) for frame in frames):
        return True
    last = error.__traceback__
    while last and last.tb_next:
        last = last.tb_next
    if last is None or is_library(last.tb_frame.f_globals):
        return False
    # `rows, columns = x.shape` is as good as an assertion.
    step = dis.opname[last.tb_frame.f_code.co_code[last.tb_lasti]]
    return step.startswith(("RAISE_VARARGS", "UNPACK_"))


def could_be_deliberate(error: BaseException) -> bool:
    """With no reference to ask, an error of the usual types has the benefit of the doubt."""
    usual = isinstance(error, _USUAL) and not (isinstance(error, ContractError) or is_write(error))
    return usual or is_deliberate(error)


def spell_error(error: BaseException) -> str:
    said = str(error)
    if type(error).__module__ == "triton.compiler.errors":  # Its reason comes after the source.
        inner = (each for each in (error.__cause__, error) if each)
        reason = next(
            (text for each in inner if (text := getattr(each, "error_message", each))), ""
        )
        said = f"{reason}\n{said.removesuffix(str(reason))}".strip()
    return f"{type(error).__name__}: {said}".rstrip(": .")
