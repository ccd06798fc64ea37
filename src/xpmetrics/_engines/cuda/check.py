"""A kernel proves itself on the user's card before it is used, on small inputs of its own."""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from time import sleep, time
from types import SimpleNamespace

import numpy as np

from ..._backends import Backend
from ..._typing import Array
from .. import disk
from ..memory import Placeholder
from ..program import Builder, KernelProgram, Step
from ..select import chosen_engine, give_up_on_cuda
from .chains import launches_of, link
from .modules import module
from .quantiles import select
from .samples import Sample, pattern, samples

_PASSED, _FAULTED = b"passed", b"faulted"  # Any other note is the time at which a check began.
_PATIENCE = 60.0  # Seconds after which a check that has not ended must have killed its process.


class _WrongResultError(RuntimeError):
    """Unlike a fault, it leaves the context usable."""


def verdict(program: KernelProgram, backend: Backend) -> bool | None:
    """Whether the kernels of `program` may be used.

    None if they cannot be checked just now, so that only this call takes the portable engine.
    """
    gpu = backend.gpu
    assert gpu
    own = [module(launch.kernel.source, gpu.index) for launch in program.launches]
    if not own:
        return True
    key = (*dict.fromkeys(each.name for each in own), pattern(program))
    if key in own[0].verdicts:
        if not own[0].verdicts[key] and chosen_engine() == "cuda":
            give_up_on_cuda(RuntimeError("one of its kernels has already failed"))
        return own[0].verdicts[key]
    if gpu.is_capturing():  # A check would wait for the card.
        return None
    card = own[0].card.description
    try:
        for each in own:
            each.kernel  # noqa: B018  Building is slow, and cannot fault.
        if not _has_passed(note := disk.digest(key, card)):
            # An earlier fault of the caller's own surfaces here, and is not noted as a kernel's.
            backend.to_numpy(backend.from_numpy(np.zeros(1)))
            with _attempt(note), np.errstate(all="ignore"):
                for case in samples(program):
                    _try(case, program, backend)
    except Exception as error:
        if _is_out_of_memory(error):
            return None
        own[0].verdicts[key] = False
        where = f"on {card}, which is worth reporting with the call"
        give_up_on_cuda(RuntimeError(f"a kernel failed {where} ({error}); a newer driver may help"))
        return False
    own[0].verdicts[key] = True
    return True


def _is_out_of_memory(error: BaseException) -> bool:
    return "MemoryError" in type(error).__name__


def _has_passed(note: str) -> bool:
    """Waits for a check that another process has begun. Raises if an earlier one faulted."""
    while (found := disk.read(note)) and found != _PASSED:
        if found == _FAULTED or abs(time() - float(found)) > _PATIENCE:
            raise RuntimeError(
                "its check faulted in an earlier process; to try again, delete the file "
                f"{note}.kernel among the cached kernels"
            )
        sleep(0.05)
    return bool(found)


@contextmanager
def _attempt(note: str) -> Iterator[None]:
    """A fault kills the context, and perhaps the process, so the attempt is on disk beforehand."""
    disk.write(note, repr(time()).encode())
    try:
        yield
    except BaseException as error:
        is_harmless = isinstance(error, _WrongResultError) or _is_out_of_memory(error)
        disk.write(note, _FAULTED if isinstance(error, Exception) and not is_harmless else b"")
        raise
    disk.write(note, _PASSED)


def _linked_like(program: KernelProgram, builder: Builder) -> list[Step]:
    """The launches of the very kernels of `program`, which smaller steps would not chain into."""
    chains, launches = [], iter(program.launches)
    for chain, *_ in launches:
        chains.append(chain.routines)
        for _ in chain.pattern[1:]:
            next(launches)
    steps, found = [*builder.steps], []
    if Counter(x.kernel for x in steps) != Counter(x for chain in chains for x in chain):
        return link(builder)  # Unusual strides can give a sample another number of axes.
    for routines in chains:
        found += launches_of([steps.pop([x.kernel for x in steps].index(x)) for x in routines])
    return found


def _try(case: list[Sample], program: KernelProgram, backend: Backend) -> None:
    """Runs the samples in one array, which goes to the card and comes back whole."""
    memory = {buffer: x for sample in case for buffer, x in sample.memory.items()}
    starts = dict(zip(memory, np.cumsum([0, *map(len, memory.values())]).tolist(), strict=False))
    before = np.concatenate([*memory.values()])
    whole = Placeholder.empty((len(before) // 8,)).buffer
    engine = SimpleNamespace(**vars(program.engine) | {"link": partial(_linked_like, program)})
    builder = Builder(engine, [whole], False)
    for sample in case:
        engine.select = partial(select, method=sample.radix)
        sample.equation.lower(builder)
    assert not builder.obstacles, builder.obstacles
    small = builder.program({}, {buffer: (whole, start) for buffer, start in starts.items()})
    fill, launch, needs_scratch = engine.launcher(small, backend)
    arrays = [backend.from_numpy(before.view(np.float64))]
    if needs_scratch:
        arrays.append(backend.allocator((small.scratch // 8,), "float64", (8,))())
    launch(fill(*map(backend.address, arrays)), arrays)
    after = backend.to_numpy(arrays[0])

    def read(x: Placeholder) -> Array:
        return np.ndarray(x.shape, x.dtype, after, starts[x.buffer] + x.offset, x.strides)

    for sample in case:
        for (x, *rest), right in sample.results:
            if not _agree(sum(map(read, rest), read(x)), right, x.buffer.is_state, sample):
                raise _WrongResultError("it disagrees with float64 on the host")


def _agree(found: Array, right: Array, is_state: bool, sample: Sample) -> bool:
    tolerance = max(sample.tolerance, 1e-6 * (found.dtype == np.float32))  # That of its rounding.
    found, right = found.astype(float), right.astype(found.dtype).astype(float)
    axes = tuple(range(is_state, right.ndim))  # Each row of a state has a scale of its own.
    is_finite = np.isfinite(right)
    scale = np.max(np.abs(right), axes, initial=sample.floor, where=is_finite, keepdims=True)
    is_close = np.abs(found - right) <= tolerance * scale
    return bool(np.where(is_finite, is_close, ~np.isfinite(found)).all())
