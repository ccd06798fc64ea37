"""A kernel proves itself on the user's card: its first call also runs on the portable engine.

A verdict is True or False, or None if this call could not tell and must take the portable engine.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from ..._backends import Backend
from ..._typing import Array, Arrays
from ..program import KernelProgram
from ..select import chosen_engine, give_up_on_cuda
from .chains import Chain
from .modules import module

_MOST_ELEMENTS = 2**22
_BOUNDS = {"float32": 1e-6, "float64": 1e-12, "bool": 0.0}
_GRADIENT_BOUND = 1e-4

# From some arrays to their program, and to what gives its results and then the portable engine's.
Trial = Callable[[Arrays], tuple[KernelProgram | None, Callable[[], tuple[Any, Any]]]]


def _chains(program: KernelProgram) -> list[Chain]:
    return [launch.kernel for launch in program.launches]


def verdict(
    program: KernelProgram, backend: Backend, arrays: Arrays, trial: Trial, is_gradient: bool
) -> bool | None:
    """Whether the kernels of `program` may be used. Those that are untried are run on `arrays`."""
    gpu, is_demanded = backend.gpu, chosen_engine() == "cuda"
    assert gpu
    own = [(module(chain.source, gpu.index), chain.pattern) for chain in _chains(program)]
    if any(each.has_failed for each, _ in own):
        if is_demanded:
            give_up_on_cuda(RuntimeError("one of its kernels has already failed"))
        return False
    untried = [(each, pattern) for each, pattern in own if pattern not in each.passes]
    if not untried or gpu.is_capturing():  # A check would wait for the card.
        return not untried or None
    try:
        untried = [(each, pattern) for each, pattern in untried if not each.has_passed(pattern)]
        if untried and not _agrees(program, backend, arrays, trial, is_gradient):
            return is_demanded or None
    except Exception as error:
        if "MemoryError" in type(error).__name__:  # The portable engine takes far more.
            return None
        for each, _ in untried:
            each.has_failed = True
        where = f"on {own[0][0].card.description}, which is worth reporting with the call"
        give_up_on_cuda(RuntimeError(f"a kernel failed {where} ({error}); a newer driver may help"))
        return False
    for each, pattern in untried:
        each.note_pass(pattern)
    return True


def _agrees(
    program: KernelProgram, backend: Backend, arrays: Arrays, trial: Trial, is_gradient: bool
) -> bool:
    """Raises if the results are wrong. False if they say nothing, as zeros and NaN do."""
    for sample in (_first_rows(program, arrays), arrays):
        try:
            again, run = trial(sample)
        except ValueError:  # The rows are too few for this work.
            continue
        if again and _chains(again) == _chains(program):
            break
    assert again
    on_host, is_telling, (fused, portable) = partial(_on_host, backend), False, run()
    tolerance = max(chain.tolerance for chain in _chains(again))
    for key, number in again.results.items():
        if number is None or portable.get(key) is None:
            continue
        buffer = [*again.arguments, *again.outputs][number]
        found, right = on_host(fused[key]), on_host(portable[key])
        if buffer.is_state:
            found, right = found.sum(axis=1), right.sum(axis=1)
        size = _magnitude(right)
        is_telling |= size > 0
        # Each engine may be off by its bound. A gradient has no scale but its own.
        # Autograd has rounded the portable one to the input's dtype.
        slack = 2 * (_GRADIENT_BOUND * size if is_gradient else tolerance * max(size, 1))
        bound = 2.0**-7 if "16" in str(portable[key].dtype) else 2 * _BOUNDS[buffer.dtype]
        close = partial(np.allclose, found, right, bound, equal_nan=True)
        if not close(slack) and close(
            slack + 1e-12 * max(_magnitude(on_host(x)) for x in sample.values())
        ):
            return False  # It may have cancelled on the scale of the data.
        if not close(slack):
            raise RuntimeError("it disagrees with the portable engine")
    return is_telling


def _first_rows(program: KernelProgram, arrays: Arrays) -> Arrays:
    """Large arrays cut along the first axis that is longer than 1. A state stays whole."""
    whole = {name for name, x in zip(arrays, program.arguments, strict=False) if x.is_state}
    shape = max((x.shape for name, x in arrays.items() if name not in whole), key=math.prod)
    if math.prod(shape) <= _MOST_ELEMENTS:
        return arrays
    axis = next(axis for axis, length in enumerate(shape) if length > 1)
    rows = (*[slice(None)] * axis, slice(max(2, shape[axis] * _MOST_ELEMENTS // math.prod(shape))))
    fits = {
        name for name, x in arrays.items() if x.shape[axis : axis + 1] == shape[axis : axis + 1]
    }
    return {name: x[rows] if name in fits - whole else x for name, x in arrays.items()}


def _on_host(backend: Backend, array: Array) -> Array:
    return np.asarray(
        backend.to_numpy(backend.call(lambda _: backend.widen(backend.detach(array))))
    )


def _magnitude(array: Array) -> float:
    return float(np.max(np.abs(array), initial=0.0, where=np.isfinite(array)))
