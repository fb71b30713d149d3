"""Running a standalone module and its tests' cases in another process."""

import contextlib
import importlib
import os
import pickle
import subprocess
import sys
from pathlib import Path
from typing import Any
from unittest import mock

from workbench.errors import UnsupportedError
from workbench.saving.standalone import cases


def verify(module: Path, trials: list[tuple[Any, ...]]) -> None:
    """Raise unless it gives what the live ops did. See `Tests.trials`."""
    (question := module.with_suffix(".trials")).write_bytes(pickle.dumps(trials))
    command = [sys.executable, "-P", "-m", __name__, str(module), str(question)]
    done = subprocess.run(command, capture_output=True, text=True, errors="replace")
    if done.returncode:
        lines = done.stderr.replace(f"{module.parent}{os.sep}", "").splitlines()
        problem = "\n".join(lines[-6:])
        raise UnsupportedError(
            f"Nothing was saved, since the module does not run alone:\n{problem}"
        )
    for name, how in pickle.loads(question.read_bytes()):
        raise UnsupportedError(
            f"[{name}] Nothing was saved, since the module would give another result: {how} "
            "The op depends on something that its code does not show. Make that part of the op."
        )


def _main(path: Path, question: Path, stack: contextlib.ExitStack) -> None:
    trials = pickle.loads(question.read_bytes())
    if any(device == "cuda" for *_, device, _ in trials):
        from workbench.interpreter import gpus, observers
        from workbench.interpreter.cuda import process

        stack.enter_context(process.simulating(gpus.DEFAULT))
        observers.everywhere.clear()  # A fault is for the tests to find.
    sys.path.insert(0, str(path.parent))
    sys.modules.setdefault("pytest", mock.MagicMock())  # It need not be installed here.
    sys.modules.pop(path.stem, None)
    module, tests = (importlib.import_module(each + path.stem) for each in ("", "test_"))
    differences = []
    for name, case, results, options, device, expected in trials:
        arguments = getattr(tests, case)(*filter(None, [device]))
        found = getattr(tests, results)(getattr(module, name), *arguments, **options)
        differences += [(name, how)] if (how := cases.difference(expected, found)) else []
    question.write_bytes(pickle.dumps(differences))


if __name__ == "__main__":
    with contextlib.ExitStack() as _stack:
        _main(Path(sys.argv[1]), Path(sys.argv[2]), _stack)
