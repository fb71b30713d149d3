"""Wrappers that keep what they compiled or computed, such as `numba.njit` and `functools.cache`.

All use of their private parts is here. No library is imported: one that has made a wrapper is
loaded already.
"""

import functools
import inspect
import sys
import uuid
from collections.abc import Callable
from types import FunctionType
from typing import Any


class Wrapper:
    """A view of one wrapper."""

    #: Whether it can go on giving what it worked out from data that has changed.
    keeps = True
    #: The wrapper's attribute for what it wraps.
    _inner = "__wrapped__"
    #: The public function that makes one from a function and the `keywords`, if there is one.
    maker = ""

    def __init__(self, value: Any) -> None:
        self.value = value
        self.function = getattr(value, self._inner)

    def options(self) -> Any:
        """What else decides its results. It holds nothing that grows with use."""
        return None

    def keywords(self) -> dict[str, Any]:
        return dict(self.options() or {})

    def restart(self, reach: Callable[[], str], *, first: bool) -> None:
        """Forget what it has kept. `reach` gives a digest of all that its function reaches.

        The `first` time, nothing is known to have changed, but nothing is known to hold either.
        """

    def around(self, function: Any) -> Any:
        """Another like it, around a copy of its function. It has to be restarted before use."""
        return function

    def reduce(self) -> tuple[Any, ...] | None:
        """How to pickle it, if its own way will not do."""
        return None


class _Cached(Wrapper):
    maker = "functools.lru_cache"

    def options(self) -> Any:
        return self.value.cache_parameters()

    def restart(self, reach: Callable[[], str], *, first: bool) -> None:
        self.value.cache_clear()

    def around(self, function: Any) -> Any:
        return functools.lru_cache(**self.options())(function)


class _Numba(Wrapper):
    _inner, maker = "py_func", "numba.jit"

    def __init__(self, value: Any) -> None:
        super().__init__(value)
        #: Those that it was given, if it compiles no others.
        self._signatures = None
        if not value._can_compile:
            self._signatures = vars(value).setdefault("_given", value.nopython_signatures)

    def options(self) -> Any:
        return self.value.targetoptions, str(self._signatures), str(self.value.locals)

    def keywords(self) -> dict[str, Any]:
        return {name: value for name, value in self.value.targetoptions.items() if value}

    def restart(self, reach: Callable[[], str], *, first: bool) -> None:
        dispatcher = self.value
        _key_disk_cache(dispatcher._cache, reach)
        dispatcher._reset_overloads()
        if self._signatures:
            dispatcher._can_compile = True
            try:
                for signature in self._signatures:
                    dispatcher.compile(signature)
            finally:
                dispatcher._can_compile = False

    def around(self, function: Any) -> Any:
        old = self.value
        new = type(old)(function, locals=old.locals, targetoptions=old.targetoptions)
        new._can_compile, new._given = old._can_compile, self._signatures
        return new

    def reduce(self) -> tuple[Any, ...]:
        """Under its own id, a worker that has had it before would use what it compiled then."""
        states = self.value._reduce_states() | {"uuid": str(uuid.uuid4())}
        return sys.modules["numba.core.serialize"].custom_reduce(type(self.value), states)  # type: ignore[no-any-return]


def _key_disk_cache(cache: Any, reach: Callable[[], str]) -> None:
    """With `cache=True`, Numba's own key has nothing of the globals and helpers in it."""
    if key_of := getattr(type(cache), "_index_key", None):
        digest = reach()
        cache._index_key = lambda *arguments: (key_of(cache, *arguments), digest)


class _NumbaUfunc(Wrapper):
    def __init__(self, value: Any) -> None:
        self.value, self.function = value, value._dispatcher.py_func
        given = list(value._dispatcher.overloads) if value._frozen else []
        self._signatures = vars(value).setdefault("_given", given)

    def options(self) -> Any:
        return self.value.targetoptions, str(self._signatures), self.value.identity

    def restart(self, reach: Callable[[], str], *, first: bool) -> None:
        ufunc, dispatcher = self.value, self.value._dispatcher
        _key_disk_cache(dispatcher.cache, reach)
        dispatcher.overloads.clear()
        identity = sys.modules["numba.np.ufunc.ufuncbuilder"].parse_identity(ufunc.identity)
        sys.modules["numba.np.ufunc._internal"]._DUFunc.__init__(
            ufunc, dispatcher, identity=identity
        )
        for signature in self._signatures:
            ufunc.add(signature)
        if self._signatures:
            ufunc.disable_compile()

    def around(self, function: Any) -> Any:
        old = self.value
        new = type(old)(function, identity=old.identity, targetoptions=old.targetoptions)
        new._given = self._signatures
        return new


