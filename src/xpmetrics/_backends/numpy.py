"""NumPy, whose own namespace follows the standard."""

from collections.abc import Sequence

import numpy as np

from .._typing import Array, Shape
from .base import STANDARD_DTYPES, Backend, Memory


class NumPyBackend(Backend):
    name = "NumPy"
    fused_engine = "compiled"
    runs_blocks_in_threads = True

    def block_size(self, arrays: Sequence[Array]) -> int:
        return 2**16

    def memory(self, array: Array) -> Memory | None:
        if not array.dtype.isnative:
            return None
        return Memory(array.ctypes.data, self.dtype_name(array), array.strides)

    def strides(self, array: Array) -> Sequence[int]:
        return [abs(stride) for stride in array.strides]

    def from_numpy(self, array: Array) -> Array:
        return array

    def to_numpy(self, array: Array) -> Array:
        return array

    def cast(self, array: Array, name: str) -> Array:
        return array.astype(name, copy=False)

    def widen(self, array: Array) -> Array:
        # NumPy sums pairwise only along the axis that is innermost in memory.
        return np.asarray(array, np.float64, order="C")

    def full(self, shape: Shape, value: float) -> Array:
        return np.full(shape, value, np.float64) if shape else np.float64(value)

    def stack(self, arrays: Sequence[Array]) -> Array:
        return np.array(arrays)

    def sum(self, array: Array, axes: int) -> Array:
        return np.add.reduce(array, tuple(range(-axes, 0)))

    def max(self, array: Array, axes: int) -> Array:
        return np.maximum.reduce(array, tuple(range(-axes, 0)))

    def where(self, condition: Array, chosen: Array, other: Array) -> Array:
        if type(condition) is np.bool_:  # Ten times faster, and a finish is mostly scalars.
            return self.lift(chosen if condition else other)
        return np.where(condition, chosen, other)


NUMPY = NumPyBackend(np, None, STANDARD_DTYPES)
