"""The checks, each of which gives a verdict on one case at a time."""

import importlib

from workbench.checks.properties.verdict import Check
from workbench.runtime.examples import CHECK_NAMES

CHECKS: dict[str, Check] = {
    name: importlib.import_module(f"{__name__}.{name}").CHECK for name in CHECK_NAMES
}