class _NumbaGufunc(Wrapper):
    def __init__(self, value: Any) -> None:
        self.value, self.function = value, value.gufunc_builder.py_func
        given = [] if value._is_dynamic else list(value.gufunc_builder._sigs)
        self._signatures = vars(value).setdefault("_given", given)

    def options(self) -> Any:
        builder = self.value.gufunc_builder
        return builder.signature, builder.targetoptions, str(self._signatures)

    def restart(self, reach: Callable[[], str], *, first: bool) -> None:
        builder = self.value.gufunc_builder
        _key_disk_cache(builder.nb_func.cache, reach)
        builder.nb_func.overloads.clear()
        builder._sigs, builder._cres = [], {}
        for signature in self._signatures:
            builder.add(signature)
        self.value.build_ufunc()

    def around(self, function: Any) -> Any:
        states = self.value._reduce_states() | {"py_func": function, "typesigs": [], "cache": False}
        new = type(self.value)._rebuild(**states)
        new._given = self._signatures
        return new


class _JaxJit(Wrapper):
    _inner, maker = "_fun", "jax.jit"

    def options(self) -> Any:
        info = self.value._jit_info
        return {"static_argnums": info.static_argnums, "static_argnames": info.static_argnames}

    def restart(self, reach: Callable[[], str], *, first: bool) -> None:
        self.value.clear_cache()
        if not first:  # The body of a scan, say, is traced once for all its callers.
            sys.modules["jax"].clear_caches()

    def around(self, function: Any) -> Any:
        return sys.modules["jax"].jit(function, **self.options())


class TracedByJax(Wrapper):
    """A plain function that is handed to JAX, which keeps its trace under the function itself."""

    def __init__(self, function: Any) -> None:
        self.value = self.function = function

    def restart(self, reach: Callable[[], str], *, first: bool) -> None:
        _JaxJit(sys.modules["jax"].jit(self.function)).restart(reach, first=first)


class _TorchCompile(Wrapper):
    """It guards what it compiled, and compiles again by itself."""

    keeps = False
    _inner, maker = "_torchdynamo_orig_callable", "torch.compile"

    def reduce(self) -> tuple[Any, ...]:
        return sys.modules["torch"].compile, (self.function,)


class _CompiledModule(_TorchCompile):
    _inner = "_orig_mod"


class _TritonJit(Wrapper):
    _inner, maker = "fn", "triton.jit"

    def keywords(self) -> dict[str, Any]:
        return {}

    def options(self) -> Any:
        kernel = self.value
        others = {
            name: getattr(kernel, name) for name in ("debug", "do_not_specialize_on_alignment")
        }
        return kernel.do_not_specialize, kernel.noinline, others

    def restart(self, reach: Callable[[], str], *, first: bool) -> None:
        self.value.device_caches.clear()
        self.value.hash, self.value.used_global_vals = None, {}

    def around(self, function: Any) -> Any:
        return load_triton(function, *self.reduce()[1][1:])

    def reduce(self) -> tuple[Any, ...]:
        annotations = {p.name: p.annotation for p in self.value.params if p.annotation}
        return load_triton, (self.function, annotations, *self.options())


def load_triton(
    function: Any, annotations: Any, unspecialized: Any, noinline: Any, others: Any = ()
) -> Any:
    """Stored pickles name this, and may leave out `others`."""
    import triton

    function.__annotations__ = annotations
    return triton.JITFunction(
        function, do_not_specialize=unspecialized, noinline=noinline, **dict(others)
    )


class _TritonHeuristics(Wrapper):
    keeps = False
    _inner = "fn"

    def options(self) -> Any:
        return self.value.values

    def around(self, function: Any) -> Any:
        new = object.__new__(type(self.value))
        vars(new).update(vars(self.value), fn=function, cache={})
        return new


class _TritonAutotuner(_TritonHeuristics):
    keeps = True

    def options(self) -> Any:
        tuner = self.value
        configs = [(config.all_kwargs(), config.pre_hook) for config in tuner.configs]
        return configs, tuner.keys, tuner.reset_to_zero, tuner.restore_value

    def restart(self, reach: Callable[[], str], *, first: bool) -> None:
        self.value.cache.clear()


