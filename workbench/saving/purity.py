"""Whether the expression that the user wrote for a value still gives that value."""

import ast
import builtins
import re
import sys
from collections.abc import Mapping
from types import ModuleType
from typing import Any

import numpy as np

from workbench.code.digests import digest, is_tensor
from workbench.hosted import trees
from workbench.runtime import looking
from workbench.saving.statements import root_of

_PACKAGES = {"numpy", "math", "torch", "jax", "jaxlib", "triton", "numba", "ml_dtypes", "scipy"}
_PACKAGES |= {"functools", "collections", "operator", "re", "logging", "typing", "builtins"}
_EFFECTS = re.compile(
    r"rand|load|save|seed|read|open|file|memmap|empty|input|print|eval|exec|next|set_|setattr"
    r"|sort$|fill$|put$|pop|append|update|library|hub|[a-z]_$"
)


def gives(expression: ast.expr, scope: Mapping[str, Any], value: Any) -> bool:
    """It is evaluated only if it calls nothing but libraries' functions that change nothing."""
    calls = (node for node in ast.walk(expression) if isinstance(node, ast.Call))
    if not all(_is_harmless(call, scope) for call in calls):
        return False
    torch = sys.modules.get("torch")
    if torch and torch.get_default_dtype() != torch.float32 and _has_tensors(value):
        return False  # The process that loads it may have another default.
    try:
        with looking.leaving_no_trace():
            again = eval(compile(ast.Expression(expression), "<value>", "eval"), dict(scope))
    except Exception:
        return False
    ours, theirs = digest(value), digest(again)
    same_code = list(map(id, ours.code)) == list(map(id, theirs.code))
    return again is value or (ours.text == theirs.text and same_code)


def _has_tensors(value: Any) -> bool:
    return bool(trees.split(value, is_tensor, "")[1])


def _is_harmless(call: ast.Call, scope: Mapping[str, Any]) -> bool:
    root = root_of(call.func)
    if _EFFECTS.search(ast.unparse(call.func)) or any(k.arg == "out" for k in call.keywords):
        return False
    if not isinstance(root, ast.Name):
        return not isinstance(root, ast.Subscript | ast.Lambda)
    owner = scope.get(root.id, getattr(builtins, root.id, None))
    home = owner.__name__ if isinstance(owner, ModuleType) else getattr(owner, "__module__", "")
    is_code = isinstance(owner, ModuleType) or root is call.func
    is_array = isinstance(owner, np.ndarray) or is_tensor(owner)
    return is_array or (is_code and str(home).partition(".")[0] in _PACKAGES)
