"""All that one check is about, which is what its worker has."""

import contextlib
import os
import sys
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from workbench import _native
from workbench.calls.call import Call
from workbench.calls.runner import Runner
from workbench.calls.samples import runner_for
from workbench.code.snapshot import Snapshot
from workbench.hosted import capturing
from workbench.interpreter import detection, gpus
from workbench.interpreter.cuda import state
from workbench.live import copies
from workbench.runtime import isolation

# They make a fault in a C++ kernel's own arrays stop it, and need no run-time library.
_HARDENING = (
    "-D_GLIBCXX_ASSERTIONS -fstack-protector-strong "
    "-fsanitize=bounds -fsanitize-undefined-trap-on-error"
)

_FOR_GOOD = contextlib.ExitStack()


@dataclass
class Subject:
    runner: Runner
    examples: list[Call]
    #: The user's function that makes valid calls.
    make: Callable[..., Any] | None = None
    rtol: float | None = None
    atol: float | None = None
    #: The names of the checks that are not waived.
    checks: tuple[str, ...] = ()
    gpu: gpus.Gpu = gpus.DEFAULT
    #: For a copy, the library's settings and the captures of the process that it came from.
    surroundings: Any = None
    #: The GPU that the caller simulates, if any.
    simulated: gpus.Gpu | None = field(default_factory=lambda: state.whole and gpus.chosen)
    #: In a worker, the inputs that the op has refused to differentiate.
    frozen: set[str] = field(default_factory=set)
    #: In a worker, whether it has run a case.
    is_warm: bool = False

    @property
    def name(self) -> str:
        return self.runner.op.name

    @property
    def has_reference(self) -> bool:
        return self.runner.reference is not None

    @cached_property
    def bare(self) -> set[str]:
        """The kernels that work on addresses."""
        return set(filter(self.runner.is_bare, self.runner.program.backends))

    @cached_property
    def kernels(self) -> list[str]:
        return sorted(self.runner.program.backends, key=self.bare.__contains__)

    @cached_property
    def domain_kernel(self) -> str | None:
        """The first kernel, if it is plain Python. What it declines is outside the op's domain."""
        first = self.runner.program.backends[0]
        return None if first in self.bare else first

    @cached_property
    def interprets(self) -> bool:
        """True if it can launch a Triton kernel."""
        return "torch" in sys.modules and self.runner.uses("triton")

    @cached_property
    def has_native_code(self) -> bool:
        return any(kernel.uses_addresses for kernel in self.runner.kernels)

    @cached_property
    def can_overrun(self) -> bool:
        """True if any code but Triton's can reach past the end of an array."""
        return any(
            kernel.can_crash(program.fingerprint.snapshot)
            for program in self.runner.programs
            for kernel in (*program.definition.kernels.values(), *program.definition.native)
        )

    @cached_property
    def needs_spawn(self) -> bool:
        """True if it uses a library that cannot run in a fork of this process."""
        given = self.runner.reference, self.make
        return any(
            self.runner.library == package
            or self.runner.uses(package)
            or detection.uses(package, given, Snapshot())
            for package in filter(isolation.cannot_fork, ("torch", "jax"))
        )

    def expect_launches(self) -> None:
        """Interpret its Triton kernels from now on, although its code shows none."""
        self.runner.hides_launches = True
        for name in ("bare", "kernels", "domain_kernel", "interprets"):
            vars(self).pop(name, None)

    def take_over(self) -> "Subject":
        """Make this process the worker, and return its state."""
        _simulate(self.simulated)
        if self.surroundings:
            settings, captures = self.surroundings
            self.runner.configure(settings)
            capturing.repeat(captures)
        if torch := sys.modules.get("torch"):
            torch.set_num_threads(1)  # A fork has no others, and sums must not depend on the cores.
        os.environ["CXXFLAGS"] = f"{os.getenv('CXXFLAGS', '')} {_HARDENING}"
        for kernel in self.runner.kernels:
            kernel.forget_builds()
        np.seterr(all="ignore")
        gpus.chosen = self.gpu
        self.runner.take_over()
        self._rehearsal = _native.Rehearsal()  # Calls go to stand-ins for the user's holders.
        _native.swap_rehearsal(self._rehearsal)
        _native.allocate_arrays_in_core()
        return self

    def __reduce__(self) -> Any:
        runner = self.runner
        code = runner.reference, self.make, runner.carried()
        surroundings = self.surroundings or (runner.settings(), capturing.in_force())
        options = self.rtol, self.atol, self.checks, self.gpu
        data = runner.hides_launches, self.examples, *options, surroundings
        return _unpack, (copies.pack(runner.op, runner.program, code, data), self.simulated)


def _simulate(gpu: gpus.Gpu | None) -> None:
    """In a worker, simulate the GPU that the caller does, for the rest of its life."""
    if gpu and isolation.is_worker() and not state.whole:
        from workbench.interpreter.cuda import process

        _FOR_GOOD.enter_context(process.simulating(gpu))


def _unpack(packed: tuple[Any, ...], simulated: gpus.Gpu | None) -> Subject:
    _simulate(simulated)  # Before the op's modules are imported.
    op, ((reference, make, carried), (hides, examples, *rest)) = copies.unpack(packed)
    runner = runner_for(op, op._program(), reference, **carried)
    runner.hides_launches = hides
    return replace(Subject(runner, examples, make, *rest), simulated=simulated)
