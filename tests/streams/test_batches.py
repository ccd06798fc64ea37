"""Batches give what one call gives, on every backend."""

from functools import partial

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import xpmetrics as xpm
from tests.support.oracle import assert_scores, bind_all
from tests.support.reference import GENERAL, on_device, sample

# One of each kind of statistic.
NAMES = ("rmse", "r2", "max_error", "pearson", "count")
ROWS = [row for row in GENERAL if str(row) in NAMES]


def fed(backend, accumulator, cuts, y_true, y_pred, **arrays):
    for start, stop in zip((0, *cuts), (*cuts, len(y_true)), strict=True):
        t, p = (backend.asarray(x[start:stop]) for x in (y_true, y_pred))
        accumulator.update(
            t, p, **on_device(backend, {n: x[start:stop] for n, x in arrays.items()})
        )
    return accumulator


def test_every_metric_that_can_stream_does(backend, engine, rng):
    rows = [row for row in GENERAL if not _is_refused(row)]
    assert len(rows) > 30
    t, p = sample(rng, 12)
    arrays = {"weights": rng.integers(0, 4, 12), "mask": rng.random(12) < 0.8}
    accumulator = fed(backend, xpm.Accumulator(bind_all(backend, rows)), (4, 8), t, p, **arrays)
    assert_scores(backend, accumulator.compute(), rows, t, p, **arrays)


def _is_refused(row):
    try:
        xpm.Suite(row.name, **row.options)
    except ValueError as error:
        return "cannot stream" in str(error)
    return False


@pytest.mark.parametrize(
    "axes",
    [
        {"axis": 0},
        {"axis": (-3, 2)},
        {"average_over": 0},
        {"average_over": 1},
        {"axis": (0, 2), "average_over": 0},
        {"axis": (0, 1), "average_over": 1},
    ],
    ids=str,
)
def test_axes(backend, engine, rng, axes):
    t, p = sample(rng, (8, 2, 5))
    arrays = {"sample_weight": rng.integers(0, 4, 8), "mask": rng.random((8, 1, 5)) < 0.9}
    accumulator = fed(backend, xpm.Accumulator(NAMES, **axes), (4,), t, p, **arrays)
    assert_scores(backend, accumulator.compute(), ROWS, t, p, **axes, **arrays)


@settings(max_examples=10)
@given(data=st.data())
def test_any_split_and_merge_order_equals_one_call(backend, engine, data):
    t, p = sample(np.random.default_rng(0), 24)
    t, p = t + 1024, p + 1024
    t, p = backend.stored(t), backend.stored(p)
    # Parts are told apart by masks, so that one compiled shape serves them all.
    parts = np.array(data.draw(st.lists(st.integers(0, 5), min_size=24, max_size=24)))
    suite, inputs = xpm.Suite(NAMES), (backend.asarray(t), backend.asarray(p))
    states = [suite.update({}, *inputs, mask=backend.asarray(parts == part)) for part in range(6)]
    while len(states) > 1:
        first, second, *states = data.draw(st.permutations(states))
        states.append(suite.merge(first, second))
    assert_scores(backend, suite.compute(states[0]), ROWS, t, p)


@pytest.mark.backends("numpy", "torch", "strict", "cupy")
@given(cuts=st.lists(st.integers(0, 24), max_size=6).map(sorted))
def test_any_batch_sizes_equal_one_call(backend, engine, cuts):
    t, p = sample(np.random.default_rng(0), 24)
    assert_scores(backend, fed(backend, xpm.Accumulator(NAMES), cuts, t, p).compute(), ROWS, t, p)


def test_folds_are_pooled_not_averaged(backend, engine):
    accumulator = fed(backend, xpm.Accumulator("rmse"), (2,), np.zeros(4), np.array([1.0, 1, 3, 3]))
    backend.assert_close(accumulator.compute()["rmse"], 5**0.5)


def test_small_errors_after_a_large_one_are_not_lost(backend, engine):
    accumulator = xpm.Accumulator("mse")
    zero, one, large = (backend.asarray([x], "float32") for x in (0, 1, 4096))
    accumulator.update(zero, large)
    for _ in range(2000):
        accumulator.update(zero, one)
    backend.assert_close(accumulator.compute()["mse"], (4096**2 + 2000) / 2001, dtype="float32")


def test_r2_per_column_does_not_drift(backend, engine):
    t = backend.asarray(np.tile([[299, 299], [301, 301]], (5000, 1)), "float32")
    accumulator = xpm.Accumulator("r2", axis=0)
    for _ in range(100):
        accumulator.update(t, t + 1)
    backend.assert_close(accumulator.compute()["r2"], [0, 0], dtype="float32", scale=1)


def test_an_empty_first_batch_changes_nothing(backend, engine):
    t, p = np.array([1.0, 2, 3, 4]), np.array([1.0, 3, 2, 4])
    accumulator = fed(backend, xpm.Accumulator("pearson"), (0,), t, p)
    backend.assert_close(accumulator.compute()["pearson"], 0.8)


