"""Scoring regions that overlap from one read, as disjoint groups whose statistics then merge."""

import math
from collections.abc import Hashable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import xarray as xr

from .._backends import Backend
from .._engines.portable.states import merge
from .._formula.reduction import Reduction
from .._plan.plan import plan_for
from .._plan.request import Metrics, read_request
from .._plan.scoring import Scorer
from .._typing import Array, Arrays
from .dimensions import Grid
from .regions import inside

_FEW = 2**12  # So many statistics cost nothing to merge.
_LEAST_GAIN = 32  # Elements of the data for each statistic, or each run of points, that is handled.


class Partition(NamedTuple):
    """The pieces into which some regions cut a grid. Each lies wholly in or out of every region."""

    ids: Any  # A DataArray with the piece of each point.
    members: Array  # (regions, pieces): whether a region holds a piece.

    def within(self, groups: Any, y_pred: Any) -> Any:
        """The ids of each piece within each of `groups`, which are negative where those are."""
        if groups is None:
            return self.ids
        # The two together may be as large as the data, so they are as lazy.
        first, second = (
            x.chunk({dim: y_pred.chunksizes.get(dim, -1) for dim in x.dims}) if y_pred.chunks else x
            for x in (groups.astype(np.int32), self.ids)
        )
        return first * self.members.shape[1] + second


def partition(dim: Hashable, masks: Any, grid: Grid, slices: int) -> Partition | None:
    """That of `masks` along `dim`. None if it would cost more than reading the data for each.

    Each piece has statistics for so many `slices`.
    """
    dims = grid.named("regions", [x for x in masks.dims if x != dim])
    most = max(_FEW, math.prod(grid.sizes.values()) // _LEAST_GAIN)
    if not isinstance(masks.data, np.ndarray) or not masks.size or masks.sizes[dim] < 2:
        return None
    masks = inside(masks.variable.transpose(dim, *dims)).data
    flat = masks.reshape(len(masks), -1)
    # Neighbours are mostly in the same regions, so only the first point of each run is sorted.
    is_start = np.arange(flat.shape[1]) == 0
    for mask in flat:
        is_start[1:] |= mask[1:] != mask[:-1]
    if len(starts := np.flatnonzero(is_start)) > most:
        return None
    bits = np.ascontiguousarray(np.packbits(flat[:, starts], axis=0).T)
    keys = bits.view(f"V{bits.shape[1]}")[:, 0]
    _, firsts, pieces = np.unique(keys, return_index=True, return_inverse=True)
    members = flat[:, starts[firsts]]
    if max(len(firsts), members.sum()) * slices > most:
        return None
    ids = np.repeat(pieces.astype(np.int32), np.diff(starts, append=flat.shape[1]))
    return Partition(xr.DataArray(ids.reshape(masks.shape[1:]), dims=dims), members)


def evaluate_unions(
    members: Array, y_true: Array, y_pred: Array, metrics: Metrics, **options: Any
) -> Arrays:
    """`evaluate`, with each run of groups, one for each piece, merged into those of `members`."""
    request, arrays = read_request(metrics, options)
    plan = plan_for(request)
    backend, arrays = plan.read({"y_true": y_true, "y_pred": y_pred, **arrays})
    if backend.is_chunked:
        from .._plan import dask

        count = options["num_groups"] // members.shape[1] * len(members)
        return plan.labelled(dask.score(plan, backend, arrays, (partial(_united, members), count)))
    dtype = plan.result_dtype(backend, arrays)
    found = [backend.call(partial(_scores, members, each), arrays) for each in plan.passes]
    return plan.labelled([backend.cast(x, dtype) for scores in found for x in scores])


def _scores(members: Array, each: Any, backend: Backend, arrays: Arrays) -> list[Array]:
    """Those of one pass over arrays in memory."""
    scorer: Scorer = each.scorer
    state = scorer.reduce(each.prepared(each.arranged(backend, arrays, True)))[0]
    return scorer.finalized(backend, _united(members, backend, scorer.reduction, state))


def _united(members: Array, backend: Backend, reduction: Reduction, state: Array) -> Array:
    """The state of each region from those of the pieces, merged in pairs until one is left."""
    xp, slices = backend.xp, state.shape[3:]
    state = xp.reshape(state, (*state.shape[:2], -1, members.shape[1], math.prod(slices)))
    runs = [np.flatnonzero(row) for row in members]
    while True:
        nothing = state.shape[3]  # The place of an empty state, which pairs with any odd one.
        runs = [np.append(run, [nothing] * (len(run) % 2 if len(run) else 2)) for run in runs]
        places = backend.from_numpy(np.concat(runs).astype(np.int32))
        state = xp.take(
            xp.concat([state, xp.zeros_like(state[..., :1, :])], axis=3), places, axis=3
        )
        state = merge(backend, reduction, state[..., ::2, :], state[..., 1::2, :])
        if state.shape[3] == len(members):
            return xp.reshape(state, (*state.shape[:2], -1, *slices))
        ends = np.cumsum([len(run) // 2 for run in runs])
        runs = np.split(np.arange(ends[-1]), ends[:-1])
