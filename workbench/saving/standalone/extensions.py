"""C++ kernels as Python extensions, with all that `pip install` needs to build them."""

import json
import re
import subprocess
import sysconfig
import textwrap
from pathlib import Path, PurePosixPath

from workbench.errors import BuildError, UnsupportedError
from workbench.kernels import compiler
from workbench.kernels.cpp import CppKernel
from workbench.kernels.parameters import as_written
from workbench.saving.standalone.script import BareScript
from workbench.saving.values import Unwritable

_HEADERS = ("wb/kernel.h", "wb/vector_math.h", "wb/module.h")
_SWAPS = ({"float": "double", "double": "float"}, {"int32_t": "int64_t", "int64_t": "int32_t"})
_PROJECT = """[build-system]
requires = ["setuptools>=74.1"]
build-backend = "setuptools.build_meta"

[project]
name = {name}
version = "0.1.0"
dependencies = {dependencies}

[tool.setuptools]
py-modules = [{module}]
"""
_EXTENSION = """
[[tool.setuptools.ext-modules]]
name = {name}
sources = [{source}]
depends = {headers}
include-dirs = ["."]
extra-compile-args = {flags}
extra-link-args = {linking}
"""


class Extensions:
    def __init__(self, script: BareScript, stem: str) -> None:
        self._script, self._stem = script, stem
        self.files: dict[str, bytes] = {}
        #: By its module's name, each one's source file and flags.
        self._built: dict[str, tuple[str, list[str]]] = {}

    def add(self, label: str, kernel: CppKernel) -> str:
        """Return an expression for the function that runs it."""
        if kernel.read:
            raise Unwritable(
                f"its C++ needs {Path(kernel.read[0]).name}, which comes from its flags"
            )
        if half := next((p for p in kernel.parameters() if "float16" in p.element), None):
            raise Unwritable(f"its C++ takes the bits of half precision, as `{half.text}`")
        name = f"_{self._stem}" + f"_{label}" * (label != self._stem)
        (path, source), *headers = kernel.cpp.files
        file = str(PurePosixPath(path).with_name(f"{name[1:]}.cc"))
        if name not in self._built:
            includes = kernel.includes().replace("wb/kernel.h", "wb/module.h")
            entry = f"WB_MODULE({', '.join([name, *_instances(kernel)])})"
            self.files[file] = f"{includes}\n\n{_dedented(source)}\n\n{entry}\n".encode()
            for header, content in (
                *headers,
                *((h, (compiler.INCLUDE / h).read_text()) for h in _HEADERS),
            ):
                if self.files.setdefault(header, content.encode()) != content.encode():
                    raise Unwritable(f"two different headers are named {header}")
            whole = as_written(source, kernel.function)
            threads = ["-fopenmp"] if whole and whole.has_block else []
            self._built[name] = file, [*compiler.portable_flags(), *threads, *kernel.cpp.flags]
            self._script.import_module(name)
        return f"{name}.run"

    def project(self, dependencies: list[str]) -> dict[str, bytes]:
        """Return the files, with a `pyproject.toml`, or none if there is no C++."""
        if not self._built:
            return {}
        facts = {
            "name": self._stem.strip("_").replace("_", "-"),
            "module": self._stem,
            "dependencies": dependencies,
        }
        text = _PROJECT.format_map({key: json.dumps(each) for key, each in facts.items()})
        headers = [each for each in self.files if not each.endswith(".cc")]
        for name, (source, flags) in self._built.items():
            linking = [
                each
                for each in flags
                if each.startswith(("-fopenmp", "-l", "-L")) and each != "-fopenmp-simd"
            ]
            facts = {
                "name": name,
                "source": source,
                "headers": headers,
                "flags": flags,
                "linking": linking,
            }
            text += _EXTENSION.format_map({key: json.dumps(each) for key, each in facts.items()})
        return self.files | {"pyproject.toml": text.encode()}

    def build(self, folder: Path) -> None:
        """Build them in place, with the flags that the project has."""
        for name, (source, flags) in self._built.items():
            paths = "-I.", f"-I{sysconfig.get_path('include')}"
            command = [
                compiler.program(),
                "-shared",
                "-fPIC",
                *paths,
                source,
                *flags,
                "-o",
                f"{name}.so",
            ]
            done = subprocess.run(
                command, cwd=folder, capture_output=True, text=True, errors="replace"
            )
            if done.returncode:
                raise UnsupportedError(
                    f"Nothing was saved, since {source} does not build:\n{done.stderr[-2000:]}"
                )


def _dedented(source: str) -> str:
    """A line that ends in a backslash, or a raw string, may depend on the spaces that follow."""
    return (
        (source if re.search(r'\\\n|R"', source) else textwrap.dedent(source)).strip("\n").rstrip()
    )


def _instances(kernel: CppKernel) -> list[str]:
    """Return the kernel for the types that it has run on, and for their other widths."""
    whole = as_written(kernel.cpp.text, kernel.function)
    assert whole
    if not whole.template:
        return [whole.function]
    used = list(kernel.built_for) or [("float",) * len(whole.template)]
    for swaps in _SWAPS:
        used += [tuple(swaps.get(each, each) for each in types) for types in used]
    found = []
    for types in dict.fromkeys(used):
        instance = f"{whole.function}<{', '.join(types)}>"
        try:
            compiler.build(kernel.cpp, kernel.includes(instance), f"auto* wb_used = &{instance};")
        except BuildError:
            continue
        found.append(instance)
    return found
