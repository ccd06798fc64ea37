"""The gradient of the scores of sliding windows, for a backend that `takes_rules`.

As in the fused engines, it is the filter of the slopes. Slopes are taken about a window's middle
pixel, and each pass moves them to the pixel that they reach, so that no offset or step can cancel.
Differentiating the filter instead would take three times the memory on a GPU.
"""

from collections.abc import Sequence
from typing import NamedTuple

from ..._backends import Backend
from ..._backends.base import shifts
from ..._formula import symbolic as sym
from ..._formula.graph import Program
from ..._formula.windows import (
    MEANS,
    STEPS,
    Moments,
    Windows,
    less_origins,
    of_images,
    through_powers,
)
from ..._typing import Array, Arrays, Axes

_MOVED = sym.program(*through_powers({x: sym.leaf("variable", f"by {x}") for x in MEANS}))


class Measured(NamedTuple):
    """What the forward pass leaves."""

    images: list[Array]
    rests: list[Array]  # What those lack of the truth and of the error.
    offsets: Moments  # Its means are less each window's middle pixel.
    counted: Array | None


def placed(middles: Sequence[Array], offsets: Moments) -> Moments:
    """From moments whose means are offsets from these pixels of the truth and the prediction."""
    return Moments(middles[0] + offsets[0], (middles[1] - middles[0]) + offsets[1], *offsets[2:])


def gradients(
    backend: Backend, windows: Windows, space: Axes, found: Measured, cotangent: Array
) -> list[Array]:
    """The cotangents of the two images, from that of each score. It is linear in that."""
    xp, taps, middle = backend.xp, windows.taps, len(windows.taps) // 2

    def bordered(array: Array, width: int = 2 * middle) -> Array:
        return xp.pad(array, [(width * (axis in space),) * 2 for axis in range(array.ndim)])

    def finite(array: Array) -> Array:
        # A bad pixel has spoiled its windows' slopes, and must not spoil the zeros of the others.
        return backend.where(xp.isfinite(array), array, 0.0)

    # A border of windows that do not count gives each pixel a whole window of slopes. It comes
    # first so that they share no term with the score, which a compiler would then round otherwise.
    parts = backend.stored(
        [*(bordered(finite(x), middle) for x in found.images), *map(bordered, found.offsets)]
    )
    images, offsets = parts[:2], Moments(*parts[2:])
    values = placed(images, offsets)._asdict() | dict(zip(STEPS, offsets, strict=False))
    slopes = _run(backend, sym.program(*(windows.slopes[name] for name in MEANS)), values)
    counted = bordered(
        xp.ones(found.offsets[0].shape, bool) if found.counted is None else found.counted
    )
    factor = cotangent if type(cotangent) is float else bordered(cotangent)
    slopes = [backend.where(counted, x * factor, 0.0) for x in slopes]
    slopes = backend.stored(slopes)
    for axis in space:
        pixels, shifted = ([shifts(x, axis, len(taps)) for x in xs] for xs in (images, slopes))
        images, slopes = [each[middle] for each in pixels], [0.0] * len(MEANS)
        for index, tap in enumerate(taps):
            steps = less_origins(images, [each[index] for each in pixels])
            terms = _moved(backend, [each[index] for each in shifted], steps)
            slopes = [total + tap * term for total, term in zip(slopes, terms, strict=True)]
        if axis != space[-1]:
            slopes = backend.stored(slopes)
    return backend.stored(of_images(*_moved(backend, slopes, [*map(finite, found.rests)])[:2]))


def _moved(backend: Backend, slopes: Sequence[Array], steps: Sequence[Array]) -> list[Array]:
    """The slopes about an origin `steps` further on. At a pixel, the first two are its own."""
    names = (*STEPS, *(f"by {name}" for name in MEANS))
    return [*_run(backend, _MOVED, dict(zip(names, [*steps, *slopes], strict=True))), *slopes[2:]]


def _run(backend: Backend, program: Program, values: Arrays) -> list[Array]:
    # XLA writes out each quotient that is used twice, and there are fewer divisors than quotients.
    functions = backend.functions | {"divide": lambda a, b: a * backend.divide(1.0, b)}
    return program.run(functions, lambda leaf: values[leaf.value])
