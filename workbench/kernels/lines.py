"""Finding the user's line for a place in a kernel's binary."""

import hashlib
import re
import shutil
import subprocess
import tempfile

from workbench.kernels.texts import CppText

#: What a binary's debugging information calls the folder that it was built in.
FOLDER = "/workbench"

_TEXTS: dict[bytes, CppText] = {}


def remember(binary: bytes, cpp: CppText) -> None:
    _TEXTS[hashlib.sha256(binary).digest()] = cpp


def locate(binary: bytes, offsets: list[int]) -> str:
    """A sentence on the first of the offsets that is in the user's text, or nothing."""
    program = shutil.which("addr2line") or shutil.which("llvm-addr2line")
    cpp = _TEXTS.get(hashlib.sha256(binary).digest())
    if not (program and cpp and offsets):
        return ""
    with tempfile.NamedTemporaryFile() as file:
        file.write(binary)
        file.flush()
        command = [program, "--inlines", "--exe", file.name, *map(hex, offsets)]
        places = subprocess.run(command, capture_output=True, text=True, errors="replace").stdout
    for name, number in re.findall(rf"{FOLDER}/source/(.+):(\d+)", places):
        lines = dict(cpp.files).get(name, "").split("\n")
        if 0 < int(number) <= len(lines):
            return f" It was at {name}:{number}:\n    {lines[int(number) - 1].strip()}"
    return ""
