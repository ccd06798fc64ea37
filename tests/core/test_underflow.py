"""Products that are too small for the widest float give NaN, and never a score.

The compiled engine has float64 even where its arrays' library has not, and so loses nothing there.
"""

from functools import partial

import numpy as np
import pytest

import xpmetrics as xpm

SQUARED = ["mse", "rmse", "r2", "explained_variance", "nrmse", "error_std", "pearson", "huber"]


def tiny(backend):
    """A size whose square underflows."""
    return 1e-170 if backend.float64 else 1e-20


def assert_nan(backend, scores):
    for score in scores.values():
        backend.assert_close(score, np.full(score.shape, np.nan))


def computes_wider(backend, engine):
    return engine == "compiled" and not backend.float64


def assert_nan_or_exact(backend, engine, score, *arrays):
    scores = score(*arrays)
    if not computes_wider(backend, engine):
        return assert_nan(backend, scores)
    for name, exact in score(*(backend.to_numpy(x).astype(float) for x in arrays)).items():
        backend.assert_close(scores[name], exact, scale=1e-38)  # The least normal float32.


@pytest.mark.parametrize("groups", [{}, {"group_ids": np.arange(64) % 2, "num_groups": 2}], ids=len)
def test_tiny_data(backend, engine, rng, groups):
    true, pred = rng.normal(size=(2, 64)) * tiny(backend) / 10
    pair = [*map(backend.asarray, (true, pred))]
    scores = xpm.evaluate(*pair, [*SQUARED, "mae"], **groups)
    errors = abs(backend.stored(pred) - backend.stored(true))
    backend.assert_close(scores.pop("mae"), errors.reshape(-1, 2).mean(0 if groups else None))
    assert_nan_or_exact(backend, engine, lambda *x: xpm.evaluate(*x, SQUARED, **groups), *pair)


@pytest.mark.parametrize(
    "formula",
    [lambda xp, t, p: (p - t) ** 2 / 2, lambda xp, t, p: xp.where(p > t, (p - t) ** 2, 0)],
    ids=["quotient", "choice"],
)
def test_a_users_formula(backend, engine, formula):
    metric = xpm.mean_metric(formula)
    true, pred = backend.asarray(np.zeros((3, 2))), np.array([[0, 0], [1, 1], [0, 0]])
    pred = backend.asarray(pred * tiny(backend))
    backend.assert_close(metric(true, pred, axis=1)[::2], [0, 0])
    assert_nan_or_exact(backend, engine, lambda *x: {"": metric(*x, axis=1)[1]}, true, pred)


def test_tiny_weights(backend, engine, rng):
    true = rng.normal(size=1000)
    pair = [*map(backend.asarray, (true, true + rng.normal(0, 0.01, 1000)))]
    weights = backend.asarray(np.full(1000, np.exp(-705 if backend.float64 else -85)))

    def score(true, pred, weights):
        return xpm.evaluate(true, pred, ["rmse", "r2", "mae"], weights=weights)

    assert_nan_or_exact(backend, engine, score, *pair, weights)
    stream = xpm.Accumulator(["rmse", "mae"])  # A state has only the library's own floats.
    stream.update(*pair, weights=weights)
    assert_nan(backend, stream.compute())


def test_zero_stays_zero_and_a_few_lost_terms_do_no_harm(backend, engine):
    small = tiny(backend)
    true = backend.asarray([[1.0, 2, 3], [0, 0, 0], [0, 0, 0]])
    pred = backend.asarray([[1.0, 2, 3], [0, 0, 0], [small, -small, 3]])
    scores = xpm.evaluate(true, pred, ["mse", "r2"], axis=1, weights=backend.asarray([[1.0, 1, 2]]))
    backend.assert_close(scores["mse"], [0, 0, 4.5])
    backend.assert_close(scores["r2"], [1, 1, -np.inf])


def test_a_spread_that_underflows_between_batches(backend, engine):
    accumulator = xpm.Accumulator("explained_variance")
    for pair in np.array([[[1.0], [5]], [[2], [1]]]) * tiny(backend):
        accumulator.update(*map(backend.asarray, pair))
    assert_nan(backend, accumulator.compute())


def test_tiny_images_and_vectors(backend, engine):
    pair = [backend.asarray(np.full((2, 2, 2), x)) for x in (0.0, tiny(backend) / 1000)]
    options = {"layout": "HWC", "data_range": tiny(backend)}
    score = partial(xpm.evaluate, metrics=["psnr", "endpoint_error"], **options)
    assert_nan_or_exact(backend, engine, score, *pair)
