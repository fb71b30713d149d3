"""The imports of a module that is being written."""

import functools
import sys
from collections import defaultdict
from typing import Any

from workbench.code import origins
from workbench.saving.values import WIDTH, joined

ALIASES = {"numpy": "np", "workbench": "wb", "jax.numpy": "jnp"}


def home_of(value: Any) -> tuple[str, str] | None:
    """The nearest to the top of the installed modules that have it, and its name there."""
    names = [getattr(value, each, None) for each in ("__name__", "__qualname__")]
    parts = str(getattr(value, "__module__", None) or type(value).__module__).split(".")
    homes = [".".join(parts[:n]) for n in range(1, len(parts) + 1)]
    for home in [*homes, "jax.numpy", "jax.nn", "torch.nn.functional", "scipy.special"]:
        namespace = getattr(sys.modules.get(home), "__dict__", {})
        for name in (each for each in names if isinstance(each, str) and namespace):
            first, *rest = name.split(".")
            found = functools.reduce(lambda o, n: getattr(o, n, None), rest, namespace.get(first))
            if found is value and not origins.is_users(namespace):
                return home, name
    return None


class Imports:
    def __init__(self) -> None:
        self._plain: set[tuple[str, str]] = set()
        self._own: list[str] = []
        self._taken: defaultdict[str, set[str]] = defaultdict(set)

    def add(self, module: str, alias: str, name: str | None = None) -> None:
        if not name and module.endswith(f".{alias}"):
            module, _, name = module.rpartition(".")
        if name:
            self._taken[module].add(name if name == alias else f"{name} as {alias}")
        else:
            plain = alias == module.partition(".")[0] and alias in sys.modules
            self._plain.add((module, f"import {module}" + ("" if plain else f" as {alias}")))

    def add_plain(self, module: str) -> None:
        """Add one that need not be installed here."""
        self._plain.add((module, f"import {module}"))

    def add_own(self, module: str, alias: str) -> None:
        """Add one that a linter may take for part of the project, or not."""
        self._own.append(f"import {module}" + f" as {alias}" * (alias != module))

    def __str__(self) -> str:
        lines = [(module, 0, line) for module, line in self._plain]
        for module, names in self._taken.items():
            ordered = sorted(names, key=lambda n: (not n.isupper(), not n[0].isupper(), n.lower()))
            line = f"from {module} import {', '.join(ordered)}"
            long = joined(f"from {module} import (", ordered)
            lines.append((module, 1, line if len(line) <= WIDTH else long))
        sections: defaultdict[int, list[str]] = defaultdict(list)
        for module, _, line in sorted(lines, key=lambda each: (each[1], each[0].lower(), each[2])):
            is_standard = module.partition(".")[0] in sys.stdlib_module_names
            sections[0 if module == "__future__" else 1 if is_standard else 2].append(line)
        if third := sections[2]:  # A linter may take the workbench for part of the project, or not.
            ours = [line for line in third if line.split()[1].partition(".")[0] == "workbench"]
            sections[2] = [line for line in third if line not in ours]
            sections[3] = ["# isort: split", *ours] if sections[2] and ours else ours
        for rank, line in enumerate(self._own, 4):
            sections[rank] = ["# isort: split", line] if any(sections.values()) else [line]
        return "\n\n".join("\n".join(sections[rank]) for rank in sorted(sections) if sections[rank])
