"""Merging and finishing summaries with a backend's own operations."""

from functools import lru_cache

from .._backends import Backend
from .._formula import pairs
from .._formula import symbolic as xp
from .._formula.graph import Node, Program
from .._formula.reduction import Reduction
from .._typing import Array

_ADD = xp.program(*pairs.add(pairs.variable("first", 0), pairs.variable("second", 0)))


def run_on(backend: Backend, program: Program, **summaries: Array) -> list[Array]:
    """A program whose variables `(name, row, part)` are read from the summaries of those names."""

    def read(variable: Node) -> Array:
        name, row, part = variable.value
        summary = summaries[name]
        if type(row) is range:
            row = slice(row.start, row.stop)
        # With no ellipsis NumPy gives scalars, which compute faster.
        return summary[row, part] if summary.ndim == 2 else summary[row, part, ...]

    return program.run(backend.functions, read)


@lru_cache(maxsize=1024)
def _merge_of_the_rest(reduction: Reduction) -> Program:
    return Program(reduction.merge.outputs[2 * reduction.additive_rows :])


def added(backend: Backend, first: Array, second: Array) -> Array:
    """The sums of two arrays of pairs, whose parts lie along axis 1."""
    sums = {"first": first, "second": second}
    parts = _ADD.run(backend.functions, lambda v: sums[v.value[0]][:, v.value[2], ...])
    return backend.xp.stack(parts, axis=1)


def merge(backend: Backend, reduction: Reduction, first: Array, second: Array) -> Array:
    # The additive rows go through one set of operations, which saves launches on a GPU.
    rows = reduction.additive_rows
    sums = added(backend, first[:rows, ...], second[:rows, ...])
    if rows == first.shape[0]:
        return sums
    rest = run_on(backend, _merge_of_the_rest(reduction), first=first, second=second)
    return backend.xp.concat([sums, backend.pack(rest, tuple(first.shape[2:]))])


def merge_along(backend: Backend, reduction: Reduction, summaries: Array) -> Array:
    """The merge, in a fixed tree, of summaries that are stacked on a last axis."""
    while (count := summaries.shape[-1]) > 1:
        half = count // 2
        merged = merge(backend, reduction, summaries[..., :half], summaries[..., half : 2 * half])
        summaries = (
            backend.xp.concat([merged, summaries[..., -1:]], axis=-1) if count % 2 else merged
        )
    return summaries[..., 0]
