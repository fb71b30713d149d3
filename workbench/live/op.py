"""The stable handle on an op."""

import inspect
import operator
import os
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, Self, TypeVar

from workbench import _native
from workbench.cards.model import Card, Code, Problem, Stack
from workbench.cards.shown import Shown
from workbench.code.listing import spell_value
from workbench.errors import DefinitionError, StaleError, UnsupportedError, suggest
from workbench.kernels import kinds
from workbench.live import summaries, text
from workbench.live.handle import Handle
from workbench.live.holder import Holder
from workbench.live.revision import Revision, Revisions, revision_of
from workbench.runtime import looking
from workbench.runtime.attachments import Rule
from workbench.runtime.definition import Definition
from workbench.runtime.examples import CHECK_NAMES, INPUTS, REFERENCE, Example, Note, choices_of
from workbench.runtime.lineage import Lineage
from workbench.runtime.program import Program
from workbench.schema.arrays import describe

if TYPE_CHECKING:
    from workbench.kernels.launches import Launch
    from workbench.live.diff import Diff
    from workbench.live.workbench import Workbench

F = TypeVar("F", bound=Callable[..., Any])


class _KernelDoc:
    """An op's `__doc__` is its kernel's, while the class keeps its own."""

    def __init__(self, doc: str | None) -> None:
        self._doc = doc

    def __get__(self, op: "Op | None", owner: type) -> str | None:
        if op is None:
            return self._doc
        kernel = getattr(op, "__wrapped__", None)
        documented = [kernel, getattr(kernel, "execute", None)]
        return next((each.__doc__ for each in documented if each and each.__doc__), None)


