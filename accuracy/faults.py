"""Whether a check tells a faulty version of one of Liger's modules from a sound one."""

import importlib.util
import re
import sys
from pathlib import Path
from typing import Any

import workbench as wb
from accuracy import liger
from workbench.checks.replay import reproduce


def load(name: str, source: str, folder: str) -> Any:
    """Return the op of that name from another text of its module. Triton reads it from a file."""
    path = Path(folder, f"version_{len(sys.modules)}.py")
    path.write_text(source)
    spec = importlib.util.spec_from_file_location(path.stem, path)
    assert spec and spec.loader
    module = sys.modules[path.stem] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return getattr(module, name.partition(".")[2])


def caught_by(
    name: str, faulty: Any, sound: Any, sign: str = "", args: tuple[Any, ...] = ()
) -> str:
    """Return a failure of the faulty op whose case the sound one passes, or nothing.

    Most of these ops have other faults, in both versions, so a failed report proves nothing.
    The failure has to match the pattern `sign`.
    """
    example, reference = liger.OPS[name]
    report = wb.check(faulty, args or example, reference=reference)
    for check in report.failed:
        for each in report[check].failures:
            words = f"{check}: {each.message.splitlines()[0][:100]} ({each._apart})"
            if not (re.search(sign, words) and each.case and each._call):
                continue
            how = {"seed": each._seed, "magnitudes": each._scales[:4]}
            how |= {"configuration": each._call.configuration, "reference": reference}
            try:
                reproduce(sound, check, *each.case, **how)
            except AssertionError:
                continue
            return words
    return ""
