"""Registering prototypes and implementations, and listing them."""

from collections.abc import Callable
from typing import Any, TypeVar

from workbench import errors
from workbench.dialects.ge.custom_op import impl
from workbench.dialects.ge.custom_op.impl import IMPLEMENTATION, OpImplDescriptor
from workbench.dialects.ge.custom_op.proto import (
    PROTOTYPE,
    get_registered_op_proto_by_op_type,
    read_prototype,
)
from workbench.dialects.ge.translation import assemble
from workbench.live.workbench import current
from workbench.runtime.cells import notebook

T = TypeVar("T")


def _check_op_type(op_type: object) -> None:
    if not isinstance(op_type, str) or not op_type:
        raise errors.DefinitionError(f"op_type is {op_type!r}. Give a string that is not empty.")


def register_op(
    *, op_type: str, mutates_args: Any = (), output_names: Any = None
) -> Callable[[T], T]:
    """Decorate a function as the op's prototype: its schema, and its rule for shapes and types."""
    _check_op_type(op_type)

    def register(function: T) -> T:
        prototype = read_prototype(op_type, function, mutates_args, output_names)
        current()._catalog.define(assemble(op_type, {PROTOTYPE: prototype}))
        return function

    return register


def register_op_impl(*, op_type: str) -> Callable[[T], T]:
    """Decorate a class as the op's implementation."""
    _check_op_type(op_type)

    def register(decorated: T) -> T:
        cls: Any = decorated
        impl.check_class(op_type, cls)
        catalog, cell = current()._catalog, notebook.current_cell()
        prototype = get_registered_op_proto_by_op_type(op_type)
        # A load checks the two when it has both, and so does a cell that may still define one.
        may_change = catalog.load() or (
            cell and cell.text.rfind("register_op(") > cell.text.find("register_op_impl(")
        )
        if prototype and not may_change:
            impl.check_fit(prototype, cls)
        if impl.is_earlier_form(cls):
            errors.warn(
                f"[{op_type}] is written in an earlier form, which current Graph Engine does not "
                "accept. Drop its base class, and write execute(self, x, *, attr) -> None."
            )
        catalog.define(assemble(op_type, {IMPLEMENTATION: cls}))
        return decorated

    return register


def get_registered_op_impls() -> list[OpImplDescriptor]:
    catalog = current()._catalog
    definitions = filter(None, map(catalog.newest, list(catalog.lineages.values())))
    return [
        impl.describe(d.name, d.parts[IMPLEMENTATION])
        for d in definitions
        if IMPLEMENTATION in d.parts
    ]


def get_registered_op_impl_dicts() -> list[dict[str, Any]]:
    return [
        {k: v for k, v in vars(each).items() if k != "cls"} for each in get_registered_op_impls()
    ]


def get_registered_op_impl_by_descriptor_key(descriptor_key: str) -> OpImplDescriptor:
    for each in get_registered_op_impls():
        if each.descriptor_key == descriptor_key:
            return each
    raise errors.NotFoundError(f"No implementation has the descriptor key {descriptor_key!r}.")


def clear_registered_op_impls() -> None:
    """Remove every implementation. The prototypes stay."""
    catalog = current()._catalog
    for each in get_registered_op_impls():
        catalog.withdraw(catalog.lineage(each.op_type), IMPLEMENTATION)
