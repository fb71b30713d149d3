"""A worker: another process that runs users' code, so that nothing it does can reach this one."""

import contextlib
import ctypes
import gc
import math
import mmap
import os
import pickle
import resource
import signal
import struct
import subprocess
import sys
import tempfile
import traceback
import warnings
from collections.abc import Callable, Iterator
from multiprocessing.connection import Connection, Pipe
from typing import Any, NoReturn, Self, TypeVar

import cloudpickle
import psutil

from workbench import _native
from workbench.code import wrappers
from workbench.errors import UnsupportedError, WorkbenchError
from workbench.interpreter.cuda import state
from workbench.runtime import locks

T = TypeVar("T")
#: A worker that uses no CPU time for this long is waiting for something that will not come.
IDLE_SECONDS = 15.0
_POLL_SECONDS = 0.1
#: A count of the steps that the worker has begun, and the name of the latest.
_STEP = struct.Struct("q24s")
_MEANINGS = {
    signal.SIGSEGV: "it touched memory that is not its own",
    signal.SIGBUS: "it touched memory that is not its own",
    signal.SIGILL: "an index into one of its own arrays is out of range, or it trapped",
    signal.SIGTRAP: "an index into one of its own arrays is out of range, or it trapped",
    signal.SIGFPE: "it divided an integer by zero",
}
_GIVEN_UP = 113
_START = (
    "import sys; sys.path[:] = sys.argv[3:]; "
    "from workbench.runtime.isolation import serve; serve(*map(int, sys.argv[1:3]))"
)
#: In a worker, the memory that it shares with its caller.
_board: mmap.mmap | None = None


class Lost(Exception):
    """The worker crashed or was stopped. The text has no subject, as in "hangs"."""

    def __init__(
        self,
        words: str,
        step: str,
        *,
        spun: bool = False,
        hung: bool = False,
        is_final: bool = False,
    ) -> None:
        super().__init__(words)
        #: What it was doing, whether it used up its CPU time, and whether it was stopped at all.
        self.step, self.spun, self.hung = step, spun, hung or spun
        #: Whether the step itself is known to be the cause.
        self.is_final = is_final


def is_worker() -> bool:
    return _board is not None


def begin(step: str | None = None) -> None:
    """In a worker, start a step with an allowance of time of its own. None keeps the name."""
    if _board is not None:
        count, name = _STEP.unpack(_board)
        _STEP.pack_into(_board, 0, count + 1, name if step is None else step.encode())


@contextlib.contextmanager
def during(step: str) -> Iterator[None]:
    """In a worker, make the block a step of its own, inside the current one."""
    outer = _STEP.unpack(_board)[1].rstrip(b"\0").decode() if _board is not None else ""
    begin(step)
    try:
        yield
    finally:
        begin(outer)


def give_up(words: str) -> None:
    """In a worker, end the process, which is of no more use."""
    if _board is not None:
        os.write(2, f"\n{words}\n".encode())
        os._exit(_GIVEN_UP)


def limit_memory(more: int) -> None:
    """In a worker, make allocations fail once it has that many more bytes than now."""
    hard = resource.getrlimit(resource.RLIMIT_DATA)[1]
    wanted = psutil.Process().memory_info().data + more
    resource.setrlimit(resource.RLIMIT_DATA, (wanted if hard < 0 else min(wanted, hard), hard))


def cannot_fork(package: str) -> bool:
    """True if the package has threads or a device here, which a forked process would lack."""
    if package == "torch":
        return "torch" in sys.modules and state.has_real_gpu() and not state.whole
    return package == "jax" and wrappers.jax_has_started()


