"""IPython magics."""

from workbench import errors
from workbench.errors import CallError
from workbench.live.workbench import current


def kernel(line: str, cell: str) -> None:
    """%%kernel NAME: give the op of that name the cell's text as its C++ kernel."""
    from workbench.live import cpp

    if not line.strip():
        raise CallError("%%kernel needs the name of an op, as in: %%kernel softsign")
    name, registry = line.strip(), current().registry
    if name not in registry:
        advice = errors.suggest(name, registry) or " Run the cell with its @wb.op first."
        raise errors.NotFoundError(f"No op is named {name!r}.{advice}")
    # The blank line stands for the magic's own, so that the compiler counts as the cell does.
    cpp.attach_text(registry[name], "\n" + cell, "cell")


def workbench(line: str) -> object:
    """%workbench: show the dashboard, as `wb.dashboard()` does."""
    if line.strip():
        raise CallError(f"%workbench takes no arguments, but got {line.strip()!r}.")
    return current().dashboard()
