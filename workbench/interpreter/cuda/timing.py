"""Streams, events and benchmarks. All work is done when it is asked for, so nothing ever waits."""

import functools
import time
from collections.abc import Callable, Sequence
from typing import Any, Self

import torch

from workbench import errors


@functools.cache
def warn_once() -> None:
    errors.warn("CUDA is simulated, so the times that are reported mean nothing.")


class Event:
    def __init__(self, *_: Any, **__: Any) -> None:
        self._time = time.perf_counter()

    def record(self, stream: Any = None) -> None:
        self._time = time.perf_counter()

    def elapsed_time(self, end_event: "Event") -> float:
        warn_once()
        return 1000 * (end_event._time - self._time)

    def query(self) -> bool:
        return True

    def synchronize(self, *_: Any, **__: Any) -> None:
        """Do nothing, since there is nothing to wait for."""

    wait = synchronize


class Stream:
    cuda_stream = stream_id = device_index = priority = 0
    device = torch.device("cuda", 0)

    def __init__(self, *_: Any, **__: Any) -> None:
        self._outer: list[Stream] = []

    def record_event(self, event: Event | None = None) -> Event:
        (event := event or Event()).record()
        return event

    def __enter__(self) -> Self:
        self._outer.append(current[0])
        current[0] = self
        return self

    def __exit__(self, *_: object) -> None:
        current[0] = self._outer.pop()

    def is_capturing(self) -> bool:
        return False

    query = Event.query
    synchronize = wait_event = wait_stream = Event.synchronize


DEFAULT = Stream()
current = [DEFAULT]


def do_bench(
    fn: Callable[[], Any],
    warmup: float = 25,
    rep: float = 100,
    grad_to_none: Any = None,
    quantiles: Sequence[float] | None = None,
    return_mode: str = "mean",
    **_: Any,
) -> Any:
    """Stand in for Triton's, and make the call once."""
    for each in grad_to_none or ():
        each.grad = None
    start = Event()
    fn()
    elapsed = start.elapsed_time(Event())
    if quantiles is not None:
        return [elapsed] * len(quantiles) if quantiles[1:] else elapsed
    return [elapsed] if return_mode == "all" else elapsed