class Worker:
    """It has one object, its state, which `make` gives it. It starts again after it is lost.

    A forked worker calls `make` as it is. A spawned one, which is a new Python, unpickles it.
    """

    def __init__(self, make: Callable[[], Any], *, spawn: bool, tick: Callable[[], None]) -> None:
        """`tick` is called often during a wait, and may raise to end it."""
        self._make, self.spawn, self._tick = make, spawn, tick
        self._process: psutil.Process | None = None
        self._resources = contextlib.ExitStack()
        #: Whether it has answered since it started, and so may be damaged.
        self.is_used = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        with locks.uninterrupted():
            self._process, self.is_used = None, False
            self._resources.close()

    def run(self, function: Callable[..., T], /, *args: Any, seconds: float = math.inf) -> T:
        """Return `function(state, *args)`. Each of its steps may use that much CPU time."""
        try:
            if self._process is None:
                self._start()
            self._connection.send((function, args))
            result: T = self._receive(seconds)
        except BaseException:
            self.close()
            raise
        self.is_used = True
        return result

    def _start(self) -> None:
        payload = pickle.dumps(self._make) if self.spawn else b""
        keep = self._resources.enter_context
        with locks.uninterrupted():
            self._last_words, board = keep(tempfile.TemporaryFile()), keep(tempfile.TemporaryFile())  # noqa: SIM115
            board.truncate(_STEP.size)
            self._board = keep(mmap.mmap(board.fileno(), _STEP.size))
            self._connection, theirs = Pipe()
            keep(self._connection)
            with theirs:
                descriptors = theirs.fileno(), board.fileno()
                pid = self._spawn(descriptors) if self.spawn else self._fork(descriptors)
            self._resources.callback(self._end, pid)
            self._status: int | None = None
            self._process, self._pid = psutil.Process(pid), pid
        try:
            if payload:
                self._connection.send_bytes(payload)
            self._receive(math.inf)
        except (Lost, OSError) as error:
            raise UnsupportedError(f"A worker process cannot be started: it {error}.") from None

    def _spawn(self, descriptors: tuple[int, int]) -> int:
        self._popen = subprocess.Popen(
            [sys.executable, "-c", _START, *map(str, descriptors), *sys.path],
            pass_fds=descriptors,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=self._last_words,
            start_new_session=True,
        )
        self._popen.returncode = 0  # It is waited for here, as a forked one is.
        return self._popen.pid

    def _fork(self, descriptors: tuple[int, int]) -> int:
        if pid := _quiet_fork():
            return pid
        try:
            os.setsid()
            gc.freeze()  # The caller's garbage may have finalizers that reach outside.
            gc.callbacks.clear()  # They would run at any time, and count as the op's code.
            self._connection.close()
            os.dup2(self._last_words.fileno(), 2)
            serve(*descriptors, self._make)
        finally:
            os._exit(1)

    def _end(self, pid: int) -> None:
        if self._status is None:
            for kill in (os.killpg, os.kill):  # It may not have a group of its own yet.
                with contextlib.suppress(ProcessLookupError):
                    kill(pid, signal.SIGKILL)
            with contextlib.suppress(ChildProcessError):
                os.waitpid(pid, 0)

    def _step(self) -> tuple[int, str]:
        count, name = _STEP.unpack(self._board)
        return count, name.rstrip(b"\0").decode()

    def cpu_seconds(self) -> float:
        """Those of the compilers that it runs count too."""
        assert self._process
        total = 0.0
        for each in (self._process, *self._process.children(recursive=True)):
            with contextlib.suppress(psutil.Error):
                total += sum(each.cpu_times()[:4])
        return total

    def _receive(self, seconds: float) -> Any:
        """Time is measured in the worker's own use of the CPU, so other load changes nothing."""
        step, began, last, idle = None, 0.0, 0.0, 0.0
        while not self._connection.poll(_POLL_SECONDS):
            self._tick()
            assert self._process
            if (status := self._process.status()) == psutil.STATUS_ZOMBIE:
                break  # Another fork of this process holds the worker's end of the pipe.
            used, now = self.cpu_seconds(), self._step()
            idle += _POLL_SECONDS
            if now != step or used > last + _POLL_SECONDS or status != psutil.STATUS_SLEEPING:
                last, idle = used, 0.0
            if now != step:
                step, began = now, used
            if used - began > seconds or idle > IDLE_SECONDS:
                words = "hangs: it did not finish, and was stopped"
                raise Lost(words, now[1], spun=idle <= IDLE_SECONDS, hung=True)
        try:
            if not self._connection.poll():
                raise EOFError
            result, error = pickle.loads(self._connection.recv_bytes())
        except (EOFError, ConnectionError):
            raise self._explain() from None
        if error:
            raise error
        return result

    def _explain(self) -> Lost:
        status = self._status = os.waitstatus_to_exitcode(os.waitpid(self._pid, 0)[1])
        self._last_words.seek(max(0, os.fstat(self._last_words.fileno()).st_size - 400))
        *_, last = ["", *self._last_words.read().decode(errors="replace").strip().splitlines()]
        if status == _GIVEN_UP:
            words = f"crashed on the device: {last}"
        elif status >= 0:
            words = f"ended its process, with status {status}"
        elif last.startswith("byte "):
            words = f"went out of bounds: it read or wrote {last}"
        else:
            number = signal.Signals(-status)
            meaning = _MEANINGS.get(number) or last.rpartition("]: ")[2].rstrip(".")
            words = f"crashed with {number.name}" + (meaning and f": {meaning}")
        return Lost(
            words, self._step()[1], is_final=status == _GIVEN_UP or last.startswith("byte ")
        )


def _quiet_fork() -> int:
    """Python and JAX warn of a fork beside threads. A worker that hangs for it is spawned."""
    entry = ("ignore", None, Warning, None, 0)
    filters: Any = warnings.filters
    filters.insert(0, entry)  # Unlike `catch_warnings`, this undoes no other thread's change.
    try:
        return os.fork()
    finally:
        with contextlib.suppress(ValueError):
            filters.remove(entry)


def serve(pipe: int, board: int, make: Callable[[], Any] | None = None) -> NoReturn:
    """Be the worker."""
    global _board
    connection, _board = Connection(pipe), mmap.mmap(board, _STEP.size)
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(1, signal.SIGKILL)  # PR_SET_PDEATHSIG: end with the caller.
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    signal.set_wakeup_fd(-1)
    sys.stdin = sys.stdout = sys.stderr = open(os.devnull, "r+")  # noqa: SIM115
    for descriptor in (0, 1):
        os.dup2(sys.stdout.fileno(), descriptor)
    warnings.simplefilter("ignore")
    held = None
    while True:
        reply: Any
        try:
            if held is None:
                held, reply = (make or pickle.loads(connection.recv_bytes()))(), (None, None)
                _native.report_faults(2)
            else:
                function, args = connection.recv()
                reply = function(held, *args), None
            data = cloudpickle.dumps(reply)
        except (EOFError, SystemExit, KeyboardInterrupt) as error:
            os._exit(code if isinstance(code := getattr(error, "code", 1), int) else 1)
        except Exception as error:
            if not isinstance(error, WorkbenchError):
                error = RuntimeError(f"In a worker process:\n{traceback.format_exc()}")
            data = pickle.dumps((None, error))
        connection.send_bytes(data)
