"""What every runner does: it describes real calls, and makes described ones."""

import contextlib
import functools
import inspect
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from workbench import libraries
from workbench.calls.call import Call, Tensor, dense, storage_of, view_of
from workbench.errors import CallError, StaleError
from workbench.interpreter import detection
from workbench.kernels.base import Kernel
from workbench.libraries import nesting
from workbench.libraries.nesting import Role, Slot
from workbench.live.handle import Handle
from workbench.live.op import Op
from workbench.runtime.program import Program
from workbench.schema.dtypes import Array
from workbench.schema.spec import Spec

#: In place of a kernel's name.
REFERENCE = "the reference"
Arrays = dict[str, Any]
Arguments = tuple[tuple[Any, ...], dict[str, Any]]


@dataclass
class Live:
    """A call that has returned. Its arrays are the very ones that the code got and gave."""

    inputs: Arrays
    #: By label. A reference gives None for an output that it does not cover.
    outputs: Arrays
    #: From the gradients of some outputs to those of the wanted inputs, any of them None.
    pullback: Callable[[Arrays], Arrays] | None = None
    #: The outputs that have a gradient.
    differentiable: Collection[str] = ()
    #: What a later call needs to run on the same instance.
    instance: Any = None
    #: The inputs that the code declared, as it ran, that it writes to.
    dirty: set[str] = field(default_factory=set)
    #: Whether it drew random numbers, which depend on dtypes and strides.
    is_random: bool = False
    #: Whether any of the backward is the user's own, and not only the library's.
    has_custom_backward: bool = True
    #: The arrays among the attributes, by name.
    constants: Arrays = field(default_factory=dict)


