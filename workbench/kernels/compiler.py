"""Running the C++ compiler."""

import functools
import hashlib
import os
import platform
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from workbench import _native
from workbench.errors import BuildError
from workbench.kernels import cache, texts
from workbench.kernels.texts import CppText

_INCLUDE = Path(_native.__file__).parent / "include"
_FLAGS = [
    "-std=c++17",
    "-O3",
    "-fno-math-errno",
    "-Werror=return-type",  # A kernel that forgets its status would crash.
    "-fPIC",
    "-shared",
    "-pipe",
    "-fvisibility-inlines-hidden",
]
_MOST_LINES = 25


def build(cpp: CppText, before: str = "", after: str = "") -> bytes:
    """A shared library from the source, with generated code on either side of it."""
    command, key = recipe(cpp, before, after)
    binary = cache.fetch(key)
    if binary is None:
        binary = _compile(command, cpp, before, after)
        cache.store(key, binary)
    return binary


def recipe(cpp: CppText, before: str = "", after: str = "") -> tuple[tuple[str, ...], str]:
    """The compiler's command, and a hash of everything that decides what it would make."""
    command = _command(os.getenv("CXX", ""), os.getenv("CXXFLAGS", ""), os.getenv("PATH", ""))
    whole = "\n".join([before, *(text for _, text in cpp.files)])
    headers = texts.included(whole, os.devnull, texts.read_file, _search_path(command))
    ingredients = cpp.files, before, after, command, [*headers.values()], _toolchain(command[0])
    return command, hashlib.sha256(repr(ingredients).encode()).hexdigest()


@functools.lru_cache(maxsize=8)
def _command(compiler: str, flags: str, search: str) -> tuple[str, ...]:
    try:
        choices = [shlex.split(compiler)] if compiler.strip() else [["c++"], ["g++"], ["clang++"]]
        extra = shlex.split(flags)
    except ValueError as error:
        raise BuildError(f"CXX or CXXFLAGS cannot be read: {error}.") from None
    found = [(shutil.which(name, path=search), arguments) for name, *arguments in choices]
    program, arguments = next((pair for pair in found if pair[0]), (None, []))
    if program is None:
        wanted = f"CXX is {compiler!r}, which was not found" if compiler else "None was found"
        raise BuildError(
            f"C++ kernels need a C++17 compiler. {wanted}. Install g++ or clang++, or set CXX."
        )
    version = subprocess.run([program, *arguments, "--version"], capture_output=True).stdout
    command = [program, *arguments, *_FLAGS, f"-I{_INCLUDE}"]
    command += ["-march=native" if platform.machine() == "x86_64" else "-mcpu=native"]
    # Without this, GCC shares statics between all the revisions of a kernel.
    command += ["-fno-gnu-unique"] * (b"Free Software Foundation" in version)
    command += ["-Wl,-z,defs,-Bsymbolic"] * (sys.platform == "linux")
    return (*command, *extra)


def _search_path(command: tuple[str, ...]) -> list[str]:
    folders = []
    for flag, following in zip(command, (*command[1:], ""), strict=True):
        if match := re.fullmatch(r"(?:-I|-iquote|-isystem)(.*)", flag):
            folders.append(os.path.abspath(match[1] or following))
    variables = os.pathsep.join(os.getenv(name, "") for name in ("CPATH", "CPLUS_INCLUDE_PATH"))
    return folders + [os.path.abspath(each) for each in variables.split(os.pathsep) if each]


def _toolchain(program: str) -> object:
    status = os.stat(program)
    return status.st_size, status.st_mtime_ns, _processor()


@functools.cache
def _processor() -> object:
    """What "native" means, for a cache in a home folder that several machines share."""
    description = (texts.read_file("/proc/cpuinfo") or b"").decode(errors="replace")
    return platform.machine(), re.findall(r"^(?:flags|Features)\s*:.*", description, re.M)[:1]


def _compile(command: tuple[str, ...], cpp: CppText, before: str, after: str) -> bytes:
    with tempfile.TemporaryDirectory() as folder:
        root, output = Path(folder, "source"), Path(folder, "kernel.so")
        for name, text in cpp.files:
            (root / name).parent.mkdir(parents=True, exist_ok=True)
            (root / name).write_text(text + "\n", encoding="utf-8", errors="replace")
        # The user's text is a file of its own, so the compiler's line numbers are the user's.
        unit = Path(folder, "generated.cc")
        unit.write_text(f"{before}\n#include WB_SOURCE\n{after}\n", encoding="utf-8")
        include = f'-DWB_SOURCE="source/{cpp.name}"'
        # Libraries in CXXFLAGS have to come after the source.
        libraries = [flag for flag in command if flag.startswith("-l")]
        arguments = [flag for flag in command if flag not in libraries]
        arguments += [include, str(unit), "-o", str(output), *libraries]
        done = subprocess.run(arguments, capture_output=True, env={**os.environ, "LC_ALL": "C"})
        if done.returncode != 0 or not output.exists():
            report = done.stderr.decode(errors="replace").replace(f"{root}{os.sep}", "")
            report = report.replace(f"{folder}{os.sep}", "").replace(f"{_INCLUDE}{os.sep}", "")
            raise BuildError(
                _abridge(report) or f"{command[0]} failed with status {done.returncode}."
            )
        return output.read_bytes()


def _abridge(report: str) -> str:
    """The errors with their quoted lines, less the notes and the trail through generated code."""
    kept, keeping = [], True
    # An error in the user's text confuses the compiler about the generated code after it.
    in_users_text = re.search(r"^(?!generated\.cc).+:\d+: (fatal )?error:", report, re.M)
    for line in report.splitlines():
        if not re.match(r"\s*(\d+ )?\|", line):
            aside = re.search(r": (note:|warning:|In |  +required )|^(In file| +from )", line)
            keeping = not aside or ("required from here" in line and "generated.cc" not in line)
            keeping &= not (in_users_text and line.startswith("generated.cc"))
        kept += [line] * keeping
    return "\n".join(kept[:_MOST_LINES] + ["..."] * (len(kept) > _MOST_LINES))
