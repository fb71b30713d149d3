"""Functions that Numba compiles."""

import sys
from collections.abc import Callable
from typing import Any

from workbench.errors import UnsupportedError
from workbench.kernels.python import PythonKernel


class NumbaKernel(PythonKernel):
    """Numba refuses a call with its own error, which would pass for a fault of the kernel."""

    @staticmethod
    def accepts(function: object) -> bool:
        return "numba" in sys.modules and bool(sys.modules["numba"].extending.is_jitted(function))

    def bind(self, instance: Any) -> Callable[..., Any]:
        function, op = super().bind(instance), instance.schema.name
        refusal = sys.modules["numba"].TypingError

        def run(*args: Any, **kwargs: Any) -> Any:
            try:
                return function(*args, **kwargs)
            except refusal as error:
                if "readonly array" in str(error) and "setitem" in str(error):
                    raise ValueError(
                        f"[{op}] its {self.label} writes to a read-only input. "
                        "Name it in mutates=(...)."
                    ) from error
                raise UnsupportedError(
                    f"[{op}] Numba cannot compile its {self.label} for these arguments."
                ) from error

        return run
