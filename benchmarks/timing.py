"""Timing rivals in turn, so that a busy machine slows them all alike."""

import timeit
from collections.abc import Callable, Mapping
from typing import Any


def best(rivals: Mapping[str, timeit.Timer], number: int, rounds: int) -> dict[str, float]:
    """Each rival's least seconds per run, over `rounds` rounds of `number` runs."""
    times = dict.fromkeys(rivals, float("inf"))
    for _ in range(rounds):
        for name, timer in rivals.items():
            times[name] = min(times[name], timer.timeit(number) / number)
    return times


def statement(code: str, **names: Any) -> timeit.Timer:
    return timeit.Timer(code, globals=names)


def functions(rivals: Mapping[str, Callable[[], object]]) -> dict[str, timeit.Timer]:
    return {name: timeit.Timer(function) for name, function in rivals.items()}


def report(
    title: str, times: Mapping[str, float], targets: Mapping[str, float] | None = None
) -> None:
    """Print times as ratios to the first, beside the most that each target allows."""
    print(f"\n{title}")
    baseline = next(iter(times.values()))
    for name, seconds in times.items():
        scale, unit = next(pair for pair in _UNITS if seconds >= pair[0] or pair is _UNITS[-1])
        ratio, target = seconds / baseline, (targets or {}).get(name)
        verdict = (
            f"  target {target:g}x: {'met' if ratio <= target else 'MISSED'}" if target else ""
        )
        print(f"  {name:42}{seconds / scale:8.3g} {unit:3}{ratio:9.3g}x{verdict}", flush=True)


_UNITS = [(1.0, "s"), (1e-3, "ms"), (1e-6, "us"), (1e-9, "ns")]
