"""Structural similarity, at one scale and at five."""

from ..._formula import symbolic as xp
from ..._formula.symbolic import Symbol
from ..._formula.windows import MOMENTS


def _luminance(black: float, stabiliser: float) -> Symbol:
    true, pred = MOMENTS.true_mean - black, MOMENTS.pred_mean - black
    return 1 - xp.square(pred - true) / (xp.square(true) + xp.square(pred) + stabiliser)


def _contrast_structure(stabiliser: float) -> Symbol:
    return 1 - MOMENTS.error_variance / (MOMENTS.summed_variance + stabiliser)
