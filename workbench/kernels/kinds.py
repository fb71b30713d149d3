"""What `@op.kernel` makes of a function."""

from typing import Any

from workbench import libraries
from workbench.errors import DefinitionError, require
from workbench.kernels.base import Kernel
from workbench.kernels.numba import NumbaKernel
from workbench.kernels.python import PythonKernel
from workbench.schema.arrays import describe

#: The first that `accepts` the function is made, from the name, the function and the library.
KINDS: list[Any] = [NumbaKernel, PythonKernel]


def check_options(op: str, name: object, arrays: object) -> None:
    if not (isinstance(name, str) and name.strip() and name.isprintable()):
        raise DefinitionError(
            f'[{op}] a kernel cannot be named {describe(name)}. Write @{op}.kernel("a_name").'
        )
    if arrays not in libraries.NAMES:
        accepted = ", ".join(map(repr, libraries.NAMES))
        raise DefinitionError(f"[{op}] kernel got arrays={arrays!r}. Use one of {accepted}.")
    require(str(arrays), str(arrays))


def kernel_of(op: str, name: str, function: object, arrays: str) -> Kernel:
    for kind in KINDS:
        if kind.accepts(function):
            return kind(name, function, arrays)  # type: ignore[no-any-return]
    raise DefinitionError(f"[{op}] kernel {name} got {describe(function)}. Use it on a function.")
