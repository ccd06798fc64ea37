"""The Frechet distance between two sets of features, from moments that merge.

A set's state is its `_COLUMNS` summary followed by the rows of its matrix of co-moments, all as
pairs: shape (4 + d, 2, *groups, d). The pass's state joins the two sets' along axis 0.
"""

import math
from typing import NamedTuple, Unpack

from ... import _engines
from ..._backends import Backend
from ..._engines.summaries import added, merge
from ..._formula import symbolic as xp
from ..._formula.graph import Node
from ..._formula.reduction import reduction_for
from ..._formula.statistics import variance
from ..._inputs.batch import Batch
from ..._inputs.features import FeatureOptions, FeatureSets
from ..._pipeline.calls import metric
from ..._pipeline.definition import recipe
from ..._pipeline.passes import Pass
from ..._typing import Array, ArrayLike, Arrays
from .pixels import SIDES, kept_values, one_group

_FEATURES = xp.operand("features")
_COLUMNS = reduction_for([variance(_FEATURES)])  # Its first row is the count, its last the mean.
_DEVIATION = (_FEATURES - xp.operand("mean")) - xp.operand("rest of mean")
# Rows per matrix product: enough to run at full speed, and few enough to keep memory flat.
_ROWS = 2048
# How many roundings of the largest eigenvalue an eigenvalue of zero may come out as.
_NOISE = 4


class _Moments(NamedTuple):
    columns: Array
    matrix: Array


def _measured(rows: Batch) -> _Moments:
    backend = rows.backend
    columns = _engines.summarise(_COLUMNS, rows)
    if rows.num_groups is None:
        return _Moments(columns, _comoments(rows, columns))
    matrices = [
        _comoments(one_group(rows, group), columns[:, :, group, :])
        for group in range(rows.num_groups)
    ]
    return _Moments(columns, backend.xp.stack(matrices, axis=2))


def _comoments(rows: Batch, columns: Array) -> Array:
    backend = rows.backend
    means = {"mean": columns[-1, :1, :], "rest of mean": columns[-1, 1:, :]}
    rows = rows._replace(operands=rows.operands | means)
    is_eager = backend.block_size([*rows.operands.values()]) is not None
    total = backend.full(rows.shape[1:] * 2, 0.0)
    for piece in rows.split(0, _ROWS) if is_eager else [rows]:
        deviations, _ = kept_values(piece, _DEVIATION)
        total = total + backend.matmul(deviations.T, deviations)
    return backend.xp.stack([total, backend.xp.zeros_like(total)], axis=1)


def _mean_gap(first: _Moments, second: _Moments) -> Array:
    parts = second.columns[-1, ...] - first.columns[-1, ...]
    return parts[0, ...] + parts[1, ...]


def _merged(backend: Backend, first: _Moments, second: _Moments) -> _Moments:
    ours, theirs = first.columns[0, 0, ...], second.columns[0, 0, ...]
    both = ours + theirs
    gap = _mean_gap(first, second) * backend.sqrt(
        ours * theirs / backend.where(both > 0, both, 1.0)
    )
    between = backend.xp.moveaxis(gap, -1, 0)[..., None] * gap
    between = backend.xp.stack([between, backend.xp.zeros_like(between)], axis=1)
    if backend.work_name == "float64":  # It has digits to spare, and these arrays are large.
        matrix = first.matrix + (second.matrix + between)
    else:
        matrix = added(backend, first.matrix, second.matrix + between)
    return _Moments(merge(backend, _COLUMNS, first.columns, second.columns), matrix)


def _factor(backend: Backend, covariance: Array, count: Array) -> Array:
    """F such that `F @ F.T` is the covariance, without the directions that are only rounding.

    Their roots would be far larger than the rounding. Factoring the correlations keeps the
    directions of features that are merely small.
    """
    arrays, size = backend.xp, covariance.shape[-1]
    eps, places = float(arrays.finfo(backend.work_dtype).eps), backend.arange(size)
    scale = backend.sqrt(arrays.linalg.diagonal(covariance))[..., None]
    divisor = backend.where(scale > 0, scale, 1.0)
    correlation = covariance / divisor / divisor.mT
    # Far cheaper, and as good when every feature that varies is clearly independent of the others.
    lower = backend.cholesky(backend.where(places[:, None] == places, 1.0, correlation))
    if lower is not None and arrays.all(arrays.linalg.diagonal(lower) > eps**0.25):
        return scale * lower
    values, vectors = arrays.linalg.eigh(correlation)
    within_rank = backend.widen(size - places) < count[..., None]
    above_noise = values > _NOISE * eps * values[..., -1:]
    roots = backend.sqrt(backend.where(within_rank & above_noise, values, 0.0))
    return scale * vectors * roots[..., None, :]


