"""Making the copy of a model that ONNX Runtime is given, in which our nodes only name sites."""

import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np
import onnx
from onnx import helper

from workbench import _native
from workbench.errors import LoadError
from workbench.exports.onnx import dtypes, records
from workbench.exports.onnx.flattening import flattened, subgraphs
from workbench.exports.onnx.nodes import Node, Shared
from workbench.schema.spec import Spec

_numbers = itertools.count()


def rewritten(model: Any, shared: Shared, offered: list[int]) -> bytes:
    """It changes `model`, and adds the number of each site to `offered`, to be withdrawn later."""
    model = flattened(model)
    versions = {opset.domain: opset.version for opset in model.opset_import}
    if versions.get(records.DOMAIN, 0) > records.VERSION:
        raise LoadError(
            f"The model is in version {versions[records.DOMAIN]} of the domain {records.DOMAIN!r}, "
            f"and this release reads up to {records.VERSION}. Upgrade op-workbench."
        )
    if records.DOMAIN not in versions:
        model.opset_import.append(helper.make_opsetid(records.DOMAIN, records.VERSION))
    opset = versions.get("", versions.get("ai.onnx", 1))
    _Rewriter(shared, model, opset, offered).visit(model.graph, {}, set())
    return bytes(model.SerializeToString())


class _Rewriter:
    def __init__(self, shared: Shared, model: Any, opset: int, offered: list[int]) -> None:
        self._shared, self._model, self._opset = shared, model, opset
        self.offered = offered
        #: By holder, an output of the last node that called it.
        self._last: dict[object, str] = {}
        #: For the output of an operator that ONNX does not know, the type of its first input.
        self._likely: dict[str, Any] = {}

    def visit(self, graph: Any, outer: dict[str, Any], edited: set[str]) -> None:
        """ONNX Runtime has to be told the dtype of each output of ours, so types are followed.

        `edited` has the values that depend on an op, and gains this graph's.
        """
        types = dict(outer)
        types |= {
            t.name: helper.make_tensor_type_proto(t.data_type, t.dims) for t in graph.initializer
        }
        for info in (*graph.input, *graph.value_info, *graph.output):
            if info.type.tensor_type.elem_type:
                types[info.name] = onnx.TypeProto.FromString(info.type.SerializeToString())
        for node in graph.node:
            before = len(edited)
            for inner in subgraphs(node):
                counters = 2 * (node.op_type == "Loop")
                if edited:  # What a loop carries may come to depend on any of them.
                    edited.update(info.name for info in inner.input[counters:])
                    edited.update(info.name for info in inner.output[counters // 2 :])
                    edited.update(node.output)
                self.visit(inner, types, edited)
            if node.domain == records.DOMAIN:
                self._replace(graph, node, types)
                edited.update(node.output)
            elif not types.keys() >= {*node.output}:
                types = self._standard_types(node, types) | types
                first = next(iter(node.input), "")
                self._likely |= dict.fromkeys(
                    node.output, types.get(first, self._likely.get(first))
                )
            if len(edited) > before or not edited.isdisjoint(node.input):
                edited.update(node.output)
        # An edit may change these shapes, which ONNX Runtime would fold into the graph.
        for info in (*graph.input, *graph.value_info, *graph.output):
            if info.name in edited and info.type.HasField("tensor_type"):
                info.type.tensor_type.ClearField("shape")

    def _standard_types(self, node: Any, types: dict[str, Any]) -> dict[str, Any]:
        try:
            schema = onnx.defs.get_schema(node.op_type, self._opset, node.domain)
            has_graph = any(attribute.HasField("g") for attribute in node.attribute)
            known = types if has_graph else {name: types[name] for name in node.input if name}
            infer = onnx.shape_inference.infer_node_outputs
            return dict(infer(schema, node, known, opset_imports=list(self._model.opset_import)))
        except Exception:  # Most often it is an operator of another domain.
            return {}

    def _replace(self, graph: Any, proto: Any, types: dict[str, Any]) -> None:
        node, name = Node(proto, self._shared), proto.op_type
        node.bind()  # What does not fit is an error now.
        inputs = [each for each in proto.input if each]
        for each in inputs:
            if each in types and types[each].tensor_type.elem_type:
                dtypes.dtype_of(name, types[each].tensor_type.elem_type)
        number = next(_numbers)
        proto.output[:] = [
            each or f"workbench_unused_{number}_{i}" for i, each in enumerate(proto.output)
        ]
        if not types.keys() >= {*proto.output}:
            described = {info.name: info for info in (*graph.value_info, *graph.output)}
            guessed = _guess(node, [types.get(each, self._likely.get(each)) for each in inputs])
            for output, dtype in zip(proto.output, guessed, strict=False):
                if output not in types:
                    element = dtypes.number_of(name, dtype)
                    types[output] = helper.make_tensor_type_proto(element, None)
                    info = described.get(output) or graph.value_info.add(name=output)
                    info.type.CopyFrom(types[output])
        expected = [
            dtypes.dtype_of(name, types[each].tensor_type.elem_type) for each in proto.output
        ]
        _native.offer_site(number, node, expected)
        self.offered.append(number)
        # Only data orders nodes, so one gets a spare input from the last that had its holder.
        inputs += [self._last[node.key]] if node.key in self._last else []
        self._last[node.key] = proto.output[0]
        proto.name = proto.name or f"{name}_site_{number}"
        proto.op_type, proto.input[:] = "Call", inputs
        del proto.attribute[:]
        proto.attribute.append(helper.make_attribute("site", number))


def _guess(node: Node, types: list[Any]) -> Iterator[np.dtype[Any]]:
    """The outputs' dtypes: by the infer rule, or else the first input's. Each run checks them."""
    known = [each.tensor_type if each and each.tensor_type.elem_type else None for each in types]
    given = [
        dtypes.dtype_of(node.op.name, t.elem_type) if t else np.dtype(np.float32) for t in known
    ]
    for rank, size in itertools.product((2, 1, 4, 3), (48, 1)):
        shapes = [
            [d.dim_value or size for d in t.shape.dim]
            if t and t.HasField("shape")
            else [size] * rank
            for t in known
        ]
        try:
            outputs = node.infer(list(map(Spec, shapes, given)))
        except Exception:
            continue
        yield from (spec.dtype for spec in outputs)
        break
    yield from itertools.repeat(given[0] if given else np.dtype(np.float32))
