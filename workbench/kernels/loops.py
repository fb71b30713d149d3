"""The braces and loops in a C++ text, for what the compiler says about them."""

import re
from collections.abc import Iterator

from workbench.kernels.texts import CppText, code_only


def _quoted(name: str, text: str, number: int, words: str) -> str:
    return f"{name}:{number}: {words}\n    {text.split(chr(10))[number - 1].strip()}"


def unclosed_brace(cpp: CppText) -> str:
    """The compiler would notice only in the generated code that follows."""
    opened: list[int] = []
    for match in re.finditer("[{}]", code_only(cpp.text)):
        opened[:] = [*opened, match.start()] if match[0] == "{" else opened[:-1]
    if not opened or re.search(r"^\s*#\s*(if|define)", cpp.text, re.MULTILINE):
        return ""
    number = cpp.text.count("\n", 0, opened[-1]) + 1
    return _quoted(cpp.name, cpp.text, number, "error: this '{' is never closed. Add a '}'.")


def _innermost(text: str) -> Iterator[range]:
    """The lines of each loop that has no other inside it."""
    code = code_only(text)
    for loop in re.finditer(r"\b(for|while)\s*\(", code):
        depth = 0
        for mark in re.finditer(r"[(){};]", code[loop.start() :]):
            depth += (mark[0] in "({") - (mark[0] in ")}")
            if depth == 0 and mark[0] != ")":
                break
        end = loop.start() + mark.end()
        if not re.search(r"\b(for|while)\s*\(", code[loop.end() : end]):
            yield range(code.count("\n", 0, loop.start()) + 1, code.count("\n", 0, end) + 2)


def not_vectorized(cpp: CppText, report: str) -> list[str]:
    """Words on each of the user's innermost loops that runs an element at a time."""
    found = []
    for name, text in cpp.files:
        remarks = re.findall(rf"^{re.escape(name)}:(\d+):\d+: (.*)", report, re.MULTILINE)
        lines, wanted = text.split("\n"), re.compile("vectorize|fold-left")
        remarks = [(int(number), words) for number, words in remarks if wanted.search(words)]
        for loop in _innermost(text):
            said = "\n".join(words for number, words in remarks if number in loop)
            is_done = re.search("optimized: loop vectorized|remark: vectorized", said)
            is_missed = re.search("couldn't vectorize loop|loop not vectorized", said)
            if (is_missed and not is_done) or (is_done and "fold-left" in said):
                is_sum = is_done or re.search(
                    r"\+=|max|min", "".join(lines[loop.start - 1 : loop.stop - 1])
                )
                advice = (
                    " For a sum or a maximum, add #pragma omp simd reduction(...)."
                    if is_sum
                    else ""
                )
                found.append(
                    _quoted(name, text, loop.start, f"this loop did not vectorize.{advice}")
                )
    return found