#: By the package and the name of the wrapper's type.
_KINDS: dict[tuple[str, str], type[Wrapper]] = {
    ("functools", "_lru_cache_wrapper"): _Cached,
    ("numba", "CPUDispatcher"): _Numba,
    ("numba", "DUFunc"): _NumbaUfunc,
    ("numba", "GUFunc"): _NumbaGufunc,
    ("jaxlib", "PjitFunction"): _JaxJit,
    ("torch", "OptimizedModule"): _CompiledModule,
    ("triton", "JITFunction"): _TritonJit,
    ("triton", "Heuristics"): _TritonHeuristics,
    ("triton", "Autotuner"): _TritonAutotuner,
}


def is_numba(wrapper: Wrapper) -> bool:
    return isinstance(wrapper, _Numba | _NumbaUfunc | _NumbaGufunc)


def stencil_function(value: Any) -> Any:
    return value.kernel_ir.func_id.func if type(value).__name__ == "StencilFunc" else None


def recognise(value: Any) -> Wrapper | None:
    kind = type(value)
    if kind is FunctionType:
        compiled = value.__globals__.get("__name__") == "torch._dynamo.eval_frame"
        return _TorchCompile(value) if compiled and hasattr(value, _TorchCompile._inner) else None
    view = _KINDS.get((str(kind.__module__).partition(".")[0], kind.__name__))
    return view(value) if view else None


#: By the name of the type, the attributes for the functions that are attached to it one by one.
_PARTS = {
    "custom_vjp": ("fun", "fwd", "bwd", "nondiff_argnums"),
    "custom_jvp": ("fun", "jvp", "nondiff_argnums"),
    "CustomOpDef": ("_init_fn", "_backward_fn", "_setup_context_fn", "_abstract_fn", "_schema"),
}


def parts_of(value: Any) -> dict[str, Any]:
    kind = type(value)
    theirs = str(kind.__module__).startswith(("jax.", "torch."))
    return {name: vars(value).get(name) for name in _PARTS.get(kind.__name__, ()) if theirs}


def attaching_calls(parts: dict[str, Any]) -> list[tuple[str, tuple[Any, ...], dict[str, Any]]]:
    """The methods that attach those parts, each with its arguments."""
    calls: list[Any] = [
        ("defvjp", (parts.get("fwd"), parts.get("bwd")), {}),
        ("defjvp", (parts.get("jvp"),), {}),
        ("register_fake", (parts.get("_abstract_fn"),), {}),
        (
            "register_autograd",
            (parts.get("_backward_fn"),),
            {"setup_context": parts.get("_setup_context_fn")},
        ),
    ]
    return [call for call in calls if call[1][0]]


def with_parts(value: Any, parts: dict[str, Any]) -> Any:
    """Another like it. A custom op's name may stand for a newer one, so that is not used."""
    if "_init_fn" in parts:
        return load_custom_op(parts["_init_fn"], parts["_backward_fn"], parts["_setup_context_fn"])
    new = object.__new__(type(value))
    vars(new).update(vars(value), **parts)
    return new


def load_custom_op(function: Any, backward: Any, setup: Any) -> Any:
    """A plain function that does what the custom op did. Stored pickles name this."""
    import torch

    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        bound = inspect.signature(function).bind(*args, **kwargs)
        bound.apply_defaults()
        extra = {"keyword_only_inputs": bound.kwargs} if bound.kwargs else {}

        def forward(ctx: Any, *inputs: Any) -> Any:
            output = function(*inputs, **bound.kwargs)
            if setup:
                setup(ctx=ctx, inputs=inputs, output=output, **extra)
            return output

        if backward is None:
            with torch.no_grad():
                return function(*args, **kwargs)
        methods = {"forward": staticmethod(forward), "backward": staticmethod(backward)}
        return type("CustomOp", (torch.autograd.Function,), methods).apply(*bound.args)  # type: ignore[attr-defined]

    return call


def fake_function(custom_op: Any) -> Any:
    """Return what was given to a custom op's `register_fake`, or None."""
    return custom_op._abstract_fn


def function_of_node(node: Any) -> Any:
    """Return the `autograd.Function` that made a node of autograd's graph, or None."""
    return getattr(node, "_forward_cls", None)


def jax_has_started() -> bool:
    """True if JAX has made its threads. Every public way to ask would make them."""
    bridge = sys.modules.get("jax._src.xla_bridge")
    return bool(bridge and bridge.backends_are_initialized())
