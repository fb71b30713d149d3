import os
import platform
import subprocess
import sys

import numpy as np

SUITES = ("calls", "reloading", "graphs", "kernels", "dialects", "checking", "views", "exports")
SUITES += ("frameworks", "interpreter", "simulation", "debugger", "standalone", "models", "layers")


def main(names: list[str]) -> None:
    if unknown := set(names) - set(SUITES):
        sys.exit(f"No suite is named {', '.join(unknown)}. They are: {', '.join(SUITES)}.")
    print(
        f"{platform.machine()}, {os.cpu_count()} cores, "
        f"Python {platform.python_version()}, NumPy {np.__version__}",
        flush=True,
    )
    for name in names or SUITES:  # In a process each, so that none slows down the next.
        program = f"import benchmarks.{name} as suite; suite.run()"
        subprocess.run([sys.executable, "-c", program], check=True)


main(sys.argv[1:])
