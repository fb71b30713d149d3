"""A lab in other processes, for kernels that may crash or hang.

A new Python loads the op and then only forks: a worker that dies is replaced in a millisecond,
and none inherits the notebook's threads or their locks.
"""

import contextlib
import os
import pickle
import resource
import signal
import subprocess
import sys
import tempfile
import time
import warnings
from multiprocessing.connection import Connection, Pipe
from typing import Any, NoReturn

import cloudpickle

from workbench import _native
from workbench.checks.lab import Crash, Experiment, Hang, Lab, P, T
from workbench.checks.subject import Fence, Subject
from workbench.errors import UnsupportedError

# An experiment has hung if it takes this many seconds, and this many times the longest so far.
PATIENCE = 15.0
_SLACK = 10
# They make a fault in a kernel's own arrays stop it, and need no run-time library.
_HARDENING = (
    "-D_GLIBCXX_ASSERTIONS -fstack-protector-strong "
    "-fsanitize=bounds -fsanitize-undefined-trap-on-error"
)
_MEANINGS = {
    signal.SIGSEGV: "it touched memory that is not its own",
    signal.SIGBUS: "it touched memory that is not its own",
    signal.SIGILL: "an index into one of its own arrays is out of range, or it trapped",
    signal.SIGTRAP: "an index into one of its own arrays is out of range, or it trapped",
    signal.SIGFPE: "it divided an integer by zero",
}
_START = (
    "import sys; sys.path[:] = sys.argv[2:]; "
    "from workbench.checks.sandbox import start; start(int(sys.argv[1]))"
)


class Sandbox(Lab):
    def __init__(self, subject: Subject) -> None:
        super().__init__(subject)
        self._longest = 0.0
        self._process: subprocess.Popen[bytes] | None = None
        self._connection, theirs = Pipe()
        with theirs:
            self._pid = self._spawn(theirs) or self._fork(theirs)

    def _spawn(self, theirs: Connection) -> int | None:
        """None if the op, or its reference, cannot be carried to a new process."""
        try:
            payload = cloudpickle.dumps(self.subject)
        except (UnsupportedError, TypeError, pickle.PicklingError):
            return None
        self._process = process = subprocess.Popen(
            [sys.executable, "-c", _START, str(theirs.fileno()), *sys.path],
            pass_fds=[theirs.fileno()],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )
        assert process.stdin and process.stdout
        try:
            with contextlib.suppress(BrokenPipeError), process.stdin:
                process.stdin.write(payload)
            with process.stdout:
                if process.stdout.read().endswith(b"ready"):
                    return process.pid
        except BaseException:
            process.kill()
            raise
        process.wait()
        self._process = None
        return None

    def _fork(self, theirs: Connection) -> int:
        with warnings.catch_warnings(action="ignore"):  # On forking beside threads.
            pid = os.fork()
        if pid == 0:
            os.setsid()
            self._connection.close()
            _supervise(self.subject, theirs)
        return pid

    def run(self, experiment: Experiment[P, T], /, *args: P.args, **kwargs: P.kwargs) -> T:
        began = time.monotonic()
        self._connection.send((max(PATIENCE, _SLACK * self._longest), experiment, args, kwargs))
        result, error = self._connection.recv()
        if error:
            raise error
        self._longest = max(self._longest, time.monotonic() - began)
        return result  # type: ignore[no-any-return]

    def close(self) -> None:
        self._connection.close()
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self._pid, signal.SIGKILL)
        self._process.wait() if self._process else os.waitpid(self._pid, 0)


def start(descriptor: int) -> NoReturn:
    subject = pickle.loads(sys.stdin.buffer.read())
    print("ready", end="", flush=True)
    _supervise(subject, Connection(descriptor))


def _supervise(subject: Subject, connection: Connection) -> NoReturn:
    """Keep a worker on the connection, and answer for each one that dies."""
    try:
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        os.environ["CXXFLAGS"] = f"{os.getenv('CXXFLAGS', '')} {_HARDENING}"
        subject.fence = Fence.AFTER
        sys.stdout = sys.stderr = open(os.devnull, "w")  # noqa: SIM115
        os.dup2(sys.stdout.fileno(), 1)
        while True:
            with tempfile.TemporaryFile() as last_words:
                if (pid := os.fork()) == 0:
                    os.dup2(last_words.fileno(), 2)
                    _work(Lab(subject), connection)
                status = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
                last_words.seek(max(0, os.fstat(last_words.fileno()).st_size - 400))
                lines = last_words.read().decode(errors="replace").strip().splitlines()
            connection.send((None, _explain(status, lines[-1] if lines else "")))
    finally:
        os._exit(0)


def _work(lab: Lab, connection: Connection) -> NoReturn:
    _native.report_faults(2)
    signal.signal(signal.SIGALRM, signal.SIG_DFL)
    while True:
        patience, experiment, args, kwargs = connection.recv()
        signal.setitimer(signal.ITIMER_REAL, patience)
        reply: Any
        try:
            reply = lab.run(experiment, *args, **kwargs), None
        except Exception as error:
            reply = None, error
        signal.setitimer(signal.ITIMER_REAL, 0)
        connection.send(reply)


def _explain(status: int, last_words: str) -> Crash:
    if status == -signal.SIGALRM:
        return Hang()
    if status >= 0:
        return Crash(f"the kernel ended its process, with status {status}")
    if last_words.startswith("byte "):
        return Crash(f"the kernel went out of bounds: it read or wrote {last_words}")
    number = signal.Signals(-status)
    meaning = _MEANINGS.get(number) or last_words.rpartition("]: ")[2].rstrip(".")
    return Crash(f"the kernel crashed with {number.name}" + (meaning and f": {meaning}"))
