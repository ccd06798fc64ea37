"""From the resampled values of one score to its interval and p-value.

The method is the bootstrap-t. It is applied to the score's linear part, a sum of one influence per
sample, whose standard error in every resample is known without resampling again. Matching ranks
then carries the limits back to the score's own scale, so they never leave its range.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from .._typing import Array

# A lone sample, which says nothing of spread, is in at most 75% of resamples; one of two is in 86%.
_LEAST_DEFINED = 0.8


class Resampled(NamedTuple):
    """Row 0 of each array is for the data as it is, and each other row for one resample.

    `shifts` are those of the linear part, and `errors` its standard errors. They are zero for a
    score that has no such part, as a maximum or a quantile has not.
    """

    scores: Array
    shifts: Array
    errors: Array


def contrast(scores: Sequence[Array] | Array) -> Array:
    """The score of one prediction, or that of the second less that of the first."""
    return scores[0] if len(scores) == 1 else scores[1] - scores[0]


def limits(resampled: Resampled, confidence: float) -> Array:
    """Low, high and the p-value of zero, on a new last axis that replaces the resamples."""
    found = np.empty((*resampled.scores.shape[1:], 3))
    for cell in np.ndindex(found.shape[:-1]):
        scores, shifts, errors = (each[(slice(None), *cell)] for each in resampled)
        found[cell] = _limits(scores, shifts, errors, confidence)
    return found


def _limits(scores: Array, shifts: Array, errors: Array, confidence: float) -> tuple[float, ...]:
    score, error = scores[0], errors[0]
    defined = np.flatnonzero(~np.isnan(scores[1:])) + 1  # A resample may miss all of a small group.
    if len(defined) < _LEAST_DEFINED * (len(scores) - 1):
        return math.nan, math.nan, math.nan
    scores, shifts, errors = np.sort(scores[defined]), shifts[defined], errors[defined]
    # The rank at which a limit passes zero just as the p-value passes 1 - confidence.
    tail = max(1, int((len(scores) + 1) * (1 - confidence) / 2 + 1e-9))
    low, high, p_value = scores[tail - 1], scores[-tail], _two_sided(scores, 0)
    if not 0 < error < math.inf:
        return low, high, p_value

    t_values = np.sort(np.where(shifts == 0, 0, shifts / errors))
    shifts = np.sort(shifts)
    # The score's own shift is not zero where curvature biases the resamples, and this undoes that.
    centre = 2 * np.interp(score, scores, shifts)
    lower, upper = np.interp(centre - error * t_values[[-tail, tail - 1]], shifts, scores)
    t_of_zero = (centre - np.interp(0, scores, shifts)) / error
    # A few extreme samples mislead the bootstrap-t into a short side, which the percentiles bound.
    return min(low, lower), max(high, upper), max(p_value, _two_sided(t_values, t_of_zero))


def _two_sided(values: Array, value: float) -> float:
    beyond = min(np.count_nonzero(values <= value), np.count_nonzero(values >= value))
    return min(1.0, 2 * (int(beyond) + 1) / (len(values) + 1))
