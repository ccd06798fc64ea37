"""Inputs on which a gradient is easily lost, with their right values."""

from functools import partial

import numpy as np
import pytest

import xpmetrics as xpm

pytestmark = pytest.mark.backends("torch", "jax")

OF_ORDER = [xpm.median_absolute_error, partial(xpm.error_quantile, quantile=0.9), xpm.max_error]


@pytest.mark.backends(float64=True)
@pytest.mark.parametrize("metric", OF_ORDER, ids=["median", "quantile", "max"])
def test_an_order_statistic_of_members_or_long_integers_has_a_whole_gradient(
    backend, engine, metric
):
    for seed in range(4):
        rng = np.random.default_rng(seed)
        t, members = 280 + rng.standard_normal(101), 280 + rng.standard_normal((101, 10))
        long = 2**60 + rng.integers(0, 10**6, 101)
        for true, pred, options in [(t, members, {"member_axis": 1}), (long, long[::-1] * 1.0, {})]:
            found = backend.grad(partial(metric, backend.asarray(true), **options))(
                backend.asarray(pred)
            )
            assert abs(backend.to_numpy(found)).sum() == pytest.approx(1, 1e-12)


@pytest.mark.parametrize(
    ("options", "right"),
    [
        ({}, [0, 1 / 3, -1 / 3, 0, 1 / 3]),
        ({"weights": np.float32([1, 1, 2, 1, 1])}, [0, 1 / 3, -1 / 3, 0, 1 / 3]),
        ({"mask": np.array([1, 1, 1, 1, 0], bool)}, [0, 1 / 2, -1 / 2, 0, 0]),
        ({"group_ids": np.int32([0, 0, 0, 0, 1]), "num_groups": 2}, [0, 1 / 2, -1 / 2, 0, 1]),
    ],
    ids=["plain", "weights", "mask", "groups"],
)
def test_errors_that_tie_for_the_median_share_its_gradient(backend, engine, options, right):
    t, p = backend.asarray(np.zeros(5)), backend.asarray([1.0, 2, -2, 5, 2])
    found = backend.grad(lambda p: xpm.median_absolute_error(t, p, **options).sum())(p)
    backend.assert_close(found, right, scale=1)


@pytest.mark.engines("compiled", "cuda")
@pytest.mark.parametrize("noise", [1e-5, 1e-4, 1e-2])
def test_pearson_of_a_nearly_perfect_prediction_in_float32(backend, engine, noise):
    for seed in range(5):
        t, errors = np.random.default_rng(seed).standard_normal((2, 20_000))
        t, p = (backend.asarray(x, "float32") for x in (t, t + noise * errors))
        found = backend.to_numpy(backend.grad(partial(xpm.pearson, t))(p))
        t, p = (x - x.mean() for x in (backend.to_numpy(each).astype(float) for each in (t, p)))
        right = (t - p * (t @ p) / (p @ p)) / np.sqrt((t @ t) * (p @ p))
        assert np.linalg.norm(found - right) <= 1e-5 * np.linalg.norm(right)


@pytest.mark.engines("compiled", "cuda")
def test_ssim_of_windows_whose_mean_cancels(backend, engine):
    t = np.tile(np.float32([300.025, -299.975]), (16, 16))
    p = t + np.float32(0.02)
    score = partial(xpm.ssim, backend.asarray(t), data_range=1)
    backend.assert_close(score(backend.asarray(p)), 0.468438, dtype="float32", tolerance=1e-5)
    found = backend.to_numpy(backend.grad(score)(backend.asarray(p)))
    step = 1e-6 * found / np.linalg.norm(found)
    ahead, behind = (
        xpm.ssim(t.astype(float), p + x.astype(float), data_range=1) for x in (step, -step)
    )
    assert (ahead - behind) / 2e-6 == pytest.approx(np.linalg.norm(found), 1e-4)


def test_a_bad_pixel_in_no_window_that_counts(backend, engine, rng):
    t, p = rng.random((2, 8, 9))
    score = partial(xpm.ssim, mask=np.arange(9)[None] != 1, data_range=1, window_size=3)
    right = backend.to_numpy(backend.grad(partial(score, backend.asarray(t)))(backend.asarray(p)))
    t[3, 0], p[5, 0] = np.inf, np.nan
    found = backend.grad(partial(score, backend.asarray(t)))(backend.asarray(p))
    backend.assert_close(found, right, scale=abs(right).max())
