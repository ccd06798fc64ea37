"""Order statistics by sorting, on any array library and with no shape that depends on a value."""

import math
from collections.abc import Sequence
from functools import reduce
from typing import NamedTuple

from .._backends import Backend
from .._formula import pairs
from .._formula.pairs import Pair
from .._typing import Array

# A cumulative weight this close, relatively, to the wanted share of the total is a tie. That
# forgives the rounding of 0.1 or 0.3 in float64; in float32 both sides are held as pairs.
_TIE = {"float64": 2.0**-48, "float32": 2.0**-42}


class Elements(NamedTuple):
    """Arrays with a row per slice. Parts that a batch has no need of are None."""

    backend: Backend
    values: Array  # Infinite where masked.
    rest: Array | None = None  # What `values` lost in rounding a wide integer.
    kept: Array | None = None
    weights: Array | None = None  # Finite, and zero where masked.
    slots: Array | None = None  # The group, or `num_groups` where masked.
    num_groups: int = 1


class Sorted:
    """Each row in order. Group `g` of row `r` lies from `starts[r, g]` to before `ends[r, g]`."""

    def __init__(self, elements: Elements, with_order: bool = False) -> None:
        """`with_order` is needed for `ranks`."""
        self.backend = backend = elements.backend
        self.xp = xp = backend.xp
        self.rows, self.length = elements.values.shape
        self._order: Array = None
        _, values, rest, kept, weights, slots, num_groups = elements
        if with_order or any(part is not None for part in (rest, weights, slots)):
            keys = [backend.detach(key) for key in (rest, values, slots) if key is not None]
            self._order = backend.argsort(keys[0], stable=False)
            for key in keys[1:]:
                self._order = self.at(self._order, backend.argsort(self.at(key, self._order)))
            values, rest, weights, slots = (
                part if part is None else self.at(part, self._order)
                for part in (values, rest, weights, slots)
            )
        else:
            values = xp.sort(values, axis=-1, stable=False)
        self.values, self.rest, self.slots = values, rest, slots

        self._is_whole = kept is None
        if slots is None:
            self.starts = xp.zeros((self.rows, 1), dtype=backend.index_dtype, device=backend.device)
            # Masked elements mix with infinite ones. With weights they are told apart by those.
            counted = kept is not None and weights is None
            self.ends = self.starts + (self._count(kept) if counted else self.length)
            last = values[:, -1:]
        else:
            bounds = self._search(slots, backend.arange(num_groups + 1)[None, :], num_groups + 1)
            self.starts, self.ends = bounds[:, :-1], bounds[:, 1:]
            last = self.at(values, self._within_row(self.ends - 1))
        self._last = self.ends - 1
        if slots is None and weights is not None:
            self._last = self._count(kept) - 1
        self._unusable = xp.isnan(last) | (self._last < self.starts)  # NaN sorts last.
        self._running = None if weights is None else self._running_sum(backend.detach(weights))

    def at(self, array: Array, positions: Array) -> Array:
        return self.backend.take_along_rows(array, positions)

    def quantile(self, fraction: float) -> Array:
        """Per row and group: the value at which `fraction` of the weight is reached, or the middle
        of the gap in which it is."""
        lower, upper = (self._usable(self.values, place) for place in self._places(fraction))
        return self.xp.where(lower == upper, lower, lower / 2 + upper / 2)

    def lower_quantile(self, fraction: float) -> Pair:
        """The start of that gap, which is one of the values and so needs no rounding."""
        place, _ = self._places(fraction)
        value = self._usable(self.values, place)
        return Pair(value, None if self.rest is None else self._usable(self.rest, place))

    def ranks(self) -> Array:
        """In the elements' own order: the weight below each, and half that of its equals."""
        backend, xp = self.backend, self.xp
        keys = [key for key in (self.values, self.rest, self.slots) if key is not None]
        changes = reduce(xp.logical_or, [key[:, 1:] != key[:, :-1] for key in keys])
        runs = backend.running_sum(xp.astype(changes, backend.index_dtype))
        first, after = (self._search(runs, runs + step, self.length + 1) for step in (0, 1))
        if self.slots is None:
            start, after = self.starts, xp.minimum(after, self.ends)
        else:
            start = self.at(self.starts, self.slots % self.starts.shape[1])
        ranks = (self._weight(start, first).value + self._weight(start, after).value) / 2
        return backend.unsort(backend.where(xp.isnan(self.values), math.nan, ranks), self._order)

    def _usable(self, array: Array, positions: Array) -> Array:
        found = self.at(array, self._within_row(positions))
        return self.backend.where(self._unusable, math.nan, found)

    def _places(self, fraction: float) -> Sequence[Array]:
        """The first element whose cumulative weight reaches the share, and the first to pass it."""
        last = self._last
        if fraction in (0, 1):
            return [last if fraction else self.starts] * 2
        xp = self.xp
        if self._is_whole:  # Known here, and XLA would regroup sums of constants such as below.
            shares = (fraction * self.length * (1 + side * _TIE["float64"]) for side in (-1, 1))
            return [xp.minimum(self.starts + int(share), last) for share in shares]
        wanted = self._share(self._weight(self.starts, self.ends), fraction)
        slack = wanted.high * _TIE[self.backend.work_name]
        marks = [Pair(wanted.high, wanted.low + nudge) for nudge in (-slack, slack)]
        return [xp.minimum(self._first_past(mark), last) for mark in marks]

    def _first_past(self, mark: Pair) -> Array:
        """The first element with which a group's weight is above `mark`."""
        xp = self.xp
        if not self._running:
            whole = xp.floor(mark.high)
            parts = (whole, xp.floor((mark.high - whole) + mark.low))
            return sum((xp.astype(part, self.backend.index_dtype) for part in parts), self.starts)
        place = self.starts
        for bit in reversed(range(int(self.length).bit_length())):
            ahead = xp.minimum(place + 2**bit, self.ends)
            is_past = pairs.difference(self._weight(self.starts, ahead), mark) > 0
            place = xp.where(is_past, place, ahead)
        return place

    def _weight(self, start: Array, end: Array) -> Pair:
        """The weight of the elements from `start` to before `end`."""
        if not self._running:
            parts = (self.backend.read(part, end - start) for part in ("coarse", "fine"))
            return pairs.exact_sum(*parts)
        high, low = self._running
        gap = pairs.exact_sum(self.at(high, end), -self.at(high, start))
        return pairs.exact_sum(gap.high, gap.low + (self.at(low, end) - self.at(low, start)))

    def _running_sum(self, weights: Array) -> Pair:
        """However the library rounds a running sum, what each step lost can be summed in turn."""
        rough = self.backend.running_sum(weights)
        step = pairs.exact_sum(rough[:, 1:], -rough[:, :-1])
        return Pair(rough, self.backend.running_sum((weights - step.high) - step.low))

    def _share(self, total: Pair, fraction: float) -> Pair:
        if self.backend.work_name == "float64":
            return Pair(total.high * fraction, total.low * fraction)
        # Products of 12-bit halves are exact in float32.
        high = total.high
        lifted = high * 4096 + high
        head = lifted - (lifted - high)
        coarse = _leading_bits(fraction)
        fine = _leading_bits(fraction - coarse)
        share = Pair(head * coarse, high * (fraction - coarse - fine) + total.low * fraction)
        for product in (head * fine, (high - head) * coarse, (high - head) * fine):
            added = pairs.exact_sum(share.high, product)
            share = Pair(added.high, share.low + added.low)
        return share

    def _count(self, flags: Array) -> Array:
        dtype = self.backend.index_dtype
        return self.xp.sum(self.xp.astype(flags, dtype), axis=-1, keepdims=True, dtype=dtype)

    def _search(self, ordered: Array, wanted: Array, span: int) -> Array:
        """Per row, how many of `ordered` are below each of `wanted`. All are below `span`."""
        xp, row = self.xp, self.backend.arange(self.rows)[:, None]
        haystack, needles = (xp.reshape(x + row * span, (-1,)) for x in (ordered, wanted))
        found = xp.astype(xp.searchsorted(haystack, needles), row.dtype, copy=False)
        return xp.reshape(found, (self.rows, wanted.shape[1])) - row * self.length

    def _within_row(self, positions: Array) -> Array:
        return positions % self.length  # An empty group may point just outside.


def _leading_bits(number: float) -> float:
    mantissa, exponent = math.frexp(number)
    return math.ldexp(round(mantissa * 4096), exponent - 12)
