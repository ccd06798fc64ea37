"""Every resampled score equals that of the drawn samples, copied out and scored by `evaluate`."""

import numpy as np
import pytest
import scipy.stats

import xpmetrics as xpm
from tests.analysis.test_mean_metric import lopsided, lopsided_untraced
from tests.support.reference import GENERAL, on_device
from xpmetrics._analysis import intervals, reweighting, samples
from xpmetrics._analysis.draws import Draws

N, RESAMPLES = 12, 19
_random = np.random.default_rng(1)


def uniform(*shape):
    return _random.uniform(0.5, 4, shape).astype(np.float32).astype(np.float64)


ROWS, TABLE, IMAGES = (N,), (N, 5), (N, 2, 12, 12)
WEIGHT, MASK = uniform(N) * (np.arange(N) != 3), uniform(*TABLE) < 3.3
PER_SAMPLE = {"group_ids": np.array([0, 1, 2, 0, 1, 0, 0, -1, 1, 0, -7, 1]), "num_groups": 3}
PER_ELEMENT = {"group_ids": _random.integers(-1, 3, TABLE), "num_groups": 3}
PICTURES = {"layout": "NCHW", "data_range": 4.0}

ON_EVERY_BACKEND = [
    (["rmse", "r2", "max_error", "count", lopsided], ROWS, {"sample_weight": WEIGHT}),
    (["pearson", "mae"], TABLE, {"average_over": 1, "mask": MASK}),
    (["rmse", "max_error"], TABLE, {"average_over": 0, "sample_weight": WEIGHT, **PER_SAMPLE}),
    (["error_std", "max_error"], TABLE, PER_ELEMENT),
    (["median_absolute_error"], TABLE, {"axis": 0, "mask": MASK}),
    (["psnr"], IMAGES, PICTURES),
]
OTHERS = [
    ([lopsided_untraced], ROWS, {}),
    (["r2", "max_error"], TABLE, {"axis": (0, 1), "weights": uniform(1, 5), **PER_SAMPLE}),
    (["r2", "sse"], (N, 3, 2), {"axis": (0, 1), "average_over": 1}),
    (["rmse"], (N, 3, 2), {"average_over": (0, 2), "mask": uniform(N, 3, 2) < 2}),
    (["rmse"], TABLE, {"average_over": 0, **PER_ELEMENT}),
    (["rmse"], TABLE, {"average_over": 1, **PER_ELEMENT}),
    (["mae"], TABLE, {"group_ids": np.array([[0, 1, 1, 0, 1]]), "num_groups": 2}),
    (["mase"], TABLE, {"y_train": uniform(N, 9), "time_axis": 1, "sample_weight": WEIGHT}),
    (["rmse"], TABLE, {"average_over": 0, "average_weights": WEIGHT}),
    (["rmsse"], TABLE, {"y_train": uniform(9, 5), "time_axis": 0}),
    (["spearman", "d2_absolute_error"], ROWS, {"sample_weight": WEIGHT}),
    (["error_quantile"], ROWS, {"quantile": 0.8, **PER_SAMPLE}),
    (["error_quantile"], TABLE, {"average_over": 0, "sample_weight": WEIGHT, **PER_SAMPLE}),
    (["spearman"], TABLE, {"average_over": 1}),
    (["approx_error_quantile"], ROWS, {"quantile": 0.8, **PER_SAMPLE}),
    (["approx_error_quantile"], TABLE, {"average_over": 0}),
    (["approx_error_quantile"], (N, 9000), {"quantile": 0.9999, "sample_weight": WEIGHT}),
    (["ssim"], IMAGES, PICTURES | PER_SAMPLE),
    (["ssim"], IMAGES, PICTURES | {"reduction": "pooled", "sample_weight": WEIGHT}),
    (["psnr"], IMAGES, PICTURES | {"reduction": "pooled", "mask": uniform(N, 12, 12) < 3}),
    (["psnr"], (N, 2, 4, 4), {"layout": "NTHW", "data_range": 4.0}),
    (["depth_errors"], (N, 6, 6), {"layout": "NHW", "align": "median"}),
    (["depth_errors"], (N, 6, 6), {"layout": "NHW", "align": "median", "reduction": "pooled"}),
    (["endpoint_error"], IMAGES, {"layout": "NCHW"}),
    (["neighbor_correlation"], IMAGES, {"layout": "NCHW", "reduction": "pooled"}),
    (["edge_error_share"], IMAGES, {"layout": "NCHW", "reduction": "pooled"}),
    (["mpjpe"], (N, 5, 3), {"align": "procrustes"}),
]


