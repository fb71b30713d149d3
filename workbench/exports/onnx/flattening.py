"""Bringing a model into the form in which types can be followed: no functions, nodes in order."""

import graphlib
import heapq
from collections.abc import Iterator
from typing import Any

import onnx
import onnx.inliner

from workbench.exports.onnx import records


def flattened(model: Any) -> Any:
    """It changes `model`. One with no node of ours is left as it is."""
    bodies = [model.graph, *model.functions]
    if not any(node.domain == records.DOMAIN for body in bodies for node in _all_nodes(body)):
        return model
    if model.functions:
        _give_defaults(model)
        model = onnx.inliner.inline_local_functions(model)
    _sort(model.graph)
    return model


def subgraphs(node: Any) -> list[Any]:
    return [g for each in node.attribute for g in ([each.g] if each.HasField("g") else each.graphs)]


def _all_nodes(body: Any) -> Iterator[Any]:
    for node in body.node:
        yield node
        for inner in subgraphs(node):
            yield from _all_nodes(inner)


def _give_defaults(model: Any) -> None:
    """Write functions' default attributes into their calls, since inlining drops them."""
    functions = {(f.domain, f.name, f.overload): f for f in model.functions}
    for body in (model.graph, *model.functions):
        for node in _all_nodes(body):
            if function := functions.get((node.domain, node.op_type, node.overload)):
                given = {attribute.name for attribute in node.attribute}
                node.attribute.extend(a for a in function.attribute_proto if a.name not in given)


def _sort(graph: Any) -> None:
    """Nodes keep their order where they can. ONNX Runtime reports any cycle."""
    nodes = list(graph.node)
    makers = {name: index for index, node in enumerate(nodes) for name in node.output if name}
    sorter: graphlib.TopologicalSorter[int] = graphlib.TopologicalSorter()
    for index, node in enumerate(nodes):
        inside = [each for inner in subgraphs(node) for each in _all_nodes(inner)]
        reads = [name for each in (node, *inside) for name in each.input]
        sorter.add(index, *(makers[name] for name in reads if name in makers))
        for inner in subgraphs(node):
            _sort(inner)
    try:
        sorter.prepare()
    except graphlib.CycleError:
        return
    order, ready = [], list[int]()
    while sorter.is_active():
        for index in sorter.get_ready():
            heapq.heappush(ready, index)
        order.append(heapq.heappop(ready))
        sorter.done(order[-1])
    if order != sorted(order):
        copies = [onnx.NodeProto.FromString(nodes[index].SerializeToString()) for index in order]
        del graph.node[:]
        graph.node.extend(copies)