def test_a_bad_value_outlasts_later_batches(backend, engine):
    t, p = np.arange(6.0), np.array([0, np.nan, 9, 9, 9, 9])
    for score in fed(backend, xpm.Accumulator(NAMES), (2, 4), t, p).compute().values():
        backend.assert_close(score, np.nan)


def test_init_is_empty_and_has_the_form_of_later_states(backend, rng):
    suite, t = xpm.Suite(["mse", "count"], axis=0), backend.asarray(np.ones((4, 3)), "float32")
    empty = suite.init(t, t)
    forms = [{k: (x.shape, x.dtype) for k, x in s.items()} for s in (empty, suite.update({}, t, t))]
    assert forms[0] == forms[1]
    backend.assert_close(suite.compute(empty)["mse"], [np.nan] * 3, dtype="float32")
    backend.assert_close(suite.compute(empty)["count"], [0] * 3, dtype="float32")


def test_update_leaves_the_old_state_as_it_was(backend, engine):
    suite, t = xpm.Suite("mae"), backend.asarray([1.0, 2.0])
    state = suite.update({}, t, t + 1)
    backend.assert_close(suite.compute(suite.update(state, t, t + 3))["mae"], 2)
    backend.assert_close(suite.compute(state)["mae"], 1)


@pytest.mark.backends(float64=True)
def test_the_result_has_the_widest_dtype_of_any_batch(backend):
    accumulator = xpm.Accumulator("mae")
    for dtype in ("float32", "float64", "float32"):
        accumulator.update(backend.asarray([0], dtype), backend.asarray([1], dtype))
    backend.assert_close(accumulator.compute()["mae"], 1, dtype="float64")


def test_batches_may_differ_in_dtype_container_and_axes(backend, engine):
    accumulator = xpm.Accumulator("r2")
    accumulator.update(np.uint8([10]), np.uint8([12]))
    accumulator.update(backend.asarray([[20]], "int16"), backend.asarray([18], "float32"))
    accumulator.update(np.ma.masked_invalid([np.nan, 30]), (0, 33))
    accumulator.update(backend.asarray(40.0), 37)
    backend.assert_close(accumulator.compute()["r2"], 0.948)


def test_host_batches_and_states_follow_the_device(backend, engine):
    accumulator, on_host = xpm.Accumulator("mae"), xpm.Accumulator("mae")
    on_host.update([0.0], [6.0])
    accumulator.update([0.0], [1.0])
    accumulator.update(backend.asarray([0.0]), backend.asarray([2.0]))
    accumulator.update([0.0], [3.0])
    accumulator.merge(on_host)
    on_host.merge(accumulator)
    backend.assert_close(accumulator.compute()["mae"], 3)
    backend.assert_close(on_host.compute()["mae"], 3.6)


def test_constant_arrays_serve_every_batch(backend, engine):
    metrics = {"plain": "mae", "weighted": partial(xpm.mae, weights=np.array([[1.0, 3, 9]]))}
    accumulator = xpm.Accumulator(metrics, mask=backend.asarray([[True, True, False]]))
    errors = np.array([[1.0, 2, 100], [3, 4, 100], [5, 6, 100]])
    scores = fed(backend, accumulator, (1, 2), 0 * errors, errors).compute()
    backend.assert_close(scores["plain"], 3.5)
    backend.assert_close(scores["weighted"], 3.75)


def test_a_constant_may_be_a_list_of_layers(backend):
    # Unit vectors at right angles differ by 1 in each of two channels.
    t, p = (
        [backend.asarray(np.eye(n)[side].reshape(1, n, 1, 1)) for n in (2, 3)] for side in (0, 1)
    )
    accumulator = xpm.Accumulator("lpips", layout="NCHW", channel_weights=[[1, 2], [4, 8, 16]])
    for _ in range(3):
        accumulator.update(t, p)
    backend.assert_close(accumulator.compute()["lpips"], 15 / (1 + 1e-10) ** 2)


@pytest.mark.parametrize("time_axis", [0, 1])
def test_forecasts_stream_by_time_or_by_series(backend, engine, rng, time_axis):
    (t, p), (history, _) = sample(rng, (6, 4)), sample(rng, (6, 4))
    errors, naive = np.abs(p - t), np.abs(np.diff(history, axis=time_axis))
    constant, per_batch = [{"y_train": history}, {}][:: -1 if time_axis else 1]
    accumulator = xpm.Accumulator("mase", time_axis=time_axis, **constant)
    score = fed(backend, accumulator, (3,), t, p, **per_batch).compute()["mase"]
    backend.assert_close(score, np.mean(errors.mean(time_axis) / naive.mean(time_axis)))


@pytest.mark.backends(float64=True)
def test_a_wider_batch_widens_the_result_whatever_ran_before(backend, engine):
    for _ in range(2):
        accumulator = xpm.Accumulator("count")
        for dtype in ("float32", "float32", "float64", "float64"):
            accumulator.update(*[backend.asarray(np.ones(3, dtype))] * 2)
        backend.assert_close(accumulator.compute()["count"], 12, dtype="float64")
