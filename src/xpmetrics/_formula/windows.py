"""What an engine computes per sliding window of a pair of images."""

from dataclasses import dataclass
from typing import NamedTuple

from . import symbolic as xp
from .graph import Program
from .symbolic import Symbol


class Moments(NamedTuple):
    """The weighted moments of the two images in one window. Variances are the population's."""

    true_mean: Symbol
    pred_mean: Symbol
    summed_variance: Symbol  # That of the truth plus that of the prediction.
    error_variance: Symbol  # That of their difference.


# Each is the variable that its field names.
MOMENTS = Moments(*(xp.leaf("variable", name) for name in Moments._fields))


@dataclass(frozen=True, eq=False)
class Windows:
    """A score of each window. Equal ones are one object, and so share their kernels."""

    taps: tuple[float, ...]  # The weights along each axis: symmetric, odd in number, of sum 1.
    # From a batch's operands (graph.READS) to a pixel's truth, its prediction, and whether it is
    # kept. The first two are zero where it is not; the third is graph.TRUE if nothing is masked.
    pixels: Program
    score: Program  # From the variables of MOMENTS to one number.