class Op(Shown, Handle):
    """A named op. The handle outlives every edit, and calling it runs the current revision."""

    __doc__ = _KernelDoc(__doc__)

    def __init__(self, bench: "Workbench", lineage: Lineage) -> None:
        self._bench, self._catalog, self._lineage = bench, bench._catalog, lineage
        self._default: Holder | None = None
        self._spare: _native.Holder | None = None
        self.__name__ = self.__qualname__ = lineage.name

    def _route(self) -> _native.Holder:
        catalog, lineage = self._catalog, self._lineage
        if preview := catalog.preview(lineage):
            return preview[1]
        catalog.settle_for_call(lineage)
        catalog.current(lineage)
        if self._target is not None and not self._target.closed:
            return self._target
        if looking.active():  # It must not leave a default holder behind.
            if self._spare is None or self._spare.closed:
                self._spare = lineage.open_holder({}, listed=False)
                self._spare.disposable = False
            return self._spare
        with catalog.lock:
            if self._target is None or self._target.closed:
                self._target = lineage.default_holder = lineage.open_holder({})
                self._default = self._bench.holders._add(lineage, self._target)
            return self._target

    def _program(self, revision: "int | Revision | None" = None) -> Program:
        current = self._catalog.current(self._lineage)
        if isinstance(revision, Revision) and revision._lineage is self._lineage:
            return revision._program()
        return current if revision is None else self._lineage.revision(revision)

    def _definition(self, attribute: str) -> Definition:
        try:
            return self._catalog.definition(self._lineage)
        except StaleError as error:  # Inspecting tools expect nothing else.
            raise AttributeError(attribute) from error

    @property
    def __wrapped__(self) -> Any:
        return self._definition("__wrapped__").code

    @property
    def __signature__(self) -> inspect.Signature:
        return self._definition("__signature__").schema.signature

    @property
    def name(self) -> str:
        """The name that it is registered under."""
        return self._lineage.name

    def infer(self, rule: F) -> F:
        """Attach the rule for the outputs' shapes and dtypes. Use it as a decorator.

        The rule takes the inputs, each as a `wb.Spec`, and any of the attributes. It returns a
        `wb.Spec` for each output, and every result is checked against that.
        """
        self._catalog.attach(self._lineage, Rule("infer", rule))
        return rule

    def backward(self, rule: F) -> F:
        """Attach the rule for the inputs' gradients. Use it as a decorator.

        The rule takes the output's gradient, the output (tuples, if there are several), the
        inputs, and any of the attributes. It returns a gradient or None for each input. With a
        keyword-only `needs_grad`, it gets a bool for each input, and may skip those that are false.
        """
        self._catalog.attach(self._lineage, Rule("backward", rule))
        return rule

    def example(self, /, *inputs: Any, **attrs: Any) -> None:
        """Keep a copy of a sample call, for `wb.check`, `wb.timeit`, `diff` and the playground."""
        self._catalog.add_example(self._lineage, self._as_example(inputs, attrs))

    def reference(self, function: F) -> F:
        """Attach the function that says what the op should compute. Use it as a decorator.

        It takes what the op takes, and every check of the op compares with it. It may raise
        `ValueError` for a call outside the op's domain, and return None for an output that it
        does not cover. It makes no revision.
        """
        if not callable(function):
            raise DefinitionError(
                f"[{self.name}] reference got {describe(function)}. Use it on a function."
            )
        self._catalog.definition(self._lineage)
        self._catalog.add_example(self._lineage, Note(REFERENCE, function))
        return function

    def inputs(self, make: F) -> F:
        """Attach the function that makes the op's valid calls for checks. Use it as a decorator.

        It returns a tuple of arguments or a dict of keyword arguments. Each of its parameters has
        a default that says what to try: an int is a size from 1 up, and a tuple, list or range
        gives the choices. It makes no revision.
        """
        choices_of(self.name, make)
        self._catalog.definition(self._lineage)
        self._catalog.add_example(self._lineage, Note(INPUTS, make))
        return make

    def waive(self, check: str, reason: str) -> None:
        """Skip one check, which the op departs from on purpose. Reports show the reason."""
        if check not in CHECK_NAMES:
            raise DefinitionError(
                f"[{self.name}] no check is named {check!r}. They are {', '.join(CHECK_NAMES)}."
            )
        if not (isinstance(reason, str) and reason.strip()):
            raise DefinitionError(f"[{self.name}] waive got {reason!r} for a reason. Say why.")
        self._catalog.definition(self._lineage)
        self._catalog.add_example(self._lineage, Note(check, reason))

    def save_examples(self, path: str | os.PathLike[str], *, overwrite: bool = False) -> None:
        """Write its examples to a safetensors file, with their strides and upstream gradients.

        A file that holds anything but this op's examples is replaced only with `overwrite`.
        """
        from workbench.live import example_files

        example_files.save(self, path, overwrite)

    def load_examples(self, path: str | os.PathLike[str]) -> None:
        """Add the examples in a file that `save_examples` wrote. On failure none is added."""
        from workbench.live import example_files

        for example in example_files.load(self, path):
            self._catalog.add_example(self._lineage, example)

    def release(self) -> None:
        """Put back the code that `wb.capture` replaced with this op. The op itself stays."""
        if self._lineage.capture:
            self._lineage.capture.release()

    def _as_example(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Example:
        definition = self._catalog.definition(self._lineage)
        if definition.hosting:
            return definition.hosting.example(args, kwargs)  # type: ignore[no-any-return]
        example = Example(args, kwargs)
        _native.Binder(definition.schema).bind(*example.arguments())
        return example

    def _holder_usage(self) -> str:
        definition = self._program().definition
        if not definition.is_class:
            return f"[{self.name}] is a function, so its holder takes no arguments."
        names = ", ".join(f"{name}=..." for name in inspect.signature(definition.code).parameters)
        return f"[{self.name}] holder takes the class's arguments by name: holder({names})."

    @text.saying_what_it_takes(_holder_usage)
    def holder(self, /, **init_kwargs: Any) -> Holder:
        """Make an instance of the op with state of its own.

        Parameters
        ----------
        **init_kwargs
            For the class's `__init__`, now and after each edit.
        """
        catalog, lineage = self._catalog, self._lineage
        program, load = self._program(), catalog.load()
        if load and catalog.preview(lineage):
            native = lineage.open_holder(init_kwargs, program)
            load.holders.append((self.name, native))
        else:
            with catalog.lock:
                native = lineage.open_holder(init_kwargs)
                native.acquire(catalog.native, self._program().native)
        try:
            native.follow()
        except BaseException:
            native.close("its instance could not be made")
            raise
        return self._bench.holders._add(lineage, native)

    def cpp(
        self,
        source_or_path: str | os.PathLike[str],
        *,
        backward: bool = False,
        flags: Sequence[str] = (),
    ) -> None:
        """Add a C++ kernel, or replace it. It is built at once; on failure the op is unchanged.

        Parameters
        ----------
        source_or_path : str or path-like
            It defines `kernel`, whose parameters are the inputs, the outputs and the attributes.
            A file is watched, along with its local headers.
        backward : bool
            Make it the backward rule. Its parameters are then the outputs' gradients, the outputs,
            the inputs, a `wb::Out` for the gradient of each float input, and the attributes.
        flags : list of str
            For the compiler, for this source only.
        """
        from workbench.live import cpp

        cpp.attach(self, source_or_path, cpp.Options(backward, flags))

    def kernel(self, name: str, arrays: str | None = None) -> Callable[[F], F]:
        """Add a Python kernel, or replace the one of that name. Use it as a decorator.

        The kernel takes the op's inputs, and those of its attributes that it names. A plain call
        runs the kernel that was added or changed last.

        Parameters
        ----------
        name : str
        arrays : "numpy", "torch" or "jax", optional
            The library whose arrays it takes and returns. By default, the op's own.
        """
        hosting = self._catalog.definition(self._lineage).hosting
        library = (hosting.host.name if hosting else "numpy") if arrays is None else arrays
        kinds.check_options(self.name, name, library)

        def add(function: F) -> F:
            if self._lineage.capture:
                self._lineage.capture.require(name, function)
            self._catalog.attach(self._lineage, kinds.kernel_of(self.name, name, function, library))
            return function

        return add

    @property
    def backends(self) -> list[str]:
        """The names of its kernels, beginning with the one that defined it."""
        return list(self._program().backends)

    def _require_backend(self, name: str) -> None:
        if name not in (names := self.backends):
            raise UnsupportedError(
                f"[{self.name}] has no backend {name!r}, only: {', '.join(names)}."
                + (suggest(name, names) or " Add a kernel with @op.kernel, op.cpp or %%kernel.")
            )

    def on(self, backend: str) -> "OnBackend":
        """Return a callable that runs that kernel of the op, and follows edits."""
        self._require_backend(backend)
        return OnBackend(self, backend)

    def use(self, name: str | None) -> Self:
        """Make plain calls run that kernel, and return the op.

        It lasts until `use(None)`, or until a kernel is added or changed.
        """
        if name is not None:
            self._require_backend(name)
        self._catalog.use(self._lineage, name)
        return self

    def launches(self, /, *inputs: Any, **attrs: Any) -> "list[Launch]":
        """Show what its compiled kernel declares for a call. The inputs may be `wb.Spec`s."""
        from workbench.live import cpp

        return cpp.declared(self, self._program(), inputs, attrs)

    @property
    def revision(self) -> int:
        """The number of the current revision. Numbers count from 1 and are never reused."""
        return self._program().number

    @property
    def revisions(self) -> list[Revision]:
        """The last 20 revisions, oldest first. Each is callable."""
        self._program()
        return Revisions(revision_of(self._lineage, program) for program in self._lineage.history)

    def rollback(self, number: "int | Revision | None" = None) -> Self:
        """Make an earlier revision current, with its number and the bindings that it had.

        It lasts until the op, or a name that the revision uses, is defined again.

        Parameters
        ----------
        number : int, optional
            By default, the revision before the current one.
        """
        self._catalog.rollback(
            self._lineage, None if number is None else self._program(number).number
        )
        return self

    def diff(
        self, old: "int | Revision | None" = None, new: "int | Revision | None" = None
    ) -> "Diff":
        """Show the source diff of two revisions, and how the examples' results and gradients moved.

        Parameters
        ----------
        old : int, optional
            By default, the revision that `new` was an edit of.
        new : int, optional
            By default, the current revision.
        """
        from workbench.live.diff import Diff

        lineage, after = self._lineage, self._program(new)
        return Diff(
            lineage, lineage.edited_from(after) if old is None else self._program(old), after
        )

    def __reduce__(self) -> Any:
        from workbench.live import copies

        return copies.reduce(self)

    def __copy__(self) -> Self:
        return self  # As with a function: a copied model goes on following edits.

    def __deepcopy__(self, memo: object) -> Self:
        return self

    def _card(self) -> Card:
        lineage = self._lineage
        try:
            program = self._program()
        except StaleError as error:
            return Card("op", self.name, fields={"stale": Problem(error._problem)})
        notes = self._catalog.notes(lineage)
        fields = {
            "about": inspect.cleandoc(self.__doc__ or "").partition("\n")[0],
            **summaries.program_fields(program),
            "examples": Stack(Code(str(example)) for example in lineage.examples),
            "reference": Code(spell_value(notes.pop(REFERENCE)) if REFERENCE in notes else ""),
            "valid inputs": Code(spell_value(notes.pop(INPUTS)) if INPUTS in notes else ""),
            "waived": Stack(f"{check}: {reason}" for check, reason in notes.items()),
            "stands in for": Code(str(lineage.capture or "")),
            "in use by": ", ".join(self._catalog.native.users(self.name)),
            "failed reload": Stack(map(Problem, summaries.failed_reloads(lineage))),
        }
        status = [word for word in summaries.state(lineage, program) if word != "current"]
        return Card("op", self.name, f"revision {program.number}", status, fields)


class OnBackend(Handle):
    """An op, held to one of its kernels."""

    def __init__(self, op: Op, backend: str) -> None:
        self._op, self._lineage, self._backend = op, op._lineage, backend

    def _route(self) -> _native.Holder:
        holder = self._op._route()
        self._target = self._op._target
        return holder

    def __reduce__(self) -> Any:
        return operator.methodcaller("on", self._backend), (self._op,)

    def __repr__(self) -> str:
        return f"op {self._op.name} on {self._backend}"
