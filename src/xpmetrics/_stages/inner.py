"""Sums over an inner axis, which give an array with a value for each element."""

from dataclasses import dataclass
from functools import lru_cache

from .._engines.memory import Placeholder
from .._engines.portable import inner as portable
from .._engines.portable.reduce import terms_of
from .._engines.program import Builder
from .._engines.tasks import InnerSums
from .._formula import graph, inner
from .._formula import symbolic as sym
from .._formula.graph import Node, Program
from .._formula.inner import MEMBERS, PIVOT
from .._formula.reduction import reduction_for
from .._formula.terms import LOW, Terms
from .._inputs.batch import Batch
from .._typing import Array
from .lowering import apply
from .stage import ArrayType, Stage

_NOTHING = reduction_for([])


def summarised(formulas: tuple[Node, ...], batch: Batch) -> list[Array]:
    """Each formula of the operand `MEMBERS`, in the shape that this has without its last axis."""
    given = batch.operands
    pivots = {
        PIVOT + low: given[MEMBERS + low][..., 0] for low in ("", LOW) if MEMBERS + low in given
    }
    given, names = given | pivots, (*inner.operands_of(formulas), PIVOT)
    operands = {n + low: given[n + low] for n in names for low in ("", LOW) if n + low in given}
    elements = Batch(batch.backend, operands, tuple(given[MEMBERS].shape[:-1]), ())
    return apply(Inner(_program(formulas, elements), (False,) * len(formulas)), elements)


@lru_cache(maxsize=256)
def _exact(formulas: tuple[Node, ...], terms: Terms, size: int) -> Program:
    """The formulas for `size` members, with the differences of wide or two-part operands exact."""

    def replace(node: Node) -> Node | None:
        if node.op == "rest":
            return terms.exact(sym.operand(node.value).node).low.node
        return graph.constant(size) if node is inner.SIZE.node else None

    return Program(graph.rewrite(terms.exact(each).high.node, replace) for each in formulas)


def _program(formulas: tuple[Node, ...], batch: Batch) -> Program:
    return _exact(formulas, terms_of(_NOTHING, batch), batch.operands[MEMBERS].shape[-1])


@dataclass(frozen=True)
class Inner(Stage):
    """Formulas that hold sums over the last axis of the operand `MEMBERS`."""

    program: Program
    adds: tuple[bool, ...]  # Whether each output is added to what its result already holds.

    def interpret(self, batch: Batch) -> list[Array]:
        plain, exact = (_program((x.node,), batch) for x in (inner.MEMBER, inner.FROM_PIVOT))
        is_plain = plain.outputs[0] is inner.MEMBER.node and MEMBERS + LOW not in batch.operands
        return portable.summarised(self.program, None if is_plain else exact, batch)

    def types(self, batch: Batch) -> list[ArrayType]:
        return [ArrayType(batch.shape) for _ in self.program.outputs]

    def lower(self, builder: Builder, batch: Batch, results: list[Placeholder]) -> None:
        if MEMBERS + LOW in batch.operands:
            return builder.decline("float64 members that were split into two float32 arrays")
        template, numbers = self.program.template
        formulas, tables = inner.without_tables(template)
        operands = batch.named(inner.operands_of(self.program.outputs))
        sums = InnerSums(formulas, numbers, tables, batch.shape, operands, results, self.adds)
        builder.engine.inner_sums(builder, sums)
