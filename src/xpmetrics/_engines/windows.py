"""From a batch of images to the summed scores of their sliding windows."""

from .._formula.windows import Windows
from .._inputs.batch import Batch
from .._typing import Array
from . import fused_engine

# A window costs far more than an element-wise term, so a compiler pays off sooner.
_WORTH_COMPILING = 2**16


def window_sums(windows: Windows, batch: Batch) -> Array:
    """For each plane, the sum of its windows' scores and the number of those windows.

    `batch.reduced` are the last two or three axes: the space in which the window slides, each at
    least as long as the window. The one or more axes before them, channels last, tell planes
    apart. A window counts if it lies wholly inside the plane and all its pixels are kept.

    A fused engine exports `window_sums(windows, batch)`. It gets a batch that is not empty, whose
    operands are those that `windows.pixels` reads: of any real dtype and any strides, and of
    length 1 where they broadcast. It returns None if it cannot take the batch. Otherwise it
    returns a float64 array of the backend, of shape `(2, *batch.summary_shape)`: the sums, then
    the counts. A NaN or infinity in a window that counts makes the sum NaN, and has no effect in
    one that does not. The mean score must be within 1e-5 at any offset of the pixels, so take the
    moments in float64 about a nearby pixel, or centre each pass on its middle tap.
    """
    engine = fused_engine(batch, batch.size >= _WORTH_COMPILING)
    sums = engine.window_sums(windows, batch) if engine and batch.size else None
    return _portable(windows, batch) if sums is None else sums


def _portable(windows: Windows, batch: Batch) -> Array:
    raise NotImplementedError
