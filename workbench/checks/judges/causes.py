"""Naming the usual mistakes in a backward rule from the way in which it is wrong."""

from collections.abc import Callable

import numpy as np

from workbench.calls.numbers import widen
from workbench.checks.judges.slopes import InputProbe
from workbench.errors import ContractError
from workbench.schema.dtypes import Array

STRIDES = "a stride assumption: backward reads its arrays as if they were contiguous"
STATE = "backward relies on state left by the kernel. Return what it needs as an output"
_BROADCAST = "a missing sum over a broadcast"


def _broadcasts(small: tuple[int, ...], large: tuple[int, ...]) -> bool:
    pairs = zip(reversed(small), reversed(large), strict=False)
    return small != large and len(small) <= len(large) and all(a in (1, b) for a, b in pairs)


def of_contract_error(error: ContractError) -> str:
    return _BROADCAST if len(error._shapes) == 2 and _broadcasts(*error._shapes[::-1]) else ""


def of_wrong_values(probe: InputProbe) -> str:
    trial, gradient = probe.trial, probe.gradient

    def for_upstream(change: Callable[[Array], Array]) -> Array:
        wanted = trial.wanted(probe.kernel)
        run = trial.run(
            probe.kernel, probe.call, wanted, upstream=lambda t: t.filled(change(t.values))
        )
        found = run.gradients.get(probe.label)
        return np.zeros(gradient.shape) if found is None else widen(probe.part(found))

    if not np.isfinite(gradient).all():
        return "an overflow, or a division by zero, in backward"
    if gradient.any() and np.allclose(for_upstream(lambda u: np.asarray(u * 2)), gradient, 1e-6, 0):
        return "backward ignores the upstream gradient"
    spread = [a for a in probe.outputs if _broadcasts(gradient.shape, a.shape)]
    factor = _factor(probe, gradient)
    if factor is not None and np.isclose(factor, -1, 1e-2):
        return "the sign is wrong"
    if spread and spread[0].size > gradient.size:
        averaged = factor is not None and np.isclose(factor * spread[0].size, gradient.size, 1e-2)
        if averaged or (gradient.any() and _misses_a_corner(for_upstream)):
            return _BROADCAST
    if factor is not None and abs(factor) > 1e-9 and not np.isclose(factor, 1, 1e-2):
        return f"a constant factor: backward gives {factor:.4g} times the true gradient"
    return ""


def _misses_a_corner(for_upstream: Callable[[Callable[[Array], Array]], Array]) -> bool:
    """True if the first or the last of the upstream values has no effect."""

    def only(place: int) -> Callable[[Array], Array]:
        return lambda u: np.asarray(np.arange(u.size) == place % u.size).reshape(u.shape)

    return bool(for_upstream(only(0)).any() != for_upstream(only(-1)).any())


def _factor(probe: InputProbe, gradient: Array) -> float | None:
    """Return the ratio of the rule's slope to the true one, if all directions agree on it."""
    rng = np.random.default_rng(0)
    slopes = [s for _ in range(6) if (s := probe.slope(probe.direction(rng), probe.steps[0]))]
    true = np.array([slope.value for slope in slopes])
    ours = np.array([np.sum(gradient * slope.direction) for slope in slopes])
    if not true.any():
        return None
    factor = float(ours @ true / (true @ true))
    tolerance = max(1e-3, 1e4 * probe.spacing) * np.linalg.norm(ours)
    return factor if np.linalg.norm(ours - factor * true) <= tolerance else None
