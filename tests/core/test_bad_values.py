"""A bad value gives NaN, never a plausible number, and spoils only its own slice."""

import numpy as np
import pytest

import xpmetrics as xpm
from tests.support.oracle import bind_all, check_rows
from tests.support.reference import GENERAL, TABLE, affordable, sample

SIZE = 37


@pytest.mark.parametrize("value", [np.nan, 0.0, -0.5, -1.0, -7.0])
@pytest.mark.parametrize("side", [0, 1, slice(None)], ids=["truth", "prediction", "both"])
def test_nan_and_the_edges_of_each_domain(backend, engine, side, value, rng):
    pair = np.array(sample(rng, SIZE))
    pair[side, 5] = value
    check_rows(backend, GENERAL, *pair)


@pytest.mark.parametrize("weight", [np.nan, -1.0])
def test_a_bad_weight_spoils_its_own_slice(backend, engine, weight, rng):
    weights = np.ones((4, 3, 5))
    weights[1, 2, 3] = weight
    t, p = sample(rng, weights.shape)
    check_rows(backend, affordable(backend), t, p, axis=-1, weights=weights)


def test_nan_spoils_its_own_slice_and_any_average_of_it(backend, engine, rng):
    t, p = sample(rng, (4, 3, 5))
    p[1, 2, 3] = np.nan
    check_rows(backend, affordable(backend), t, p, axis=0)
    check_rows(backend, affordable(backend), t, p, average_over=0, mask=np.ones(t.shape, bool))


@pytest.mark.parametrize("keywords", [{}, {"average_over": 0}], ids=str)
def test_a_negative_sample_weight(backend, engine, keywords):
    t, weights = backend.asarray(np.ones((3, 2))), backend.asarray([2.0, -1.0, 2.0])
    backend.assert_close(xpm.mse(t, t + 1, sample_weight=weights, **keywords), np.nan)


def test_two_negative_weights_do_not_make_a_positive_one(backend, engine):
    t, weights = backend.asarray([1.0, 2.0]), backend.asarray([1.0, -1.0])
    backend.assert_close(xpm.mse(t, t + 1, weights=weights, sample_weight=weights), np.nan)


def test_nan_in_a_mask_selects_nothing(backend, engine):
    """Land and sea masks often hold 1 and NaN."""
    t, p = backend.asarray([0.0, 0.0]), backend.asarray([2.0, 5.0])
    backend.assert_close(xpm.mse(t, p, mask=backend.asarray([-1.0, np.nan])), 4)


def test_a_masked_bad_weight_has_no_effect(backend, engine):
    t, p = backend.asarray([0.0, 0.0, 0.0]), backend.asarray([2.0, 5.0, 5.0])
    weights, mask = backend.asarray([1.0, np.nan, -1.0]), backend.asarray([True, False, False])
    backend.assert_close(xpm.mse(t, p, weights=weights, mask=mask), 4)


def test_the_cosine_of_a_pole_counts_as_zero(backend, engine):
    weights = np.cos(np.radians(np.array([-90, -60, 0, 60, 90], np.float32)))
    assert weights[0] < 0
    t, p = backend.asarray(np.zeros(5)), backend.asarray([1e6, 1, 1, 1, np.nan])
    scores = xpm.evaluate(t, p, ["mse", "max_error", "count"], weights=backend.asarray(weights))
    for name, value in {"mse": 1, "max_error": 1, "count": 3}.items():
        backend.assert_close(scores[name], value)


@pytest.mark.parametrize("position", [0, 5])
def test_infinity_follows_ieee_in_sums_and_spoils_centred_scores(backend, engine, position, rng):
    t, p = sample(rng, SIZE)
    p[position] = np.inf
    scores = xpm.evaluate(backend.asarray(t), backend.asarray(p), bind_all(backend, GENERAL))
    for name in ["mse", "rmse", "mae", "sse", "max_error", "bias", "mape", "huber", "log_cosh"]:
        backend.assert_close(scores[name], np.inf)
    for name in ["error_std", "explained_variance", "pearson", "concordance"]:
        backend.assert_close(scores[name], np.nan)
    backend.assert_close(scores["count"], SIZE)

    scores = xpm.evaluate(backend.asarray(p), backend.asarray(t), bind_all(backend, GENERAL))
    backend.assert_close(scores["bias"], -np.inf)
    for name in ["r2", "nrmse", "nmse"]:
        backend.assert_close(scores[name], np.nan)


def test_omit_keeps_infinities(backend, engine):
    t, p = backend.asarray([0.0, 0.0, 0.0]), backend.asarray([1.0, np.inf, np.nan])
    backend.assert_close(xpm.mse(t, p, nan_policy="omit"), np.inf)


@pytest.mark.parametrize(
    ("shape", "keywords"),
    [((0,), {}), ((0, 3), {"axis": 0}), ((0, 3), {"axis": 1}), ((0, 3), {"average_over": 0})],
    ids=str,
)
def test_empty_input(backend, engine, shape, keywords):
    check_rows(backend, affordable(backend), np.ones(shape), np.ones(shape), **keywords)


def test_everything_masked(backend, engine, rng):
    t, p = sample(rng, (4, 3, 5))
    check_rows(backend, affordable(backend), t, p, average_over=0, mask=np.zeros(t.shape, bool))


@pytest.mark.parametrize("row", [row for row in TABLE if row.series], ids=str)
def test_a_series_with_nothing_to_score(backend, engine, row):
    check_rows(backend, [row], np.ones(0), np.ones(0))
    check_rows(backend, [row], np.ones(3), np.full(3, np.nan), nan_policy="omit")


def test_a_single_value_without_axes(backend, engine):
    backend.assert_close(xpm.rmse(backend.asarray(1.0), backend.asarray(4.0)), 3)


def test_raise_names_the_input_that_holds_nan(backend, engine):
    clean, holed = backend.asarray([1.0, 2.0]), backend.asarray([3.0, np.nan])
    with pytest.raises(ValueError, match="y_pred"):
        xpm.mse(clean, holed, nan_policy="raise")
    with pytest.raises(ValueError, match="y_true"):
        xpm.mse(holed, clean, nan_policy="raise")


@pytest.mark.parametrize("keyword", ["mask", "weights", "sample_weight"])
def test_raise_ignores_what_is_not_scored(backend, engine, keyword):
    t, p = backend.asarray([1.0, 2.0]), backend.asarray([3.0, np.nan])
    score = xpm.mse(t, p, nan_policy="raise", **{keyword: backend.asarray([1.0, 0.0])})
    backend.assert_close(score, 4)
