"""Showing the workbench's own errors in IPython with only the user's frames."""

import traceback
from types import TracebackType

from workbench.code.origins import is_ours


def render(error: BaseException) -> list[str]:
    """IPython calls this, as the error's `_render_traceback_`."""
    from IPython.core.getipython import get_ipython

    kept: TracebackType | None = None
    for frame, number in reversed(list(traceback.walk_tb(error.__traceback__))):
        code, package = frame.f_code, str(frame.f_globals.get("__name__")).partition(".")[0]
        is_magic = "run_cell_magic" in code.co_names
        if not (is_ours(code.co_filename) or package in ("IPython", "contextlib") or is_magic):
            kept = TracebackType(kept, frame, frame.f_lasti, number)
    if kept is None:
        return [f"{type(error).__name__}: {error}", *getattr(error, "__notes__", ())]
    formatter = get_ipython().InteractiveTB  # type: ignore[union-attr]
    return list(formatter.structured_traceback(type(error), error, kept, tb_offset=0))
