"""Reducing elements by group with a sort and gathers, which every array library has.

A scatter would add each group's elements one after another, which drifts, and on a GPU in no fixed
order. Here each group's elements are laid in short rows, the rows are reduced, and so on with
their results: a tree, whose rounding is small and the same on every run.
"""

from collections.abc import Callable

from .._backends import Backend
from .._typing import Array

_NARROWEST_ROW = 8


class Segments:
    """Reduces the last axis of arrays to `count` groups. Ids from `count` up are in none."""

    def __init__(self, backend: Backend, ids: Array, count: int) -> None:
        self.backend, xp, size = backend, backend.xp, ids.shape[0]
        order = backend.argsort(ids)
        bounds = backend.search(xp.take(ids, order), backend.arange(count + 1))
        starts, lengths = bounds[:-1], bounds[1:] - bounds[:-1]

        self._places: Array = None
        if count > size:  # Most groups are empty, so leave them out until the end.
            ranks = backend.running_sum(xp.astype(lengths > 0, lengths.dtype))
            self._places = xp.where(lengths > 0, ranks[:-1], backend.index(size))
            present = backend.search(ranks[1:], backend.arange(size) + 1)
            starts, count = xp.take(bounds, present), size
            lengths = xp.take(self._padded(lengths, 0), present)

        # Each level gathers rows from the one before. The index past its end gives padding.
        self._levels: list[Array] = []
        longest = size
        while longest > 1 or not self._levels:
            width = min(max(size // (4 * count), _NARROWEST_ROW), longest)
            longest = -(-longest // width)
            rows = xp.maximum((lengths + (width - 1)) // width, backend.index(1))
            firsts = backend.running_sum(rows)
            row = backend.arange(count if longest == 1 else size // width + count)
            group = backend.search(firsts[1:-1], row + 1)
            start = xp.take(starts, group)
            positions = (start + (row - xp.take(firsts, group)) * width)[:, None]
            positions = positions + backend.arange(width)
            is_held = positions < (start + xp.take(lengths, group))[:, None]
            level = xp.where(is_held, positions, backend.index(size))
            self._levels.append(level if self._levels else self._take(order, level, size))
            starts, lengths, size = firsts[:-1], rows, row.shape[0]

    def reduce(self, array: Array, combine: Callable[[Array, int], Array], neutral: float) -> Array:
        """`combine` is the backend's `sum` or `max`. An empty group gives `neutral`."""
        for level in self._levels:
            array = combine(self._take(array, level, neutral), 1)
        return array if self._places is None else self._take(array, self._places, neutral)

    def _take(self, array: Array, positions: Array, padding: float) -> Array:
        return self.backend.take(self._padded(array, padding), positions)

    def _padded(self, array: Array, padding: float) -> Array:
        xp = self.backend.xp
        return xp.concat([array, xp.full_like(array[..., :1], padding)], axis=-1)
