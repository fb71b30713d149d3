"""Timing a hosted op on its own arrays and device."""

import statistics
import time
from collections.abc import Sequence
from typing import Any

from workbench.hosted import layout as layouts, trees
from workbench.hosted.target import Bound
from workbench.live import trials
from workbench.runtime.examples import Example
from workbench.runtime.program import Program

_ROUNDS = 9
_SECONDS_PER_ROUND = 0.005


def measure(program: Program, kernel: str, example: Example, backward: bool) -> tuple[float, float]:
    """The median time of a call, and half the range of the middle half as a share of that."""
    hosting = program.definition.hosting
    host, target = hosting.host, hosting.target_of(program)
    own = {name: host.copy(each) for name, each in host.own_arrays(target.code).items()}
    layout, inputs = layouts.read(target, *example.arguments(), own)
    entry, bound = hosting.entry(program, kernel), Bound(target, layout)
    given = layout.fill(inputs, {})[0]
    args, kwargs = layout.arguments(given)

    def rounds() -> list[float]:
        outputs: Sequence[Any] = bound.as_written(entry)(inputs)
        call = (
            host.backward_pass(bound.as_written(entry), inputs, outputs)
            if backward
            else lambda: entry(*args, **kwargs)
        )

        def seconds(number: int) -> float:
            began = time.perf_counter()
            for _ in range(number):
                result = call()
            host.wait([*inputs, *trees.split(result, host.is_output, "")[1].values()])
            return (time.perf_counter() - began) / number

        seconds(1)
        number = max(1, int(_SECONDS_PER_ROUND / max(seconds(1), 1e-7)))
        return [seconds(number) for _ in range(_ROUNDS)]

    # On copies of a module's parameters and buffers, which a call may update.
    times = trials.attempt(program, lambda: host.with_own(target.code, own, rounds))
    low, median, high = statistics.quantiles(times)
    return median, (high - low) / 2 / median
