"""Which maps may be taken in float32, and when an element's own figures say that it failed.

What neighbouring elements share is taken once, in float64. The rest must have a bound
on its error, so that nothing can cancel and only the range is left to doubt.
"""

from collections.abc import Collection, Sequence
from functools import reduce
from typing import NamedTuple

from ..._formula import graph
from ..._formula import symbolic as sym
from ..._formula.graph import Node
from ..._formula.narrow import Error, error_of
from ..._formula.symbolic import Symbol
from .printing import items

_MOST_ROUNDINGS = 16  # That is 1e-6, a tenth of what a gradient may be off by.
_LEAST_NORMAL = 2.0**-126


class NarrowMap(NamedTuple):
    shared: Sequence[Symbol]
    values: Sequence[Symbol]  # From those, as the parameter "shared"; and last, any doubt.


def narrowed(formulas: Sequence[Node], uniform: Collection[str]) -> NarrowMap | None:
    """For a template, whose operands `uniform` are the same in neighbouring elements."""
    shared: dict[Node, int] = {}
    doubts: list[Symbol] = []

    def read(value: Symbol) -> Symbol:
        at = shared.setdefault(sym.asarray(value).node, len(shared))
        return items("shared", at + 1)[at]

    def is_out_of_range(value: Symbol, is_nonzero: Symbol) -> Symbol:
        return sym.isinf(value) | (is_nonzero & (sym.abs(value) < _LEAST_NORMAL))

    def hoisted(node: Node) -> Node | None:
        varies = any(name not in uniform for name in graph.Program([node]).operands)
        if varies or node.op == "constant":
            return None
        if node.is_boolean:
            return (read(Symbol(node)) > 0).node
        doubts.append(is_out_of_range(read(Symbol(node)), read(Symbol(node) != 0) > 0))
        return read(Symbol(node)).node

    values = [graph.rewrite(formula, hoisted) for formula in formulas]
    errors: dict[Node, Error] = {}
    for node in graph.walk(values):
        # Each element's own doubt covers an underflow.
        errors[node] = error_of(node, [errors[arg]._replace(may_vanish=False) for arg in node.args])
        if node.op in ("add", "subtract"):
            doubts.append(sym.isinf(Symbol(node)))
        elif node.op in ("multiply", "divide"):
            first, second = map(Symbol, node.args)
            doubts.append(is_out_of_range(Symbol(node), (first != 0) & (second != 0)))
    if max(each.roundings for each in errors.values()) > _MOST_ROUNDINGS:
        return None
    doubt = reduce(sym.logical_or, doubts, Symbol(graph.FALSE))
    return NarrowMap([*map(Symbol, shared)], [*map(Symbol, values), sym.asarray(doubt)])
