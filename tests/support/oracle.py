"""What a row of the reference table must score under any keywords, by plain loops over slices."""

from functools import lru_cache
from pickle import dumps, loads

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

import xpmetrics as xpm
from tests.support import exact
from tests.support.reference import on_device


def expected(row, y_true, y_pred, *, group_ids=None, num_groups=None, **keywords):
    """The exact score, and the size that its error is measured on, as float64 arrays."""
    if num_groups is not None:
        ids = np.reshape(group_ids, np.shape(group_ids) + (1,) * (y_true.ndim - np.ndim(group_ids)))
        masks = [np.where(ids == group, keywords.get("mask", 1), 0) for group in range(num_groups)]
        groups = [expected(row, y_true, y_pred, **keywords | {"mask": mask}) for mask in masks]
        return tuple(np.stack(parts) for parts in zip(*groups, strict=True))
    return _remembered(row, dumps((y_true, y_pred, keywords)))


@lru_cache(maxsize=4096)
def _remembered(row, arguments):
    # Each backend and engine of a run asks the same questions.
    y_true, y_pred, keywords = loads(arguments)
    with np.errstate(all="ignore"):
        return _expected(row, np.asarray(y_true), np.asarray(y_pred), **keywords)


def _expected(
    row,
    t,
    p,
    axis=None,
    average_over=(),
    weights=1.0,
    sample_weight=None,
    mask=True,
    nan_policy="propagate",
):
    reduced = normalize_axis_tuple(range(t.ndim) if axis is None else axis, t.ndim)
    averaged = normalize_axis_tuple(average_over, t.ndim)
    kept = [i for i in range(t.ndim) if i not in reduced]
    pooled = [i for i in reduced if i not in averaged]

    w = np.where(np.asarray(mask) != 0, np.asarray(weights, np.float64), np.zeros(t.shape))
    slice_weight = np.ones(t.shape)
    if sample_weight is not None:
        per_row = np.reshape(sample_weight, (-1,) + (1,) * (t.ndim - 1))
        w, slice_weight = (w, slice_weight * per_row) if 0 in averaged else (w * per_row, 1.0)
    w = np.where(slice_weight == 0, 0, w)
    if nan_policy == "omit":
        w = np.where(np.isnan(t) | np.isnan(p), 0, w)

    order = [*kept, *averaged, *pooled]
    arrays = [np.broadcast_to(x, t.shape).transpose(order) for x in (t, p, w, slice_weight)]
    shape = arrays[0].shape[: len(kept)]
    slices = list(np.ndindex(arrays[0].shape[len(kept) : len(kept) + len(averaged)]))
    values, scales = np.empty(shape), np.empty(shape)
    for index in np.ndindex(shape):
        parts = [[np.ravel(x[index + each]) for x in arrays] for each in slices]
        scored = [(*_score(row, t, p, w), share[0]) for t, p, w, share in parts if w.any()]
        if scored:
            value, scale, share = map(exact.numbers, zip(*scored, strict=True))
            values[index], scales[index] = exact.mean(value, share), exact.mean(scale, share)
        else:
            values[index], scales[index] = 0 if row.name == "count" else np.nan, 0
    return values, scales


def _score(row, t, p, w):
    t, p, w = (x[w != 0] for x in (t, p, w))
    if np.isnan(t).any() or np.isnan(p).any() or not np.all(row.domain(t, p) & (w > 0)):
        return np.nan, 0
    t, p, w = (exact.numbers(x.tolist()) for x in (t, p, w))
    value = row.formula(t, p, w)
    return value, max(abs(value), row.scale(t, p, w))


def exact_gradient(row, y_true, y_pred, weights, argument):
    """The gradient in the truth (`argument` 0) or the prediction (1), by central differences."""
    scored, step = np.flatnonzero(weights), exact.mp.mpf(10) ** -20
    arrays = [exact.numbers(x[scored].tolist()) for x in (y_true, y_pred, weights)]
    gradient = np.zeros(len(y_true))
    for position, nudge in zip(scored, np.eye(len(scored)) * step, strict=True):
        up, down = list(arrays), list(arrays)
        up[argument], down[argument] = arrays[argument] + nudge, arrays[argument] - nudge
        gradient[position] = (row.formula(*up) - row.formula(*down)) / (2 * step)
    return gradient


def assert_scores(backend, scores, rows, y_true, y_pred, *, dtype=None, **keywords):
    """Check a dict of scores by `str(row)` against host inputs, and name every row that fails."""
    failures = []
    for row in rows:
        value, scale = expected(row, y_true, y_pred, **keywords)
        try:
            allowed = {"scale": scale, "tolerance": row.tolerance}
            backend.assert_close(scores[str(row)], value, dtype=dtype, **allowed)
        except AssertionError as error:
            failures.append(f"{row}: {str(error).splitlines()[0]}")
    assert not failures, "\n".join(failures)


def bind_all(backend, rows):
    """The `metrics` argument of `evaluate`, `Suite` or `Accumulator` for these rows."""
    return {str(row): row.bind(backend) for row in rows}


def check_rows(backend, rows, y_true, y_pred, *, dtype=None, **keywords):
    """Score host data on a backend and check it: one row by its function, several by `evaluate`."""
    dtype = dtype or backend.widest
    t, p = backend.asarray(y_true, dtype), backend.asarray(y_pred, dtype)
    metrics, options = bind_all(backend, rows), on_device(backend, keywords)
    if len(rows) == 1:
        scores = {label: metric(t, p, **options) for label, metric in metrics.items()}
    else:
        scores = xpm.evaluate(t, p, metrics, **options)
    result = "float32" if dtype in ("bfloat16", "float16", "float32") else backend.widest
    assert_scores(backend, scores, rows, *map(backend.to_numpy, (t, p)), dtype=result, **keywords)
