"""Running the C++ compiler."""

import contextlib
import ctypes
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
import time
from collections.abc import Iterable
from pathlib import Path

from workbench import _native, errors
from workbench.code import cache
from workbench.code.cache import Built
from workbench.code.origins import display_path, is_installed
from workbench.errors import BuildError
from workbench.kernels import lines, loops, texts
from workbench.kernels.texts import CppText

INCLUDE = Path(_native.__file__).parent / "include"
_FLAGS = [
    "-std=c++17",
    "-O3",
    "-fno-math-errno",
    "-fno-trapping-math",
    "-fopenmp-simd",  # `#pragma omp simd`, with no OpenMP runtime.
    "-ffp-contract=off",  # A fused multiply and add rounds otherwise than NumPy does.
    "-Werror=return-type",  # A kernel that forgets its status would crash.
]
# With lines, for the report of a crash.
_FOR_LOADING = ["-g1", "-fPIC", "-shared", "-pipe", "-fvisibility-inlines-hidden"]
_NO_SINCOS = "-fdisable-tree-sincos"
_GOLD = "-fuse-ld=gold"
_MOST_LINES = 25
_SANITIZERS = {
    "address": "asan",
    "hwaddress": "hwasan",
    "leak": "lsan",
    "memory": "msan",
    "thread": "tsan",
}
_VARIABLES = ("CPATH", "CPLUS_INCLUDE_PATH", "LIBRARY_PATH")
#: The version of each shared library that a kernel has been linked with.
_LINKED: dict[str, str] = {}


def build(cpp: CppText, before: str = "", after: str = "") -> Built:
    """A shared library from the source, with generated code on either side of it."""
    command, key = recipe(cpp, before, after)
    built = cache.fetch(key)
    if built is None:
        began = time.time_ns()
        built = _compile(command, cpp, before, after)
        with contextlib.suppress(OSError):  # What was saved meanwhile may not be in the binary.
            if all(os.stat(path).st_ctime_ns < began for path in built.read):
                cache.store(key, built)
    lines.remember(built.binary, cpp)
    _warn_of_loaded_libraries(built)
    return built


def portable_flags() -> list[str]:
    """Return those that decide a kernel's results and speed, and that any compiler takes."""
    is_x86 = platform.machine() == "x86_64"
    return _FLAGS + (["-march=native", "-mprefer-vector-width=512"] if is_x86 else ["-mcpu=native"])


def program() -> str:
    return _command(os.getenv("CXX", ""), "", os.getenv("PATH", ""))[0]


def users_files(paths: Iterable[str]) -> list[str]:
    return [path for path in paths if not (cache.is_system(path) or is_installed(path))]


def _warn_of_loaded_libraries(built: Built) -> None:
    for path, version in built.read.items():
        if path.endswith((".so", ".dylib")) and _LINKED.setdefault(path, version) != version:
            _LINKED[path] = version
            errors.warn(
                f"{display_path(path)} has changed, but a process cannot load a shared library "
                "twice, so kernels still run the old one. Put its sources or a static library in "
                "CXXFLAGS instead."
            )


def recipe(cpp: CppText, before: str = "", after: str = "") -> tuple[tuple[str, ...], str]:
    """The compiler's command, and a hash of what decides which files it would read."""
    command = _command(os.getenv("CXX", ""), os.getenv("CXXFLAGS", ""), os.getenv("PATH", ""))
    for flag in cpp.flags:
        _refuse_missing_sanitizer(flag)
    command = (*command[:-1], *cpp.flags, command[-1])
    whole = "\n".join([before, *(text for _, text in cpp.files)])
    headers = texts.included(whole, os.devnull, texts.read_file, _search_path(command))
    ingredients = cpp.files, before, after, command, [*headers.values()], _toolchain(command[0])
    variables = [os.getenv(name) for name in _VARIABLES]
    return command, hashlib.sha256(repr((ingredients, variables)).encode()).hexdigest()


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
    command = [program, *arguments, *portable_flags(), *_FOR_LOADING, f"-I{INCLUDE}"]
    # GCC would merge the sine and cosine of one number into a call that has no vector form.
    trial = _run(program, *arguments, _NO_SINCOS, "-fsyntax-only", "-x", "c++", os.devnull)
    command += [_NO_SINCOS] if trial.returncode == 0 else []
    # Without this, GCC shares statics between all the revisions of a kernel.
    command += ["-fno-gnu-unique"] if b"Free Software Foundation" in version else []
    if sys.platform == "linux":  # A large local array must not step over the end of the stack.
        command += ["-Wl,-z,defs,-Bsymbolic", "-fstack-clash-protection"]
        # GNU's usual linker spends a quarter of a build on reading the C++ library.
        has_gold = _run(program, *arguments, _GOLD, "-Wl,--version").returncode == 0
        command += [_GOLD] if has_gold else []
    for flag in (*arguments, *extra):
        _refuse_missing_sanitizer(flag)
    return (*command, *extra, "-fvisibility=default")  # Entries are looked up by name.


def _refuse_missing_sanitizer(flag: str) -> None:
    """Its library would end the process, unless it was loaded at the start."""
    kinds = flag.removeprefix("-fsanitize=").split(",") if flag.startswith("-fsanitize=") else []
    for library in filter(None, map(_SANITIZERS.get, kinds)):
        if not hasattr(ctypes.CDLL(None), f"__{library}_init"):
            raise BuildError(
                f"{flag} needs its library loaded first. Remove it from CXX or CXXFLAGS, or "
                f"start Python with LD_PRELOAD=$(c++ -print-file-name=lib{library}.so)."
            )


