"""MASE and RMSSE: each series over its own naive error, then the mean of the series."""

import numpy as np
import pytest

import xpmetrics as xpm
from tests.support.reference import sample

POWERS = {"mase": 1, "rmsse": 2}

both = pytest.mark.parametrize("name", POWERS)


def norm(name, errors):
    return np.nanmean(np.abs(errors) ** POWERS[name], axis=-1) ** (1 / POWERS[name])


def naive(name, history, season=1):
    return norm(name, history[..., season:] - history[..., :-season])


@pytest.fixture
def panel(rng):
    """Three series of very different sizes: truth, forecast and history, with time last."""
    sizes = np.array([[1], [64], [1 / 64]])
    return [x * sizes for x in (*sample(rng, (3, 6)), sample(rng, (3, 20))[0])]


@both
@pytest.mark.parametrize("time_axis", [0, -1])
def test_ragged_seasonal_histories(backend, engine, name, time_axis, panel):
    t, p, history = panel
    history[0, :7] = history[2, 15:] = history[1, 9] = np.nan
    right = np.mean(norm(name, p - t) / naive(name, history, season=4))
    t, p, history = (backend.asarray(np.moveaxis(x, -1, time_axis)) for x in (t, p, history))
    score = getattr(xpm, name)(t, p, y_train=history, season=4, time_axis=time_axis)
    backend.assert_close(score, right)


@both
def test_a_score_per_series(backend, engine, name, panel):
    t, p, history = map(backend.asarray, panel)
    scores = getattr(xpm, name)(t, p, y_train=history, time_axis=1, axis=1)
    backend.assert_close(scores, norm(name, panel[1] - panel[0]) / naive(name, panel[2]))


@both
def test_a_ready_scale_is_in_the_unit_of_the_data(backend, engine, name, panel):
    t, p, _ = panel
    scale = np.array([[2.0], [100.0], [0.125]])
    score = getattr(xpm, name)(
        backend.asarray(t), backend.asarray(p), scale=backend.asarray(scale), time_axis=1
    )
    backend.assert_close(score, np.mean(norm(name, p - t) / scale[:, 0]))


@both
def test_series_count_equally_however_many_steps_are_scored(backend, engine, name, panel):
    t, p, history = panel
    mask = np.arange(6) < np.array([[6], [2], [0]])
    errors = np.where(mask, p - t, np.nan)
    right = np.mean(norm(name, errors[:2]) / naive(name, history[:2]))
    history[2] = np.nan
    t, p, history, mask = map(backend.asarray, (t, p, history, mask))
    backend.assert_close(getattr(xpm, name)(t, p, y_train=history, time_axis=1, mask=mask), right)


@both
def test_sample_weight_weights_the_series(backend, engine, name, panel):
    shares = [0.5, 0.125, 3.0]
    right = np.average(norm(name, panel[1] - panel[0]) / naive(name, panel[2]), weights=shares)
    t, p, history, shares = map(backend.asarray, (*panel, shares))
    score = getattr(xpm, name)(t, p, y_train=history, time_axis=1, sample_weight=shares)
    backend.assert_close(score, right)


@both
@pytest.mark.parametrize(
    ("history", "forecast", "right"),
    [
        ([5, 5, 5], 5, 0),
        ([5, 5, 5], 6, np.inf),
        ([np.nan, 5, np.nan], 6, np.nan),
        ([5, np.inf, 5], 6, np.nan),
    ],
    ids=["flat and hit", "flat and missed", "no pair of steps", "infinite"],
)
def test_a_history_without_a_naive_error(backend, engine, name, history, forecast, right):
    t, p, history = (backend.asarray(x, backend.widest) for x in ([5], [forecast], history))
    backend.assert_close(getattr(xpm, name)(t, p, y_train=history), right)


@both
@pytest.mark.parametrize(("scale", "right"), [(-1.0, np.nan), (np.inf, np.nan), (-0.0, np.inf)])
def test_a_scale_that_is_not_positive_and_finite(backend, engine, name, scale, right):
    t, p, scale = map(backend.asarray, ([1.0], [2.0], [scale]))
    backend.assert_close(getattr(xpm, name)(t, p, scale=scale), right)


def test_an_integer_history_does_not_wrap(backend, engine):
    t, p, history = (backend.asarray(x, "uint8") for x in ([10], [200], [200, 100, 200]))
    backend.assert_close(xpm.mase(t, p, y_train=history), 1.9)


def test_beside_pooled_metrics_in_one_call(backend, engine, panel):
    t, p, history = map(backend.asarray, panel)
    scores = xpm.evaluate(t, p, ["mase", "rmsse", "rmse"], y_train=history, time_axis=1)
    errors = panel[1] - panel[0]
    backend.assert_close(scores["rmse"], norm("rmsse", errors.ravel()))
    for name in POWERS:
        backend.assert_close(scores[name], np.mean(norm(name, errors) / naive(name, panel[2])))


@both
@pytest.mark.parametrize(
    ("keywords", "named"),
    [
        ({"time_axis": 1}, "y_train"),
        ({"y_train": np.ones((3, 9))}, "time_axis"),
        ({"y_train": np.ones((3, 9)), "time_axis": 2}, "time_axis"),
        ({"y_train": np.ones((3, 9)), "scale": np.ones((3, 1)), "time_axis": 1}, "scale"),
        ({"y_train": np.ones((2, 9)), "time_axis": 1}, "y_train"),
        ({"y_train": np.ones(9), "time_axis": 1}, "y_train"),
        ({"y_train": np.ones((3, 9)), "season": 0, "time_axis": 1}, "season"),
        ({"y_train": np.ones((3, 9)), "season": 1.5, "time_axis": 1}, "season"),
        ({"y_train": np.ones((3, 9)), "season": 9, "time_axis": 1}, "season"),
        ({"scale": np.ones(3), "time_axis": 1}, "scale"),
    ],
)
def test_refusals(name, keywords, named):
    with pytest.raises((TypeError, ValueError), match=named):
        getattr(xpm, name)(np.ones((3, 6)), np.ones((3, 6)), **keywords)


@pytest.mark.backends("torch")
def test_vmap_over_the_series(backend, panel):
    scores = backend.vmap(lambda t, p, history: xpm.mase(t, p, y_train=history))
    right = norm("mase", panel[1] - panel[0]) / naive("mase", panel[2])
    backend.assert_close(scores(*map(backend.asarray, panel)), right)
