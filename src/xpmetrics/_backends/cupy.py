"""CuPy."""

from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import array_api_compat.cupy as compat
import cupy

from .._typing import Array
from .base import STANDARD_DTYPES, Backend, Memory, Result

_RUN = 8192  # Elements that one block reduces.


class CuPyBackend(Backend):
    name = "CuPy"
    fused_engine = "cuda"

    def call(self, function: Callable[..., Result], *trees: Any) -> Result:
        with self.selected():
            return function(self, *trees)

    def selected(self) -> Any:
        return cupy.cuda.Device(self.device.id)  # CuPy computes on the current device only.

    def block_size(self, arrays: Sequence[Array]) -> int:
        return 2**24

    def memory(self, array: Array) -> Memory:
        return Memory(array.data.ptr, self.dtype_name(array), array.strides)

    def cuda_stream(self) -> tuple[int, int]:
        return self.device.id, cupy.cuda.get_current_stream(self.device.id).ptr

    def to_numpy(self, array: Array) -> Array:
        return array.get()

    def sum(self, array: Array, axes: int) -> Array:
        return self._in_stages(self.xp.sum, self._flatten(array, axes))

    def max(self, array: Array, axes: int) -> Array:
        return self._in_stages(self.xp.max, self._flatten(array, axes))

    def _in_stages(self, reduce: Callable[..., Array], rows: Array) -> Array:
        """CuPy may give a whole row to one block, which is slow and whose running sums drift."""
        *slices, length = rows.shape
        count = length // _RUN
        if count > 1:
            runs = self.xp.reshape(rows[..., : count * _RUN], (*slices, count, _RUN))
            shorter = self.xp.concat([reduce(runs, axis=-1), rows[..., count * _RUN :]], axis=-1)
            return self._in_stages(reduce, shorter)
        return reduce(rows, axis=-1)


@cache
def _on_device(index: int) -> Backend:
    return CuPyBackend(compat, cupy.cuda.Device(index), STANDARD_DTYPES)


def backend_of(array: Any) -> Backend:
    return _on_device(array.device.id)
