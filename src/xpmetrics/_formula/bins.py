"""A histogram of magnitudes, whose bins are so narrow that the middle of each is within 1%."""

import math

from . import symbolic as xp
from .symbolic import Symbol

SMALLEST, LARGEST = 1e-18, 1e18
_GROWTH = 1.02  # From edge to edge. The middle is 0.990% from each, which leaves room for rounding.
_WIDTH = math.log(_GROWTH)
_SPAN = math.floor(math.log(LARGEST / SMALLEST) / _WIDTH) + 2
_START = math.log(SMALLEST) - _WIDTH / 2

_ZERO, _TOO_SMALL, _FIRST = range(3)
_TOO_LARGE, _INFINITE, NOT_A_NUMBER, COUNT = range(_FIRST + _SPAN, _FIRST + _SPAN + 4)


def bin_of(size: Symbol) -> Symbol:
    """The number of the bin for a value that is not negative."""
    place = xp.floor((xp.log(size) - _START) * (1 / _WIDTH)) + _FIRST
    place = xp.where(place < _FIRST, xp.where(size == 0, _ZERO, _TOO_SMALL), place)
    beyond = xp.where(size < xp.inf, _TOO_LARGE, xp.where(size == xp.inf, _INFINITE, NOT_A_NUMBER))
    return xp.where(place < _TOO_LARGE, place, beyond)


def middle_of(place: Symbol) -> Symbol:
    """What stands for the values in a bin: NaN if they are too small or too large to be known."""
    middle = xp.exp((place - _FIRST) * _WIDTH + (_START + math.log(2 * _GROWTH / (1 + _GROWTH))))
    special = xp.where(place == _ZERO, 0, xp.where(place == _INFINITE, xp.inf, xp.nan))
    return xp.where((place >= _FIRST) & (place < _TOO_LARGE), middle, special)
