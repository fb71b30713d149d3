"""Recording calls on a GPU without waiting for it. Each is counted once the device has done it."""

import sys
import threading
from collections import deque
from collections.abc import Callable, Iterable
from typing import Any

from workbench.recording import values

#: For each of some arrays, its least and its greatest value if it holds floats.
Extents = Iterable[tuple[float, float] | None]
#: Each holds a copy of its inputs. With more than this many, the host waits for the oldest.
_MOST_WAITING = 16


def is_capturing() -> bool:
    return bool(sys.modules["torch"].cuda.is_current_stream_capturing())


def _now() -> Any:
    (event := sys.modules["torch"].cuda.Event(enable_timing=True)).record()
    return event


def _start_extents(arrays: list[Any]) -> list[Any]:
    """Return tensors on the host, which hold the values only once the device has got that far."""
    torch = sys.modules["torch"]
    floats = (x for x in arrays if isinstance(x, torch.Tensor) and values.has_extent(x))
    return [torch.stack(x.detach().aminmax()).to("cpu", non_blocking=True) for x in floats]


class Queue:
    def __init__(self) -> None:
        self._waiting: deque[tuple[Any, Callable[[], Any]]] = deque()
        self._lock = threading.Lock()

    def begin(self, inputs: list[Any], conclude: Callable[..., Any]) -> Callable[[Any], None]:
        """Return what to call with the outputs, or with None if the call raises."""
        given, start = _start_extents(inputs), _now()

        def finish(outputs: list[Any] | None) -> None:
            end, made = _now(), outputs and _start_extents(outputs)

            def count() -> None:
                ends = made and [each.tolist() for each in made]
                conclude(start.elapsed_time(end) / 1000, [x.tolist() for x in given], ends, None)

            self._waiting.append((_now(), count))
            self.drain(_MOST_WAITING)

        return finish

    def drain(self, most: int) -> None:
        """Count the calls that are done, and wait until no more than `most` are left."""
        with self._lock:
            while self._waiting and (len(self._waiting) > most or self._waiting[0][0].query()):
                done, count = self._waiting.popleft()
                done.synchronize()
                count()