def _search_path(command: tuple[str, ...]) -> list[str]:
    folders = []
    for flag, following in zip(command, (*command[1:], ""), strict=True):
        if match := re.fullmatch(r"(?:-I|-iquote|-isystem)(.*)", flag):
            folders.append(os.path.abspath(match[1] or following))
    variables = os.pathsep.join(os.getenv(name, "") for name in _VARIABLES[:2])
    return folders + [os.path.abspath(each) for each in variables.split(os.pathsep) if each]


def _toolchain(program: str) -> object:
    status = os.stat(program)
    return status.st_size, status.st_mtime_ns, _processor()


@functools.cache
def _processor() -> object:
    """What "native" means, for a cache in a home folder that several machines share."""
    description = (texts.read_file("/proc/cpuinfo") or b"").decode(errors="replace")
    return platform.machine(), re.findall(r"^(?:flags|Features)\s*:.*", description, re.M)[:1]


def vectorizer_report(cpp: CppText, before: str, after: str) -> str:
    """What GCC or Clang says about the loops, with the user's files under their own names."""
    command = recipe(cpp, before, after)[0]
    is_gcc = "-fno-gnu-unique" in command
    asking = (
        ["-fopt-info-vec-all-internals"]
        if is_gcc
        else ["-Rpass=loop-vec", "-Rpass-missed=loop-vec"]
    )
    with tempfile.TemporaryDirectory() as folder:
        source = _write(folder, cpp, before, after)
        said = _run(*command, *source, *asking, "-S", "-o", os.devnull).stderr
        return said.decode(errors="replace").replace(f"{Path(folder, 'source')}{os.sep}", "")


def _write(folder: str, cpp: CppText, before: str, after: str) -> list[str]:
    """Return the arguments that name the source."""
    for name, text in cpp.files:
        (path := Path(folder, "source", name)).parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text + "\n", encoding="utf-8", errors="replace")
    # The user's text is a file of its own, so the compiler's line numbers are the user's.
    unit = Path(folder, "generated.cc")
    unit.write_text(f"{before}\n#include WB_SOURCE\n{after}\n", encoding="utf-8")
    return [
        f'-DWB_SOURCE="source/{cpp.name}"',
        f"-ffile-prefix-map={folder}={lines.FOLDER}",
        str(unit),
    ]


def _compile(command: tuple[str, ...], cpp: CppText, before: str, after: str) -> Built:
    with tempfile.TemporaryDirectory() as folder:
        root, output = Path(folder, "source"), Path(folder, "kernel.so")
        # Libraries in CXXFLAGS have to come after the source.
        libraries = [flag for flag in command if flag.startswith("-l")]
        arguments = [flag for flag in command if flag not in libraries]
        arguments += _write(folder, cpp, before, after)
        rules = Path(folder, "rules")
        done = _run(*arguments, "-o", str(output), "-MD", "-MF", str(rules), "-Wl,-t", *libraries)
        listed = texts.read_file(str(rules)) or b""
        if any(re.search(r"^@|\.(c|cc|cpp|cxx|C|S)$", flag) for flag in command[1:]):
            listed = _run(*arguments, "-M").stdout  # Each source wrote over the rules of the last.
        read = _files_read(command, listed, done.stdout, folder)
        if done.returncode != 0 or not output.exists():
            report = done.stderr.decode(errors="replace").replace(f"{root}{os.sep}", "")
            report = report.replace(f"{folder}{os.sep}", "").replace(f"{INCLUDE}{os.sep}", "")
            error = BuildError(
                loops.unclosed_brace(cpp)
                or _abridge(report)
                or f"{command[0]} failed with status {done.returncode}."
            )
            for name, flags in (
                ("its flags", " ".join(cpp.flags)),
                ("CXXFLAGS", os.getenv("CXXFLAGS")),
            ):
                if flags and f"{cpp.name}:" not in str(error):
                    error.args = (f"{error}\nThe cause may be in {name}: {flags}",)
            error._read = list(read)
            raise error
        return Built(output.read_bytes(), read)


def _run(*arguments: str) -> subprocess.CompletedProcess[bytes]:
    return subprocess.run(arguments, capture_output=True, env={**os.environ, "LC_ALL": "C"})


def _files_read(command: tuple[str, ...], rules: bytes, linked: bytes, own: str) -> dict[str, str]:
    """From the compiler's rules for make, the linker's trace, and any file of flags."""
    words = re.findall(r"(?:\\ |\S)+", os.fsdecode(rules))
    paths = [re.sub(r"\\([ #])", r"\1", word).replace("$$", "$") for word in words]
    for line in os.fsdecode(linked).splitlines():  # Linkers write lib.a(member) or (lib.a)member.
        paths += [line, *re.split(r"[()]", line)]
    paths += [flag.removeprefix("@") for flag in command[1:]]
    existing = [path for path in paths if os.path.isfile(path) and not path.startswith(own)]
    return {path: cache.version(path) for path in existing}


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
        kept += [line] if keeping else []
    return "\n".join(kept[:_MOST_LINES] + (["..."] if len(kept) > _MOST_LINES else []))
