import importlib
import os
import platform
import sys

import numpy as np

SUITES = ("calls", "reloading", "graphs", "kernels", "dialects", "checking", "views", "exports")
SUITES += ("frameworks", "interpreter", "models", "layers")


def main(names: list[str]) -> None:
    if unknown := set(names) - set(SUITES):
        sys.exit(f"No suite is named {', '.join(unknown)}. They are: {', '.join(SUITES)}.")
    print(
        f"{platform.machine()}, {os.cpu_count()} cores, "
        f"Python {platform.python_version()}, NumPy {np.__version__}"
    )
    for name in names or SUITES:
        importlib.import_module(f"benchmarks.{name}").run()


main(sys.argv[1:])
