"""Merging the accumulators of several processes."""

from collections.abc import Callable
from functools import partial, reduce
from typing import Any

import torch
import torch.distributed as dist

from .._backends import NUMPY, Backend, backend_of
from .accumulator import Accumulator
from .states import on_host


def merge_ranks(accumulator: Accumulator, group: Any = None) -> Accumulator:
    """A new accumulator of the batches of every rank in `group`, by default of all ranks.

    Every rank must call it, also one that saw no batch, and all get the same bits. `accumulator`
    is left as it is, so merging again never counts a batch twice. With no process group running,
    this process is the only rank.
    """
    if not isinstance(accumulator, Accumulator):
        raise TypeError(
            f"accumulator is a {type(accumulator).__name__}; pass an xpmetrics.Accumulator"
        )
    if not (dist.is_available() and dist.is_initialized()):
        return accumulator._holding(accumulator._state)
    return merged_through(partial(_gather, group), accumulator, "cpu")


def merged_through(
    gather: Callable[[Any], list[Any]], accumulator: Accumulator, device: torch.device | str
) -> Accumulator:
    """`gather` takes this rank's object and returns those of all ranks, in order.

    The result is on `device` if other ranks saw tensors and this one did not.
    """
    suite, home = accumulator._suite, accumulator._home
    # Whole objects travel, because a rank that saw no batch knows no shapes. Every rank then
    # checks the same list, so all of them raise or none does.
    with torch.inference_mode(False):  # gloo writes its results from another thread.
        ranks = gather(
            (suite._plan.marker, home is NUMPY, on_host(suite._plan, accumulator._state))
        )
    markers, on_the_host, states = zip(*ranks, strict=True)
    if others := [rank for rank, marker in enumerate(markers) if marker != markers[0]]:
        raise ValueError(
            f"rank {others[0]} has other metrics or options than rank 0; make every rank's "
            "accumulator alike, and merge accumulators in the same order on every rank"
        )
    if home is NUMPY and not all(on_the_host):
        home = backend_on(device)
    return accumulator._holding(reduce(suite.merge, states), home)


def backend_on(device: torch.device | str) -> Backend:
    backend = backend_of(torch.empty(0, device=device))
    assert backend is not None
    return backend


def _gather(group: Any, item: Any) -> list[Any]:
    if dist.get_rank(group) < 0:
        raise ValueError("this rank is not in group; call merge_ranks only on the group's ranks")
    items = [None] * dist.get_world_size(group)
    dist.all_gather_object(items, item, group)
    return items