@pytest.fixture
def resampled(monkeypatch):
    """The resampled values of each cell and score, in that order, as they reach the interval."""
    seen, real = [], intervals.limits

    def record(piece, *rest):
        seen.extend(piece.scores[1:].reshape(len(piece.scores) - 1, -1).T)
        return real(piece, *rest)

    monkeypatch.setattr(intervals, "limits", record)
    return seen


def by_copying(t, p, metrics, options):
    scores = []
    for picks in Draws(len(t), RESAMPLES, 0).picks(range(RESAMPLES)):
        drawn = {k: x[picks] if np.shape(x)[:1] == (len(t),) else x for k, x in options.items()}
        found = xpm.evaluate(t[picks], p[picks], metrics, **drawn)
        scores.append(np.stack(list(found.values()), axis=-1).ravel())
    return np.transpose(scores)


def check(backend, resampled, metrics, shape, options):
    t, p = np.random.default_rng(2).uniform(0.5, 4, (2, *shape)).astype("float32").astype(float)
    arrays, moved = map(backend.asarray, (t, p)), on_device(backend, options)
    found = xpm.bootstrap(*arrays, metrics, 0.9, RESAMPLES, **moved)
    tolerance = 1e-9 if backend.float64 else 1e-4
    np.testing.assert_allclose(resampled, by_copying(t, p, metrics, options), tolerance, tolerance)
    for label, score in xpm.evaluate(t, p, metrics, **options).items():
        backend.assert_close(found[label].estimate, score, scale=1)
        backend.assert_array(found[label].low, shape=score.shape)


@pytest.mark.parametrize(("metrics", "shape", "options"), ON_EVERY_BACKEND)
def test_on_every_backend(backend, resampled, metrics, shape, options):
    check(backend, resampled, metrics, shape, options)


@pytest.mark.backends("numpy")
@pytest.mark.parametrize(("metrics", "shape", "options"), OTHERS)
def test_other_layouts_and_families(backend, resampled, metrics, shape, options):
    check(backend, resampled, metrics, shape, options)


@pytest.mark.backends("numpy")
@pytest.mark.parametrize("row", GENERAL, ids=repr)
def test_every_metric(backend, resampled, row):
    check(backend, resampled, [row.name], ROWS, row.options)


def test_layers_of_features(resampled):
    t, p = ([uniform(N, 3, side, side) for side in (4, 2)] for _ in range(2))
    xpm.bootstrap(t, p, ["lpips"], 0.9, RESAMPLES, layout="NCHW", channel_weights="uniform")
    each = xpm.lpips(t, p, layout="NCHW", channel_weights="uniform", reduction="none")
    picks = Draws(N, RESAMPLES, 0).picks(range(RESAMPLES))
    np.testing.assert_allclose(resampled, [each[picks].mean(1)], rtol=1e-12)


