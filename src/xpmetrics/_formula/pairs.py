"""Numbers held as a float plus its rounding error, so that long sums do not drift."""

from typing import NamedTuple

from . import symbolic as xp
from .symbolic import Symbol, Value


class Pair(NamedTuple):
    high: Symbol
    low: Symbol

    @property
    def value(self) -> Symbol:
        return self.high + self.low


def single(value: Value) -> Pair:
    return Pair(xp.asarray(value), xp.asarray(0))


def variable(*name: object) -> Pair:
    """A pair that an engine binds; its parts are the variables `(*name, 0)` and `(*name, 1)`."""
    return Pair(xp.leaf("variable", (*name, 0)), xp.leaf("variable", (*name, 1)))


def exact_sum(first: Symbol, second: Symbol) -> Pair:
    """Knuth's two-sum."""
    high = first + second
    second_share = high - first
    return Pair(high, (first - (high - second_share)) + (second - second_share))


def add(first: Pair, second: Pair) -> Pair:
    rough, error = exact_sum(first.high, second.high)
    # Beside an infinity the error is NaN, which would turn the infinity into NaN too.
    finite = xp.isfinite(rough)
    error = xp.where(finite, error + (first.low + second.low), 0)
    high = rough + error
    return Pair(high, xp.where(finite, error - (high - rough), 0))


def difference(first: Pair, second: Pair) -> Symbol:
    return (first.high - second.high) + (first.low - second.low)


def signed(pair: Pair, sign: int) -> Pair:
    return pair if sign > 0 else Pair(-pair.high, -pair.low)


def choose(condition: Symbol, chosen: Pair, other: Pair) -> Pair:
    return Pair(*(xp.where(condition, a, b) for a, b in zip(chosen, other, strict=True)))
