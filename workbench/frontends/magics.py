"""IPython magics."""

import shlex

from workbench import errors
from workbench.errors import CallError
from workbench.live.workbench import current

_USAGE = "Write %%kernel NAME, then `backward` for a backward, then any --flags, as in: --flags -O2"


def kernel(line: str, cell: str) -> None:
    """%%kernel NAME [backward] [--flags FLAG ...]: give that op the cell's text, in C++."""
    from workbench.live import cpp

    head, _, tail = line.strip().partition("--flags")
    name, registry = head.strip(), current().registry
    backward = name not in registry and name.endswith(" backward")
    name = name.removesuffix(" backward").strip() if backward else name
    if not name:
        raise CallError("%%kernel needs the name of an op, as in: %%kernel softsign")
    if name not in registry:
        if name.split()[0] in registry:
            raise CallError(f"%%kernel does not take {name.split()[1]!r}. {_USAGE}")
        advice = errors.suggest(name, registry) or " Run the cell with its @wb.op first."
        raise errors.NotFoundError(f"No op is named {name!r}.{advice}")
    try:
        words = shlex.split(tail.removeprefix("="))
    except ValueError as error:
        raise CallError(f"%%kernel cannot read its flags: {error}.") from None
    flags = words[0].split() if len(words) == 1 and " -" in words[0] else words
    # The blank line stands for the magic's own, so that the compiler counts as the cell does.
    cpp.attach_text(registry[name], "\n" + cell, "cell", cpp.Options(backward, flags))
    print(f"Built the C++ {'backward' if backward else 'kernel'} of {name}.")


def workbench(line: str) -> object:
    """%workbench: show the dashboard, as `wb.dashboard()` does."""
    if line.strip():
        raise CallError(f"%workbench takes no arguments, but got {line.strip()!r}.")
    return current().dashboard()