def _distance(backend: Backend, real: _Moments, generated: _Moments) -> Array:
    arrays, factors = backend.xp, []
    distance = backend.sum(arrays.square(_mean_gap(real, generated)), 1)
    for columns, matrix in (real, generated):
        count = columns[0, 0, ..., 0] + columns[0, 1, ..., 0]
        covariance = arrays.moveaxis(matrix[:, 0, ...] + matrix[:, 1, ...], 0, -2)
        is_sound = (count > 1) & arrays.all(arrays.isfinite(covariance), axis=(-2, -1))
        degrees = backend.where(is_sound, count - 1, 1.0)[..., None, None]
        # A factorisation raises on NaN.
        covariance = backend.where(is_sound[..., None, None], covariance, 0.0) / degrees
        factors.append(_factor(backend, covariance, count))
        distance = backend.where(is_sound, distance, math.nan) + backend.sum(factors[-1] ** 2, 2)
    # These sum to the trace of the root of the covariances' product, and no root of them is taken.
    singular = arrays.linalg.svdvals(backend.matmul(factors[0].mT, factors[1]))
    distance = distance - 2 * backend.sum(singular, 1)
    return backend.where(distance < 0, 0.0, distance)


class _FrechetPass(Pass):
    def score(self, backend: Backend, arrays: Arrays, dtype: str) -> list[Array]:
        sets = self._sets(backend, arrays)
        if missing := [side for side in SIDES if side not in sets]:
            raise TypeError(f"{missing[0]} is None, which only a stream allows; pass its features")
        distance = _distance(backend, *map(_measured, sets.values()))
        return [backend.cast(distance, dtype)] * len(self.outputs)

    def empty(self, backend: Backend, arrays: Arrays) -> Arrays:
        side, rows = self._sets(backend, arrays).popitem()
        return {self._key: backend.zeros(self._shape(rows), like=arrays[side])}

    def update(self, backend: Backend, state: Arrays, arrays: Arrays) -> Arrays:
        held = (state or self.empty(backend, arrays))[self._key]
        moments = dict(zip(SIDES, self._unpacked(held), strict=True))
        for side, rows in self._sets(backend, arrays).items():
            if held.shape != self._shape(rows):
                raise ValueError(
                    f"{side} has {rows.shape[1]} features, but the state holds {held.shape[-1]}; "
                    "every batch must come from the same layer of the same network"
                )
            moments[side] = _merged(backend, moments[side], _measured(rows))
        return self._packed(backend, *moments.values())

    def merge(self, backend: Backend, first: Arrays, second: Arrays) -> Arrays:
        sides = zip(*(self._unpacked(state[self._key]) for state in (first, second)), strict=True)
        return self._packed(backend, *(_merged(backend, *side) for side in sides))

    def compute(self, backend: Backend, state: Arrays) -> list[Array]:
        return [_distance(backend, *self._unpacked(state[self._key]))] * len(self.outputs)

    def meaning(self, key: str) -> list[Node]:
        return [*_COLUMNS.rows, _DEVIATION.node]

    @property
    def _key(self) -> str:
        return f"{self.prefix}moments"

    def _sets(self, backend: Backend, arrays: Arrays) -> dict[str, Batch]:
        assert isinstance(self.reading.family, FeatureSets)
        return self.reading.family.sets(backend, self.reading.with_own(arrays))

    @staticmethod
    def _shape(rows: Batch) -> tuple[int, ...]:
        return (2 * (len(_COLUMNS.rows) + rows.shape[1]), 2, *rows.summary_shape)

    @staticmethod
    def _unpacked(held: Array) -> list[_Moments]:
        half, columns = held.shape[0] // 2, len(_COLUMNS.rows)
        sides = held[:half, ...], held[half:, ...]
        return [_Moments(side[:columns, ...], side[columns:, ...]) for side in sides]

    def _packed(self, backend: Backend, real: _Moments, generated: _Moments) -> Arrays:
        return {self._key: backend.xp.concat([*real, *generated])}


@metric(FeatureSets)
def fid(y_true: ArrayLike, y_pred: ArrayLike, **options: Unpack[FeatureOptions]) -> Array:
    """Frechet distance between real and generated features, each of shape `(samples, features)`.

    The sets may differ in size, and in a stream either may be `None`. It is comparable with a
    published FID only on the same network, resizing and number of samples. A set of fewer than
    two samples scores NaN.

    - Formula: `norm(mt - mp)^2 + trace(Ct + Cp - 2 sqrt(Ct Cp))`, covariances with ddof 1
    - Unit: the features', squared
    - Best: 0
    - Source: Heusel, Ramsauer, Unterthiner, Nessler and Hochreiter (2017)

    >>> round(float(xpm.fid([[0.0], [2.0]], [[3.0], [5.0]])), 9)
    9.0
    """
    return recipe(xp.operand("distance"), pass_type=_FrechetPass)
