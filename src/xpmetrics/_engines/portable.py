"""The engine for any array library: the terms as operations on whole arrays."""

import math
from collections.abc import Callable, Sequence
from functools import lru_cache

from .._formula import graph
from .._formula import symbolic as xp
from .._formula.pairs import Pair
from .._formula.symbolic import Symbol
from .._formula.terms import WEIGHTS, Terms
from .._inputs.batch import Batch
from .._typing import Array
from .summaries import pack

# Between elements and slices: `spread` gives each element the value of its slice.
_sum, _max, _any, _spread, _detach = map(xp.operation, ("sum", "max", "any", "spread", "detach"))


def _settled(value: Symbol, *steps: Callable[[Symbol], Symbol]) -> Symbol:
    """`value` through `steps`, unless it is the low part of a term that has none."""
    for step in () if value.node is graph.ZERO else steps:
        value = step(value)
    return value


@lru_cache(maxsize=1024)
def _program(terms: Terms, reads_twice: bool, sums_together: bool) -> graph.Program:
    """Both parts of each row; after one reading, also whether a second is needed."""

    def scored_value(term: Symbol) -> Symbol:
        if terms.keep.node is graph.TRUE:
            return _any(term)
        chosen = terms.keep
        if any(name in terms.operands for name in WEIGHTS):
            # A value of little weight may lie any number of deviations from the mean.
            chosen = terms.weight >= _spread(_max(terms.weight))
        return xp.where(_sum(terms.weight) > 0, _max(xp.where(chosen, term, -xp.inf)), 0)

    def totals(pivots: list[Pair], wanted: slice = slice(None)) -> list[Symbol]:
        spread = [Pair(*(_settled(part, _spread) for part in pivot)) for pivot in pivots]
        summands = terms.summands(spread)
        varying = [s.node for s in summands[:1] + summands[wanted] if s.node.op != "constant"]
        shared = list(dict.fromkeys(varying)) if sums_together else []
        return [
            Symbol(graph.node("item", graph.node("sums", *shared), value=shared.index(s.node)))
            if s.node in shared
            else _settled(s, _sum)
            for s in summands
        ]

    # Pivot on a scored value, then read again about the mean. No score depends on the pivots.
    pivots = [Pair(*(_settled(part, scored_value) for part in term)) for term in terms.centred]
    if reads_twice:
        deviations = slice(len(terms.sums), len(terms.sums) + len(pivots))
        means = terms.recentred(pivots, totals(pivots, deviations))
        pivots = [Pair(*(_settled(part, _detach) for part in mean)) for mean in means]
    sums = totals(pivots)
    parts = [part for row in terms.rows(pivots, sums, [*map(_max, terms.maxima)]) for part in row]
    return xp.program(*parts) if reads_twice else xp.program(*parts, terms.needs_recentring(sums))


class Slices:
    """Reduces arrays whose axes are a batch's sliced ones followed by its reduced ones."""

    def __init__(self, batch: Batch, shape: tuple[int, ...]) -> None:
        self.backend, self.shape, self.axes = batch.backend, shape, len(batch.reduced)
        self.slices = shape[: len(shape) - self.axes]
        self.length = math.prod(shape[len(self.slices) :])

    def whole(self, array: Array) -> Array:
        array = self.backend.lift(array)
        return (
            array if array.shape == self.shape else self.backend.xp.broadcast_to(array, self.shape)
        )

    def sum(self, array: Array) -> Array:
        if type(array) is float:
            return self.backend.full(self.slices, array * self.length)
        return self.backend.sum(self.whole(array), self.axes)

    def sums(self, *arrays: Array) -> Sequence[Array]:
        return self.backend.sums([*map(self.whole, arrays)], self.axes)

    def max(self, array: Array) -> Array:
        return self.backend.max(self.whole(array), self.axes) if self.length else self.sum(0.0)

    def any(self, array: Array) -> Array:
        return self.whole(array)[(..., *[0] * self.axes)] if self.length else self.sum(0.0)

    def spread(self, array: Array) -> Array:
        return array[(..., *[None] * self.axes)] if self.slices else array


def summarise(terms: Terms, batch: Batch) -> Array:
    backend, operands, shape = batch.backend, batch.operands, batch.shape
    if len(shape) > 1:
        order = batch.sliced + tuple(a for a in memory_order(batch) if a in batch.reduced)
        shape = tuple([shape[axis] for axis in order])
        operands = {name: backend.xp.permute_dims(x, order) for name, x in operands.items()}
    slices = Slices(batch, shape)
    functions = backend.functions.copy()
    functions.update(
        sum=slices.sum, sums=slices.sums, max=slices.max, any=slices.any, spread=slices.spread
    )

    def read(leaf: graph.Node) -> Array:
        return backend.read(leaf.op, operands[leaf.value])

    needs_second_reading = True
    if terms.centred and backend.branches_freely:
        *parts, drifted = _program(terms, False, False).run(functions, read)
        needs_second_reading = drifted.any()
    if needs_second_reading:
        parts = _program(terms, True, backend.sums_together).run(functions, read)
    return pack(backend, parts, batch.summary_shape)


def memory_order(batch: Batch) -> list[int]:
    """The axes from outermost to innermost, as the largest operand lies in memory."""
    if not batch.operands or batch.backend.block_size([*batch.operands.values()]) is None:
        return list(range(len(batch.shape)))
    strides = batch.backend.strides(max(batch.operands.values(), key=lambda x: math.prod(x.shape)))
    return sorted(range(len(batch.shape)), key=lambda axis: -strides[axis])
