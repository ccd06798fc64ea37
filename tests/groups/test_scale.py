"""Accuracy and memory with many elements, many groups, or one group that holds nearly all."""

import math

import numpy as np
import pytest

import xpmetrics as xpm
from tests.support.memory import peak_bytes
from xpmetrics._stages import reduce
from xpmetrics._stages.lowering import EXECUTABLES

ROWS = 300_000


@pytest.fixture(params=["as masks", "one by one"])
def either_way(request, monkeypatch):
    """A fused engine reads a few groups as masks. This also has it take them as it does many."""
    if request.param == "one by one":
        monkeypatch.setattr(reduce, "_FEW_GROUPS", 0)
    EXECUTABLES.clear()
    yield
    EXECUTABLES.clear()


@pytest.mark.needs("pandas")
@pytest.mark.backends("numpy")
def test_against_pandas(engine, rng):
    import pandas as pd

    frame = pd.DataFrame({"t": rng.normal(size=ROWS), "shop": rng.integers(0, 50, ROWS)})
    frame["p"] = frame["t"] + rng.normal(size=ROWS)
    frame["size"] = (frame["p"] - frame["t"]).abs()
    shops = frame.groupby("shop")
    right = {
        "mae": shops["size"].mean(),
        "max_error": shops["size"].max(),
        "count": shops.size(),
        "median_absolute_error": shops["size"].median(),
        "pearson": shops["t"].corr(frame["p"]),
        "spearman": shops["t"].corr(frame["p"], method="spearman"),
    }
    scores = xpm.evaluate(frame["t"], frame["p"], [*right], group_ids=frame["shop"], num_groups=50)
    for name, values in right.items():
        np.testing.assert_allclose(scores[name], values, rtol=1e-12, err_msg=name)


@pytest.mark.parametrize("count", [3, 20_000])
def test_a_dominating_group_does_not_drift(backend, engine, count):
    ids = np.zeros(ROWS, int)
    ids[:count] = np.arange(count)
    t, p = backend.asarray(np.zeros(ROWS)), backend.asarray(np.full(ROWS, 0.1))
    score = xpm.sse(t, p, group_ids=backend.asarray(ids), num_groups=count)
    backend.assert_close(score, np.bincount(ids) * backend.stored(0.1) ** 2)


def test_long_groups_beside_short_empty_and_spoiled_ones(backend, engine, either_way, rng):
    shares = [0.4, 0.001, 0, 0.3, 0.2, 0, 0.099]
    ids, mask = rng.choice(len(shares), 20_000, p=shares), rng.random(20_000) < 0.9
    ids[ids == 6], errors = -1, backend.stored(rng.random(20_000))
    errors[~mask | (ids < 0)], errors[np.argmax(mask & (ids == 4))] = np.nan, np.nan
    t, p, given_ids, given_mask = map(backend.asarray, (np.zeros(20_000), errors, ids, mask))
    references = {"mae": np.mean, "max_error": np.max, "median_absolute_error": np.median}
    scores = xpm.evaluate(t, p, [*references], mask=given_mask, group_ids=given_ids, num_groups=6)
    members = [errors[mask & (ids == group)] for group in range(6)]
    for name, reference in references.items():
        backend.assert_close(scores[name], [reference(x) if x.size else np.nan for x in members])


@pytest.mark.parametrize("first_weight", [None, 1e-12])
def test_variance_on_an_offset_after_an_outlier(backend, engine, either_way, first_weight, rng):
    offset = 1.7e9 if backend.float64 else 1e4
    ids, weights = np.arange(3000) % 3, np.ones(3000)
    errors = backend.stored(ids * offset + np.where(ids == 2, 0.1, rng.normal(size=3000)))
    errors[:2], weights[:2] = [1e6, offset + 1e4], first_weight or 1
    options = {"weights": backend.asarray(weights)} if first_weight else {}
    t, p = backend.asarray(errors * 0), backend.asarray(errors)
    score = xpm.error_std(t, p, group_ids=backend.asarray(ids), num_groups=3, **options)

    def spread(values, weights):
        values = values - values[-1]
        mean = math.fsum(values * weights) / math.fsum(weights)
        return math.sqrt(math.fsum(weights * (values - mean) ** 2) / math.fsum(weights))

    backend.assert_close(score, [spread(errors[ids == k], weights[ids == k]) for k in range(3)])


@pytest.mark.parametrize("order", ["C", "F", "reversed"])
@pytest.mark.parametrize("axis", [0, (0, 1)])
@pytest.mark.backends("numpy")
def test_layouts(engine, either_way, order, axis, rng):
    errors, ids = rng.random((ROWS // 7, 7)), rng.integers(0, 5, ROWS // 7)
    errors = errors[::-1, ::-1] if order == "reversed" else np.asarray(errors, order=order)
    score = xpm.mae(errors * 0, errors, axis=axis, group_ids=ids, num_groups=5)
    np.testing.assert_allclose(score, [errors[ids == k].mean(axis) for k in range(5)], rtol=1e-12)


@pytest.mark.backends("numpy")
def test_threads_change_no_bit(engine, rng, monkeypatch):
    (t, p), ids = rng.random((2, ROWS)), rng.integers(0, 10, ROWS)
    results = []
    for threads in "12":
        monkeypatch.setenv("XPMETRICS_NUM_THREADS", threads)
        results.append(xpm.r2(t, p, group_ids=ids, num_groups=10))
    np.testing.assert_array_equal(*results)


@pytest.mark.parametrize("name", ["r2", "median_absolute_error"])
@pytest.mark.parametrize("keywords", [{"axis": (0, 1)}, {"average_over": 0}], ids=str)
@pytest.mark.backends("numpy")
def test_memory_is_that_of_elements_plus_groups(engine, name, keywords, rng):
    count = 20_000
    (t, p), ids = rng.random((2, count, 4)), rng.integers(0, count, count)

    def score():
        return xpm.evaluate(t, p, [name], group_ids=ids, num_groups=count, **keywords)

    score()
    assert peak_bytes(score) < 200 * (t.size + count)


@pytest.mark.backends("numpy", "torch", gpu=False)
def test_many_histograms_take_about_their_own_size(backend, engine, rng):
    count, state = 600, 600 * 67e3
    ids, errors = rng.permutation(count)[:400], rng.uniform(1, 9, 400)
    t, p, given = map(backend.asarray, (0 * errors, errors, ids))
    right = np.full(count, np.nan)
    right[ids] = errors
    accumulator, scores = xpm.Accumulator("approx_error_quantile", num_groups=count), []

    def call():
        scores.append(xpm.approx_error_quantile(t, p, group_ids=given, num_groups=count))

    call()
    assert peak_bytes(call) < 2 * state
    for half in (np.s_[:200], np.s_[200:]):
        accumulator.update(t[half], p[half], group_ids=given[half])
    for score in (scores[0], *accumulator.compute().values()):
        backend.assert_close(score, right, tolerance=0.01)
