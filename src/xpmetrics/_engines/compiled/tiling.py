"""Cutting a batch into tiles for the kernel, and the tiles into units of work for threads.

The vector's lanes lie along one axis. If that axis is reduced, a tile is a stretch of it and gives
one slice's summary. If not, a tile steps along a reduced axis and gives a summary per lane.
Nothing here depends on the number of threads, so neither does any result.
"""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

from ..._typing import Axes, Shape
from ..geometry import Walk

LANES = 8
# Additions per lane before a tile's sums are merged in two parts, which bounds their rounding.
_STEPS = 512
# Where steps are this many bytes apart, a long tile would push its own lines out of the cache.
_WIDE, _WIDE_STEPS = 512, 128
# Reduced axes shorter than this spend more on merging than on elements.
_LEAST_RUN = 64
_UNIT_ELEMENTS, _MOST_UNITS, _MOST_PARTIAL_NUMBERS = 2**16, 128, 2**19
# Bytes to prefetch ahead: along one stream, and along each of a wide tile's many.
_FAR_AHEAD, _JUST_AHEAD = 4096, 128


class Tiling(NamedTuple):
    """`table` holds the `HEADER`; each operand's lane, step and prefetch strides; then the grid.

    The grid has a record per dimension, innermost first: how many tiles lie along it, and how far
    each one moves the lane index, the step index, the slice index and every operand.
    """

    table: list[int]
    lanes_are_reduced: bool
    lane_strides: tuple[int, ...]
    summary_order: Axes  # The sliced axes longer than 1, as the kernel lays them out.
    units: int
    partials: int  # Units that share slices each fill a summary of their own.


HEADER = (
    *("dimensions", "tiles", "tiles_per_unit", "partial_bytes", "slices"),
    *("lane_length", "step_length", "tile_length"),
)


class _Dimension(NamedTuple):
    tiles: int
    moves: tuple[int, ...]
    spacing: int
    is_reduced: bool


def tile(
    walks: Sequence[Walk],
    operands: int,
    rows: int,
    shape: Shape,
    run: int | None,
    most_units: int = _MOST_UNITS,
) -> Tiling:
    """`run` is the length of a tile along reduced lanes, where rounding does not limit it."""
    nowhere = Walk(1, (0,) * operands, True, (), 0)
    lane = _innermost(walks, nowhere, lambda walk: _LEAST_RUN if walk.is_reduced else LANES)
    if not lane.is_reduced and lane.length < LANES:
        lane = _innermost([walk for walk in walks if walk.is_reduced], nowhere, lambda _: LANES)
    step, tile_length, ahead = nowhere, run or LANES * _STEPS, lane
    if not lane.is_reduced:
        step = _innermost([walk for walk in walks if walk.is_reduced], nowhere, lambda _: LANES)
        tile_length, ahead = (_WIDE_STEPS, lane) if step.spacing > _WIDE else (_STEPS, step)

    sliced = sorted((walk for walk in walks if not walk.is_reduced), key=lambda walk: walk is lane)
    slices = math.prod(walk.length for walk in sliced)
    grid = []
    for walk in walks:
        span = tile_length if walk is step or (walk is lane and lane.is_reduced) else 1
        span = LANES if walk is lane and not lane.is_reduced else span
        later = sliced[sliced.index(walk) + 1 :] if walk in sliced else None
        per_slice = 0 if later is None else math.prod(each.length for each in later)
        moves = tuple(
            span * move for move in (walk is lane, walk is step, per_slice, *walk.strides)
        )
        grid.append(
            _Dimension(-(-walk.length // span), moves, span * walk.spacing, walk.is_reduced)
        )
    grid.sort(key=lambda dimension: dimension.spacing)

    tiles, numbers = math.prod(dimension.tiles for dimension in grid), 2 * rows * slices
    units = max(1, min(math.prod(shape) // _UNIT_ELEMENTS, most_units, tiles))
    separate = units * numbers <= _MOST_PARTIAL_NUMBERS or not sliced
    granule = 1
    if not separate:  # Too many slices to copy for each unit, so each takes whole slices.
        outermost = max(
            (d for d in reversed(grid) if not d.is_reduced), key=lambda d: min(d.tiles, units)
        )
        grid.append(grid.pop(grid.index(outermost)))
        granule = tiles // outermost.tiles
    per_unit = granule * -(-tiles // (granule * units))
    units = -(-tiles // per_unit)

    header = (len(grid), tiles, per_unit, 8 * numbers * separate, slices)
    distance = (_FAR_AHEAD if ahead.is_reduced else _JUST_AHEAD) // max(ahead.spacing, 1)
    table = [
        *(*header, lane.length, step.length, tile_length),
        *(*lane.strides, *step.strides, *(max(distance, 8) * stride for stride in ahead.strides)),
        *(number for dimension in grid for number in (dimension.tiles, *dimension.moves)),
    ]
    order = tuple(axis for walk in sliced for axis in walk.axes)
    return Tiling(table, lane.is_reduced, lane.strides, order, units, units if separate else 1)


def _innermost(walks: Sequence[Walk], default: Walk, enough: Callable[[Walk], int]) -> Walk:
    """The innermost walk that is long `enough`, or else the longest."""
    longest = max(walks, key=lambda walk: walk.length, default=default)
    return next((walk for walk in reversed(walks) if walk.length >= enough(walk)), longest)
