"""The kernel that counts a bootstrap's draws. Unlike `np.bincount`, it never needs the GIL."""

from collections.abc import Callable
from functools import cache

import numpy as np

from ..._typing import Array
from .ir import Function, Variable
from .jit import compile_function


def count_picks(picks: Array, drawn: Array, stretch: int, counts: Array) -> None:
    """Fill `counts` from uint16 `picks`, of which the next `drawn[i]` fall in stretch `i`.

    `stretch` is a power of two, and a pick's higher bits are ignored. The arrays are contiguous.
    """
    drawn = drawn.astype(np.int64, copy=False)
    _kernel(stretch)(picks.ctypes.data, drawn.ctypes.data, counts.ctypes.data, len(counts))


@cache
def _kernel(stretch: int) -> Callable[..., None]:
    f = Function(["ptr", "ptr", "ptr", "i64"])
    picks, drawn, counts, length = f.arguments
    used = Variable(f.lift(0, "i64"))
    with f.loop(0, length, stretch) as start:
        with f.loop(start, f.intrinsic("smin", start + stretch, length)) as place:
            counts.offset(8 * place).store(f.lift(0.0))
        first = used.get()
        used.set(first + drawn.offset(8 * (start // stretch)).load("i64"))
        with f.loop(first, used.get()) as index:
            pick = picks.offset(2 * index).load("i16").convert("zext", "i64") & (stretch - 1)
            count = counts.offset(8 * (start + pick))
            count.store(count.load("double") + 1)
    return compile_function(f)  # type: ignore[no-any-return]