class Runner:
    """It runs one revision of an op, and its reference. Its arrays are NumPy's by default."""

    library = "numpy"
    layouts: Sequence[str] = ("transposed", "sliced", "reversed", "zero-stride")
    dtypes: Sequence[str] = ("float64", "float32", "float16")
    #: The errors with which the library itself refuses a call, beyond Python's usual ones.
    refusals: tuple[type[Exception], ...] = ()
    #: Whether each new shape costs a compilation.
    compiles = False
    #: Whether a result may be a view of an input.
    may_alias = False
    #: Whether the op has a gradient, and whether its library can take the reference's.
    has_backward = differentiates = False

    #: Whether it was seen to launch Triton kernels that its code does not show, as by a dispatcher.
    hides_launches = False

    def __init__(self, op: Op, program: Program, reference: Any) -> None:
        self.op, self.program, self.reference = op, program, reference
        self.schema = program.definition.schema

    # What the op is made of

    @functools.cached_property
    def programs(self) -> list[Program]:
        """Its own revision, and those of the ops that it can call."""
        found = [self.program]
        for program in found:  # It grows as ops turn up.
            for each in program.fingerprint.snapshot.opaque():
                with contextlib.suppress(StaleError):
                    if isinstance(each, Handle) and (callee := each._program()) not in found:
                        found.append(callee)
        return found

    @property
    def kernels(self) -> list[Kernel]:
        definitions = (program.definition for program in self.programs)
        return [each for d in definitions for each in (*d.kernels.values(), *d.native)]

    def uses(self, package: str) -> bool:
        """True if any of the op's code can reach that package."""
        for program in self.programs:
            definition, snapshot = program.definition, program.fingerprint.snapshot
            attached = [each.value.code for each in definition.attached.values()]
            if any(
                detection.uses(package, each, snapshot) for each in (definition.code, *attached)
            ):
                return True
        is_seen = self.hides_launches and package == "triton"
        return is_seen or any(kernel.arrays == package for kernel in self.kernels)

    def is_bare(self, kernel: str) -> bool:
        """True if that kernel works on addresses, and so neither broadcasts nor checks indices."""
        found, snapshot = self.program.definition.kernels[kernel], self.program.fingerprint.snapshot
        code = found.code or self.program.definition.code
        return found.uses_addresses or self.hides_launches or detection.uses_triton(code, snapshot)

    def carried(self) -> dict[str, Any]:
        """Return what a runner of a pickled copy of the op could not find out by itself."""
        return {}

    def choices(self, name: str) -> Sequence[Any]:
        """Return the values that an argument's annotation names."""
        raise NotImplementedError

    def accepts(self, name: str, value: Any) -> bool:
        """True if the argument's annotation admits the constant."""
        raise NotImplementedError

    def may_be_tensor(self, name: str) -> bool:
        raise NotImplementedError

    def default(self, name: str) -> Any:
        parameter = self.schema.signature.parameters.get(name)
        return parameter.default if parameter else inspect.Parameter.empty

    def is_optional(self, name: str, *, surely: bool = False) -> bool:
        """True if the argument may be None, and `surely` if it is also known to be a tensor."""
        return self.default(name) is None and not surely

    def writable(self, call: Call) -> set[str]:
        """Return the labels of the inputs that the op declares that it writes to."""
        raise NotImplementedError

    def ignored(self, call: Call) -> set[str]:
        """Return the names of the arguments that the reference does not get."""
        raise NotImplementedError

    # Real calls and described ones

    def read(self, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> Call:
        raise NotImplementedError

    def spread(self, call: Call, given: Mapping[str, Any]) -> Arguments:
        """Turn the arguments by name into `args` and `kwargs`."""
        raise NotImplementedError

    def is_array(self, value: Any) -> bool:
        return isinstance(value, np.ndarray)

    def describe(self, array: Any) -> tuple[Tensor, object]:
        """Return the description of an array, and a key for its storage."""
        steps = [divmod(step, array.itemsize) for step in array.strides]
        strides = tuple(step for step, _ in steps)
        if array.flags.c_contiguous or any(rest for _, rest in steps):
            return Tensor.of(array.copy()), None
        offset = -sum(min(0, step * (n - 1)) for step, n in zip(strides, array.shape, strict=True))
        return Tensor.of(array.copy(), strides=strides, offset=offset), None

    def take_apart(
        self, given: Mapping[str, Any], module: Any = None, arrays: Arrays | None = None
    ) -> Call:
        """With `arrays`, the real arrays are put there by label, and are not described."""
        tensors, storages, labels = dict[str, Tensor](), dict[str, object](), dict[int, str]()

        def take(array: Any, label: str, role: Role) -> Slot:
            while label in tensors or (role != "input" and label in given):
                label = f"self.{label}"
            try:
                tensor, storage = self.describe(array) if arrays is None else (Tensor.of(0), None)
            except TypeError as error:
                problem = f"argument {label!r} cannot be used: {error}."
                problem += " Convert it." if role == "input" else ""
                raise CallError(f"[{self.op.name}] {problem}") from None
            if arrays is not None:
                arrays[label] = array
            same = labels.setdefault(id(array), label)
            tensors[label] = replace(tensor, role=role, same="" if same == label else same)
            storages[label] = storage if same == label and role in ("input", "field") else None
            return Slot(label)

        splitter = nesting.Splitter(self.is_array, take)
        arguments = {name: splitter.split(value, name) for name, value in given.items()}
        template = None if module is None else splitter.split(module, "")
        counts, names = Counter(storages.values()), dict[object, str]()
        for label, key in storages.items():
            if key is not None and counts[key] > 1:
                tensors[label] = replace(tensors[label], storage=names.setdefault(key, label))
        return Call(arguments, tensors, module=template)

    def build(self, tensors: Mapping[str, Tensor]) -> Arrays:
        """Return new arrays, with the described strides, offsets and sharing."""
        made, groups = Arrays(), defaultdict[object, dict[str, Tensor]](dict)
        for label, tensor in tensors.items():
            if tensor.same:
                continue
            if (tensor.is_plain and not tensor.storage) or not tensor.values.size:
                made[label] = self._dense(tensor)
            else:
                groups[tensor.storage or label, tensor.dtype][label] = tensor
        for group in groups.values():
            made |= zip(group, self._views(list(group.values())), strict=True)
        return {label: made[tensor.same or label] for label, tensor in tensors.items()}

    def _dense(self, tensor: Tensor) -> Any:
        return tensor.values.astype(tensor.dtype, order="C")

    def _views(self, tensors: list[Tensor]) -> list[Any]:
        memory = storage_of(tensors)
        return [view_of(memory, each) for each in tensors]

    def arguments(self, call: Call) -> Arguments:
        """Return `args` and `kwargs` that the user can call the op with."""
        joiner = nesting.Joiner(self.build(call.tensors))
        return self.spread(call, {k: joiner.join(v) for k, v in call.arguments.items()})

    def to_host(self, array: Any) -> Array:
        return libraries.to_host(array)

    def device_of(self, array: Any) -> Any:
        return None

    def shares_memory(self, one: Any, other: Any) -> bool:
        are_arrays = isinstance(one, np.ndarray) and isinstance(other, np.ndarray)
        return are_arrays and bool(np.shares_memory(one, other))

    # Running, which only a worker may do

    def take_over(self) -> None:
        """Make this process ready to run calls. What it changes is never put back."""

    def settings(self) -> Any:
        """Return the library's settings that bear on results, for `configure`."""

    def configure(self, settings: Any) -> None:
        """Give a new process the caller's settings."""

    @contextlib.contextmanager
    def new_memory(self, value: int, fresh: set[int]) -> Iterator[None]:
        """Fill what the library leaves uninitialised, and add its addresses to `fresh`."""
        yield

    def start(
        self, call: Call, kernel: str, wanted: Collection[str] | None, after: Live | None = None
    ) -> Live:
        """Call a kernel, or the reference, on new arrays.

        `wanted` are the inputs to differentiate. With None, the call is made as it was described.
        The call goes to a new instance of the op, or to the one that `after` ran on.
        """
        raise NotImplementedError

    def declared(self, call: Call) -> tuple[str, list[Spec]] | None:
        """Return who declares the outputs' specs, and those specs, unless calls check them."""
        return None

    def second_derivative(
        self, call: Call, kernel: str, upstream: Mapping[str, Tensor], along: Mapping[str, Tensor]
    ) -> Arrays | None:
        """Return the change of the gradients along a direction, or None if the op refuses."""
        return None

    def jvp(self, call: Call, kernel: str, along: Mapping[str, Tensor]) -> Arrays | None:
        """Return the change of the outputs along a direction, if the op has a rule for that."""
        return None

    def device_uses_tf32(self, call: Call, kernel: str) -> bool:
        return False


def outputs_in(result: Any) -> Arrays:
    """Return the arrays, numbers and Nones in a result, by labels such as `out[0]`."""
    found = Arrays()

    def is_leaf(value: Any) -> bool:
        return libraries.name_of(value) is not None

    def visit(value: Any, label: str) -> None:
        if value is None or isinstance(value, int | float | complex) or is_leaf(value):
            found[label] = value
        elif isinstance(value, list | tuple):
            for index, each in enumerate(value):
                visit(each, f"{label}[{index}]")
        elif isinstance(value, dict):
            for key in sorted(value, key=str):
                visit(value[key], f"{label}.{key}")
        else:
            nesting.Splitter(is_leaf, lambda v, k, _: found.update({k: v})).split(value, label)

    visit(result, "out")
    return found


def strides_of(shape: Sequence[int], strides: Sequence[int]) -> tuple[int, ...] | None:
    return None if tuple(strides) == dense(shape) else tuple(strides)


def parameters_of(function: Any) -> Mapping[str, inspect.Parameter]:
    try:
        return inspect.signature(function).parameters
    except (TypeError, ValueError):
        return {}
