"""Long arrays take other forms of their sums and logarithms, which must hold the same bounds."""

import numpy as np
import pytest

import xpmetrics as xpm
from tests.support.oracle import assert_scores, bind_all
from tests.support.reference import GENERAL

LENGTH = 8193
CURVED = [row for row in GENERAL if row.name in ("msle", "log_cosh", "tweedie_deviance")]


@pytest.mark.parametrize("dtype", [None, "float32"])
def test_one_error_repeated(backend, engine, dtype):
    """No rounding can average out. A row has one error, on either side of each series' reach."""
    errors = np.concatenate([np.logspace(-6, 1.5, 16), np.linspace(0.1, 0.7, 13)])
    t = np.concatenate([np.full(len(errors), 1.3), 0.7 + errors])[:, None]
    p = np.concatenate([1.3 * (1 + errors), np.full(len(errors), 0.7)])[:, None]
    arrays = [backend.asarray(np.repeat(x, LENGTH, axis=1), dtype) for x in (t, p)]
    for row in CURVED:
        scores = xpm.evaluate(*arrays, bind_all(backend, [row]), axis=1)
        stored = [backend.stored(x, dtype) for x in (t, p)]
        assert_scores(backend, scores, [row], *stored, dtype=dtype, axis=1)


def test_squares_that_underflow(backend, engine):
    errors = np.array([0, 1e-170 if backend.float64 else 1e-20, 3, np.inf, np.nan])
    pred = backend.asarray(np.repeat(errors[:, None], LENGTH, axis=1))
    truth = backend.asarray(np.zeros(pred.shape))
    lost = 1e-40 if engine == "compiled" and not backend.float64 else np.nan  # It has float64.
    backend.assert_close(xpm.mse(truth, pred, axis=1), [0, lost, 9, np.inf, np.nan])
    backend.assert_close(xpm.max_error(truth, pred, axis=1), backend.stored(errors))


@pytest.mark.backends("jax")
def test_gradients(backend, rng):
    import jax

    t, p = (backend.stored(x) for x in rng.uniform(0.5, 2, (2, 2, LENGTH)))
    t[0] = p[0]  # A perfect row is read again, to tell it from one that underflowed.
    slopes = {
        xpm.mse: 2 * (p - t),
        xpm.log_cosh: np.tanh(p - t),
        xpm.msle: 2 * np.log((1 + p) / (1 + t)) / (1 + p),
    }
    for metric, slope in slopes.items():
        found = jax.vmap(jax.grad(metric, 1))(backend.asarray(t), backend.asarray(p))
        assert np.linalg.norm(found * LENGTH - slope) < 1e-5 * np.linalg.norm(slope)
