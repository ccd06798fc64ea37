"""Exact quantiles and ranks of a term, within each slice and group of a batch.

Masks and weights count as they do in a summary. Negative weights mask here, and it is for the
`Scorer` that uses the result to judge them.
"""

import math
from collections.abc import Callable, Sequence
from functools import lru_cache

from .._backends import NUMPY
from .._formula import graph
from .._formula import symbolic as xp
from .._formula.graph import Node, Program
from .._formula.reduction import reduction_for
from .._formula.statistics import largest
from .._formula.symbolic import Symbol
from .._formula.terms import WEIGHTS, Terms
from .._inputs.batch import Batch
from .._typing import Array
from . import groups, summarise, terms_of
from .sorting import Elements, Sorted
from .threads import map_in_threads


def quantiles(
    batch: Batch, term: Symbol, fractions: Sequence[float], keep: Node = graph.TRUE
) -> list[Array]:
    """Each quantile by `averaged_inverted_cdf`, in the widest float and `batch.summary_shape`.

    It is NaN where there is nothing to score or a scored term is NaN. `groups.spread` makes an
    operand of it.
    """

    def measure(piece: Batch) -> list[Array]:
        ordered = Sorted(_elements(piece, term.node, keep))
        return [_per_cell(piece, ordered.quantile(fraction)) for fraction in fractions]

    if not batch.size:
        return [batch.backend.full(batch.summary_shape, math.nan)] * len(fractions)
    return _in_pieces(batch, measure, batch.summary_axis)


def _in_pieces(
    batch: Batch, measure: Callable[[Batch], list[Array]], place: Callable[[int], int]
) -> list[Array]:
    """`measure` of a few slices at a time, joined along the `place` of the axis that was split."""
    backend = batch.backend
    views = {name: backend.host_view(array) for name, array in batch.operands.items()}
    if backend is not NUMPY and all(view is not None for view in views.values()):
        on_host = _in_pieces(batch._replace(backend=NUMPY, operands=views), measure, place)
        return [backend.from_numpy(NUMPY.xp.asarray(array)) for array in on_host]
    block = backend.block_size([*batch.operands.values()])
    axis = next((axis for axis in batch.sliced if batch.shape[axis] > 1), None)
    if block is None or axis is None or batch.size <= block:
        return measure(batch)
    pieces = batch.split(axis, max(1, batch.shape[axis] * block // batch.size))
    run = map_in_threads if backend.runs_blocks_in_threads else map
    parts = run(lambda piece: _in_pieces(piece, measure, place), pieces)
    return [backend.xp.concat(part, axis=place(axis)) for part in zip(*parts, strict=True)]


def _per_cell(batch: Batch, array: Array) -> Array:
    """An array of rows by groups, in `batch.summary_shape`."""
    return batch.backend.xp.reshape(array.T, batch.summary_shape)


@lru_cache(maxsize=1024)
def _program(terms: Terms, term: Node) -> Program:
    value, rest = terms.exact(term)
    value = xp.where(xp.isnan(value), xp.nan, value)  # With its sign bit set it may sort first.
    return xp.program(
        xp.where(terms.keep, value, xp.inf),
        xp.where(terms.keep, rest, 0),
        terms.keep,
        xp.where(terms.weight < xp.inf, terms.weight, 0),
    )


def _elements(batch: Batch, term: Node, keep: Node) -> Elements:
    backend, library = batch.backend, batch.backend.xp
    if 0 not in batch.reduced and "sample_weight" in batch.operands:  # It only scales a slice.
        names = {"sample_weight": "sample_mask"}
        batch = batch._replace(operands={names.get(n, n): x for n, x in batch.operands.items()})
    if batch.num_groups is not None:
        batch = groups.with_group_mask(batch)
    terms = terms_of(reduction_for([], keep), batch)
    values, rest, kept, weights = _program(terms, term).run(
        backend.functions, lambda read: backend.read(read.op, batch.operands[read.value])
    )

    def rows(array: Array) -> Array:
        if isinstance(array, float | bool):
            return None
        whole = library.broadcast_to(array, batch.shape)
        length = math.prod([batch.shape[axis] for axis in batch.reduced])
        return library.reshape(
            library.permute_dims(whole, batch.sliced + batch.reduced), (-1, length)
        )

    if not any(name in batch.operands for name in WEIGHTS):
        weights = 1.0
    elements = Elements(backend, *map(rows, (values, rest, kept, weights)))
    if batch.num_groups is None:
        return elements
    slots = library.where(kept, groups.slots(batch), backend.index(batch.num_groups))
    if elements.weights is not None:
        elements = elements._replace(weights=rows(weights * _levelling(batch, weights)))
    return elements._replace(slots=rows(slots), num_groups=batch.num_groups)


_HEAVIEST = reduction_for([largest(xp.operand("weight"))])


def _levelling(batch: Batch, weights: Array) -> Array:
    """Powers of two that bring each group's weights near 1, as all share one running sum."""
    backend = batch.backend
    operands = {"weight": backend.detach(weights), "group_ids": batch.operands["group_ids"]}
    heaviest = summarise(_HEAVIEST, batch._replace(operands=operands))[-1, 0, ...]
    exponent = backend.xp.floor(backend.xp.log2(backend.where(heaviest > 0, heaviest, 1.0)))
    return groups.spread(batch, 2.0**-exponent)
