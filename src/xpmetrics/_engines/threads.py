"""The threads that the CPU engines share."""

import contextvars
import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")

# Threads that run array operations each hold temporaries, and more would wait for the GIL.
_MOST_ARRAY_THREADS = 4


def thread_count() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    own = os.environ.get("XPMETRICS_NUM_THREADS")
    if own and not (own.isdecimal() and int(own) > 0):
        raise ValueError(f"XPMETRICS_NUM_THREADS must be a positive integer, got {own!r}")
    # OpenMP allows a count for each level of nesting.
    cap = own or os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    return max(1, min(int(cap), cores or 1)) if cap.isdecimal() else cores or 1


@cache
def _pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(os.cpu_count(), thread_name_prefix="xpmetrics")


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_pool.cache_clear)  # A child has none of the threads.


def share(work: Callable[[], object], pieces: int) -> None:
    """Run `work` here and on other threads, each taking of the `pieces` until none are left.

    The caller never waits for a thread that has not started, so a busy pool cannot deadlock.
    """
    if pieces == 1:
        work()
        return
    helpers = []
    try:
        for _ in range(min(thread_count(), pieces) - 1):
            helpers.append(_pool().submit(contextvars.copy_context().run, work))
    except RuntimeError:  # The interpreter is exiting and starts no more threads.
        pass
    try:
        work()
    finally:
        for helper in helpers:
            if not helper.cancel():
                helper.result()


def map_in_threads(function: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
    waiting = enumerate(items)
    results: dict[int, Result] = {}
    share(
        lambda: results.update((i, function(item)) for i, item in waiting),
        min(len(items), _MOST_ARRAY_THREADS),
    )
    return [results[index] for index in range(len(items))]