@pytest.mark.parametrize(
    "truth",
    [
        1.7e9 + uniform(N),
        np.append(uniform(N - 1), 1e12),
        2**60 + np.arange(N),
        np.array([0.1] * (N - 5) + [0.7] * 5)[[0, -1, -2, 1]],  # Some resamples are constant.
    ],
    ids=["offset", "outlier", "wide integers", "two values"],
)
def test_centred_scores_do_not_cancel(resampled, truth):
    prediction, metrics = truth + np.arange(len(truth)) % 3, ["r2", "pearson", "error_std"]
    xpm.bootstrap(truth, prediction, metrics, 0.9, RESAMPLES)
    np.testing.assert_allclose(resampled, by_copying(truth, prediction, metrics, {}), 1e-10, 1e-10)


@pytest.mark.parametrize("shape", [(20_000,), (300, 40)], ids=["tall", "wide"])
def test_many_samples(resampled, shape):
    (t, p), metrics = uniform(2, *shape), ["max_error", "nmse"]
    xpm.bootstrap(t, p, metrics, 0.9, RESAMPLES, axis=0)
    np.testing.assert_allclose(resampled, by_copying(t, p, metrics, {"axis": 0}), rtol=1e-12)


def test_groups_and_slices_taken_in_pieces_give_the_same(monkeypatch):
    t, p = uniform(2, *TABLE)
    options = {"axis": 0, **PER_ELEMENT, "num_groups": 5, "resamples": 50}
    whole = xpm.bootstrap(t, p, ["rmse"], **options)["rmse"]
    monkeypatch.setattr(reweighting, "_MOST_SCORES", 100)
    monkeypatch.setattr(samples, "_MOST_NUMBERS", 2 * 6 * t.size)
    for key, value in xpm.bootstrap(t, p, ["rmse"], **options)["rmse"].items():
        np.testing.assert_allclose(value, whole[key], rtol=1e-9)


@pytest.mark.needs("llvmlite")
@pytest.mark.parametrize("size", [2, 2**14, 2**14 + 1, 40_003])
def test_both_engines_count_the_same_draws(monkeypatch, size):
    counts = []
    for engine in ("portable", "compiled"):
        monkeypatch.setenv("XPMETRICS_ENGINE", engine)
        counts.append(Draws(size, 9, 1).counts(range(9)))
    np.testing.assert_array_equal(*counts)


def test_counts_are_multinomial_across_stretches():
    size, runs = 40_000, 50
    counts = Draws(size, runs, 3).counts(range(runs))
    assert (counts.sum(axis=1) == size).all()
    assert 0.001 < scipy.stats.chisquare(counts.sum(axis=0)).pvalue < 0.999
    assert np.mean(counts == 0) == pytest.approx(np.exp(-1), abs=2e-3)
    # A stretch's total varies as a binomial's does.
    assert counts[:, : 2**14].sum(axis=1).std() == pytest.approx(98, rel=0.3)


@pytest.mark.parametrize("size", [3, 64, 1001, 2**14 + 1])
def test_draws_are_fair_and_the_same_in_any_runs(size):
    draws = Draws(size, 200, 7)
    for draw in (draws.counts, draws.swaps):
        whole = draw(range(200))
        np.testing.assert_array_equal(np.concat([draw(run) for run in draws.runs(7)]), whole)
        assert scipy.stats.chisquare(whole.sum(axis=0)).pvalue > 0.001
    assert (draws.counts(range(200)).sum(axis=1) == size).all()
    assert scipy.stats.binomtest(int(whole.sum()), whole.size).pvalue > 0.001


@pytest.mark.backends("torch")
@pytest.mark.parametrize("dtype", ["uint16", "uint32", "uint64"])
def test_unsigned_tensors_are_drawn_as_any_others(backend, rng, dtype):
    import torch

    pair = rng.integers(0, 60_000, (2, 40))
    tensors = (torch.from_numpy(x.astype(dtype)) for x in pair)
    found = xpm.bootstrap(*tensors, "median_absolute_error", seed=0)["median_absolute_error"]
    right = xpm.bootstrap(*pair, "median_absolute_error", seed=0)["median_absolute_error"]
    assert (float(found.low), float(found.high)) == pytest.approx((right.low, right.high))
