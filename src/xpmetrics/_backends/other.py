"""A library that follows the standard and has no module of its own here."""

from .._typing import Array
from .base import Backend


class OtherBackend(Backend):
    def sum(self, array: Array, axes: int) -> Array:
        # Those built on NumPy sum pairwise only along contiguous memory, which a flat copy gives.
        flat = self.xp.reshape(array, (-1,))
        return super().sum(self.xp.reshape(flat, array.shape), axes)
