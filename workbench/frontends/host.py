"""What each step of the C ABI does. The host library calls `dispatch`, with the GIL."""

import ctypes
import logging
import os
import traceback
from collections.abc import Callable
from typing import Any

import numpy as np

from workbench import errors
from workbench.frontends import abi
from workbench.live.holder import Holder
from workbench.live.workbench import Workbench
from workbench.loading import discovery
from workbench.runtime.locks import Lock
from workbench.runtime.program import Program
from workbench.schema.schema import Ports, flat, nested

_log = logging.getLogger("workbench.host")
_log.addHandler(logging.NullHandler())


class _RefusedError(errors.WorkbenchError):
    pass


# The values of wb_status. The first match counts.
_STATUSES: list[tuple[type[BaseException], int]] = [
    (errors.CallError, 2),
    (errors.StaleError, 4),
    (errors.NotFoundError, 4),
    (errors.UnsupportedError, 5),
    (_RefusedError, 6),
    (errors.LoadError, 7),
    (BaseException, 8),
]


def dispatch(step: str, *addresses: int) -> tuple[int, str]:
    """Run a step on the addresses of its arguments, and return a status and a message."""
    try:
        getattr(_host, step)(*addresses)
    except BaseException as error:
        _log.info("%s failed", step, exc_info=True)
        status = next(status for kind, status in _STATUSES if isinstance(error, kind))
        lines = [f"{type(error).__name__}: {error}", *getattr(error, "__notes__", ())]
        last = traceback.extract_tb(error.__traceback__)[-1]
        if not isinstance(error, errors.WorkbenchError):
            lines.append(f"at {os.path.basename(last.filename)}:{last.lineno}")
        return status, "; ".join(lines).encode(errors="replace").decode()
    _log.debug("%s done", step)
    return 0, ""


def _string(address: int) -> str:
    return os.fsdecode(ctypes.string_at(address)) if address else ""


class _Host:
    """It has a workbench of its own, so that a notebook in the same process keeps its ops."""

    def __init__(self) -> None:
        self._bench = Workbench()
        self._lock = Lock()
        self._holders: dict[str, Holder] = {}

    def register_ops(self, registrar: int, user: int, callbacks: int, *values: int) -> None:
        variables = dict(zip(discovery.PATH_VARIABLES, map(_string, values), strict=True))
        loader = self._bench._loader
        with loader.lock:
            loader.load(loader.source_for(None, variables), variables)
        for name, op in self._bench.registry.items():
            program = op._program()
            can = {*program.capabilities, *(["execute"] if program.backends else [])}
            mask = sum(bit for each, bit in abi.CAPABILITIES.items() if each in can)
            described = abi.Op(name.encode(), program.key.encode(), mask, callbacks)
            _log.info("registering %s", name)
            if abi.Registrar(registrar)(user, ctypes.addressof(described)):
                raise _RefusedError(f"[{name}] the host's registrar refused it.")

    def reset(self) -> None:
        self._bench.reset()

    def shutdown(self) -> None:
        self._holders.clear()
        self._bench.close()

    def create_holder(self, op_type: int, id: int) -> None:
        name, key = _string(op_type), _string(id)
        with self._lock:
            if key not in self._holders:
                self._holders[key] = self._bench.registry[name].holder()
            elif (other := self._holders[key]._lineage.name) != name:
                raise errors.CallError(f"[{name}] the id {key!r} is a holder of {other} already.")

    def destroy_holder(self, id: int, existed: int) -> None:
        holder = self._holders.pop(_string(id), None)
        if holder:
            holder.close()
        if existed:
            ctypes.c_int.from_address(existed).value = holder is not None

    def _holder(self, id: int) -> Holder:
        key = _string(id)
        with self._lock:
            if key not in self._holders:
                raise errors.NotFoundError(f"No holder has the id {key!r}. Create it first.")
            if self._holders[key]._native.closed:
                self._holders[key] = self._holders[key]._lineage.handle.holder()
            return self._holders[key]

    def infer(self, id: int, call: int, take: int, user: int) -> None:
        _give(take, user, abi.tensors(flat(self._prepare(id, call, "infer").outputs)))

    def compile(self, id: int, call: int) -> None:
        self._prepare(id, call, "compile")

    def declare_launches(self, id: int, call: int, take: int, user: int) -> None:
        _give(take, user, abi.launches(self._prepare(id, call, "declare").declaration))

    def _prepare(self, id: int, call: int, step: Any) -> Any:
        holder = self._holder(id)
        while True:
            program = holder._program()
            arguments = program.definition.schema.arguments(*_read(program, call, abi.spec_of))
            if prepared := program.prepare(holder._native, step, *program.bind_specs(*arguments)):
                return prepared

    def execute(self, id: int, call: int, take: int, user: int) -> None:
        holder = self._holder(id)
        program = holder._program()
        schema = program.definition.schema
        borrowed, attributes = _read(program, call, abi.borrow)
        inputs = [[array.copy() for array in port] for port in borrowed]
        args, kwargs = schema.arguments(inputs, attributes)
        ports = schema.ports_of(holder(*args, **kwargs))
        for declared, theirs, mine in zip(schema.inputs, borrowed, inputs, strict=True):
            for original, copy in zip(theirs, mine, strict=True) if declared.mutated else ():
                original[...] = copy
        outputs = [np.asarray(array, order="C") for port in ports for array in port]
        _give(take, user, abi.tensors(outputs))


def _read(
    program: Program, address: int, convert: Callable[[Any], Any]
) -> tuple[Ports[Any], dict[str, Any]]:
    call, declared = abi.Call.from_address(address), program.definition.schema.inputs
    values = [convert(tensor) for tensor in abi.items(call.inputs, call.input_count, "inputs")]
    counts = abi.items(call.counts, call.count_count, "counts") or [
        int(i < len(values)) for i in range(len(declared))
    ]
    fits = len(counts) == len(declared) and sum(counts) == len(values)
    if not fits or not all(p.takes(count) for p, count in zip(declared, counts, strict=True)):
        raise errors.CallError(
            f"[{program.name}] has the inputs {', '.join(p.name for p in declared)}, but got "
            f"{len(values)} tensors with the counts {counts}."
        )
    attributes = abi.items(call.attributes, call.attribute_count, "attributes")
    named = {abi.text(a.name, "name"): abi.value_of(a) for a in attributes}
    return nested(counts, values), named


def _give(take: int, user: int, results: Any) -> None:
    if abi.Take(take)(user, ctypes.addressof(results), len(results)):
        raise _RefusedError("The host refused the results.")


_host = _Host()
