"""The Dask cluster that checks may run on."""

import contextlib
from collections.abc import Iterator
from concurrent.futures import Executor

from workbench.errors import UnsupportedError


@contextlib.contextmanager
def executor_at(scheduler: str | None) -> Iterator[Executor | None]:
    if scheduler is None:
        yield None
        return
    try:
        from distributed import Client
    except ImportError:
        raise UnsupportedError(
            'A scheduler needs Dask. Install it with: pip install "op-workbench[dask]"'
        ) from None
    try:
        client = Client(scheduler, timeout=10, set_as_default=False)
    except (OSError, ValueError) as error:
        raise UnsupportedError(f"The Dask scheduler cannot be reached: {error}") from None
    with client:
        # Not pure: the same op may be checked again after a file that it reads has changed.
        yield client.get_executor(pure=False)
