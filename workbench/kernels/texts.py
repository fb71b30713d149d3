"""C++ text with the local headers that it includes, as they were when it was read."""

import io
import os
import re
from collections.abc import Callable, Iterable
from typing import NamedTuple

from workbench.code.origins import display_path
from workbench.errors import BuildError

#: Gives a file's contents, or None if it cannot be read.
Reader = Callable[[str], bytes | None]

_INCLUDE = re.compile(r'^[ \t]*#[ \t]*include[ \t]*(["<])([^">\n]+)[">]', re.MULTILINE)


class CppText(NamedTuple):
    #: Texts by relative path. The first includes the others.
    files: tuple[tuple[str, str], ...]
    #: For the compiler, after those that all kernels get.
    flags: tuple[str, ...] = ()

    @property
    def name(self) -> str:
        return self.files[0][0]

    @property
    def text(self) -> str:
        return self.files[0][1]


_NOISE = re.compile(
    r'//[^\n]*|/\*.*?\*/|"(?:\\.|[^"\\\n])*"|\'(?:\\.|[^\'\\\n])\'|\[\[.*?\]\]|^[ \t]*#[^\n]*',
    re.DOTALL | re.MULTILINE,
)


def code_only(text: str) -> str:
    """With spaces in the place of its comments, strings, attributes and directives."""
    return _NOISE.sub(lambda match: re.sub(r"[^\n]", " ", match[0]), text)


def read_file(path: str) -> bytes | None:
    try:
        with open(path, "rb") as file:
            return file.read()
    except OSError:
        return None


def from_path(path: str, read: Reader = read_file) -> CppText:
    data = read(path)
    if data is None:
        raise BuildError(f"Cannot read the C++ file {display_path(path)}. Check its path.")
    return from_text(_decode(data, path), os.path.realpath(path), read)


def from_text(text: str, path: str, read: Reader = read_file) -> CppText:
    """`path` names the text in messages, and its folder is where headers are looked for."""
    found = included(text, os.path.abspath(path), read)
    root = os.path.commonpath([os.path.dirname(each) for each in found])
    return CppText(tuple((os.path.relpath(each, root), text) for each, text in found.items()))


def included(text: str, path: str, read: Reader, search: Iterable[str] = ()) -> dict[str, str]:
    """The text and its headers by path: those beside their includers, and those in `search`."""
    found, queue = {path: text}, [path]
    for includer in queue:
        for quote, name in _INCLUDE.findall(found[includer]):
            beside = [os.path.dirname(includer)] if quote == '"' else []
            for folder in [*beside, *search]:
                header = os.path.normpath(os.path.join(folder, name))
                if header not in found and (data := read(header)) is not None:
                    found[header] = _decode(data, header)
                    queue.append(header)
                if header in found:
                    break
    return found


def _decode(data: bytes, path: str) -> str:
    if b"\0" in data:
        raise BuildError(f"{display_path(path)} is not UTF-8 text. Save it as UTF-8.")
    return io.TextIOWrapper(io.BytesIO(data), "utf-8-sig", "replace").read()
