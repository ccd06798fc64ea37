"""A cell is one row of the table in one library, through one interface, at one size."""

import zlib
from collections.abc import Callable, Mapping
from functools import partial
from typing import NamedTuple

import numpy as np

import xpmetrics as xpm
from benchmarks.harness import check_agreement

OBVIOUS = "the obvious code"
INTERFACES = ("function", "evaluate", "Accumulator", "Metric")


class Contender(NamedTuple):
    call: Callable
    answer: Callable  # from the first call's result to the scores and the size of their gradient


def interfaces_of(row, library, size):
    """Those through which the row can be scored."""
    exists = {
        "function": len(row.functions) == 1,
        "evaluate": True,
        "Accumulator": row.streams and not row.grows,
        "Metric": row.streams and not row.grows,
    }
    return [name for name in library.interfaces_for(row) if exists[name] and size >= row.least_size]


def draw_inputs(row, size, seed):
    """Each row has a generator of its own, so that a filter changes no shape."""
    return row.inputs(np.random.default_rng([seed, size, zlib.crc32(str(row).encode())]), size)


def obvious_code(row, library, t, p, others):
    call = library.bind(partial(row.obvious, library.xp), t, p, *others.values())
    return Contender(call, library.answer)


def ours(row, library, interface, t, p, others):
    if interface == "Accumulator":
        update, scores_after = library.stream(row, t, p, others)
        return Contender(update, lambda result: (scores_after(result), None))
    if interface == "Metric":
        from xpmetrics.torch import Metric

        metric = Metric(row.functions, **row.options).to(library.device)
        return Contender(partial(metric.update, p, t, **others), lambda _: (metric.compute(), None))
    if interface == "function":
        score = partial(row.functions[0], **row.options)
    else:
        score = partial(xpm.evaluate, metrics=list(row.functions), **row.options)
    if others:
        return Contender(library.bind(_by_keyword(score), t, p, others), library.answer)
    return Contender(library.bind(score, t, p), library.answer)


def _by_keyword(score):
    """`jit` must see the other arrays as arguments, or it would fold them in as constants."""
    return lambda t, p, others: score(t, p, **others)


def check(row, our_answer, obvious_answer):
    (scores, gradient), (expected, expected_gradient) = our_answer, obvious_answer
    if isinstance(expected, Mapping):  # `evaluate` gives "depth_errors/rmse" for "rmse".
        scores = {name.rpartition("/")[2]: score for name, score in scores.items()}
    elif isinstance(scores, Mapping):
        [scores] = scores.values()
    check_agreement(scores, expected, OBVIOUS, rtol=row.tolerance)
    if expected_gradient is not None:
        check_agreement(gradient, expected_gradient, f"{OBVIOUS}'s gradient", rtol=row.tolerance)
