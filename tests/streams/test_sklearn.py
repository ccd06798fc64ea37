"""`xpmetrics.sklearn` beside scikit-learn's own scorers."""

import pickle
from functools import partial

import numpy as np
import pytest
import sklearn
from sklearn import metrics as peers
from sklearn.datasets import load_diabetes, load_linnerud
from sklearn.kernel_ridge import KernelRidge
from sklearn.linear_model import Ridge
from sklearn.model_selection import (
    GridSearchCV,
    GroupKFold,
    TimeSeriesSplit,
    cross_val_predict,
    cross_val_score,
)

import xpmetrics as xpm
from xpmetrics.sklearn import cross_evaluate, scorer

X, Y = load_diabetes(return_X_y=True)
WEIGHT = 1 + np.arange(len(Y)) % 3


@pytest.mark.parametrize("load", [load_diabetes, load_linnerud])
@pytest.mark.parametrize(
    ("ours", "theirs"),
    [("rmse", "neg_root_mean_squared_error"), ("r2", "r2"), (xpm.mae, "neg_mean_absolute_error")],
)
def test_a_search_picks_the_same_model(load, ours, theirs):
    data, grid = load(return_X_y=True), {"alpha": [1e-3, 0.1, 10, 1e4]}
    found, peer = (
        GridSearchCV(Ridge(), grid, scoring=s, cv=3).fit(*data) for s in (scorer(ours), theirs)
    )
    assert found.best_params_ == peer.best_params_
    scores = [search.cv_results_["mean_test_score"] for search in (found, peer)]
    np.testing.assert_allclose(*scores, rtol=1e-12)
    assert pickle.loads(pickle.dumps(found)).score(*data) == pytest.approx(peer.score(*data))


def test_options_and_routed_sample_weights_reach_the_metric():
    peer = peers.make_scorer(peers.mean_pinball_loss, greater_is_better=False, alpha=0.9)
    with sklearn.config_context(enable_metadata_routing=True):
        model = Ridge().set_fit_request(sample_weight=False)
        scores = [
            cross_val_score(
                model,
                X,
                Y,
                scoring=each.set_score_request(sample_weight=True),
                params={"sample_weight": WEIGHT},
            )
            for each in (scorer("pinball", quantile=0.9), peer)
        ]
    np.testing.assert_allclose(*scores, rtol=1e-12)


@pytest.mark.parametrize(
    ("metric", "message"), [("bias", "cannot rank models"), (["mse", "mae"], "one scorer for each")]
)
def test_what_is_not_one_ordered_number_is_refused(metric, message):
    with pytest.raises(ValueError, match=message):
        scorer(metric)


def test_a_score_per_output_is_refused():
    data = load_linnerud(return_X_y=True)
    with pytest.raises(ValueError, match=r"mse has shape \(3,\)"):
        scorer("mse", axis=0)(Ridge().fit(*data), *data)


def test_folds_are_pooled():
    folds = {"cv": GroupKFold(3), "groups": np.arange(len(Y)) // 50}
    held_out = cross_val_predict(Ridge(), X, Y, **folds)
    scores = cross_evaluate(Ridge(), X, list(Y), ["rmse", "r2"], sample_weight=WEIGHT, **folds)
    expected = {
        "rmse": peers.root_mean_squared_error(Y, held_out, sample_weight=WEIGHT),
        "r2": peers.r2_score(Y, held_out, sample_weight=WEIGHT),
    }
    assert scores == pytest.approx(expected, rel=1e-12)


def test_outputs_are_averaged_unless_told_otherwise():
    x, y = load_linnerud(return_X_y=True)
    by_output = peers.r2_score(y, cross_val_predict(Ridge(), x, y), multioutput="raw_values")
    scores = cross_evaluate(Ridge(), x, y, {"mean": "r2", "each": partial(xpm.r2, axis=0)})
    np.testing.assert_allclose([scores["mean"], *scores["each"]], [by_output.mean(), *by_output])


def test_splits_need_not_cover_the_rows_and_a_history_is_not_split():
    errors = np.concatenate(
        [
            np.abs(Ridge().fit(X[train], Y[train]).predict(X[test]) - Y[test])
            for train, test in TimeSeriesSplit(3).split(X)
        ]
    )
    metrics = ["mase", "median_absolute_error"]
    scores = cross_evaluate(Ridge(), X, Y, metrics, cv=TimeSeriesSplit(3), y_train=Y)
    expected = [errors.mean() / np.abs(np.diff(Y)).mean(), np.median(errors)]
    np.testing.assert_allclose([*scores.values()], expected, rtol=1e-12)


def test_a_precomputed_kernel():
    model, kernel = KernelRidge(kernel="precomputed"), X @ X.T
    expected = peers.mean_squared_error(Y, cross_val_predict(model, kernel, Y))
    assert cross_evaluate(model, kernel, Y, "mse")["mse"] == pytest.approx(expected, rel=1e-12)


@pytest.mark.needs("pandas")
def test_data_frames():
    x, y = load_diabetes(return_X_y=True, as_frame=True)
    expected = pytest.approx(cross_evaluate(Ridge(), X, Y, "r2"))
    assert cross_evaluate(Ridge(), x, y.to_frame(), "r2") == expected
    with pytest.raises(ValueError, match="differ in their index"):
        cross_evaluate(Ridge(), x, y, "r2", sample_weight=y[::-1])


def test_targets_are_required():
    with pytest.raises(TypeError, match="y is None"):
        cross_evaluate(Ridge(), X, None, "mse")


def test_arrays_must_line_up_with_the_rows():
    with pytest.raises(ValueError, match=r"mask has shape \(5,\), but y has 442 rows"):
        cross_evaluate(Ridge(), X, Y, "mse", mask=np.ones(5))
