"""Laws that hold on any data. Sizes are few, so that JAX compiles each function once or twice."""

from itertools import pairwise

import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

import xpmetrics as xpm
from tests.support.oracle import assert_scores, bind_all, check_rows
from tests.support.reference import KINDS

SIZE = 12

# Multiples of 1/64 stay exact in float32 when shifted, or scaled by a power of two.
values = arrays(np.int64, SIZE, elements=st.integers(-(2**16), 2**16)).map(lambda x: x / 64)
floats = arrays(np.float32, SIZE, elements=st.floats(2**-20, 2**20, width=32)).map(np.float64)


def scores_of(backend, t, p, names):
    scores = xpm.evaluate(backend.asarray(t), backend.asarray(p), names)
    return [float(backend.to_numpy(scores[name])) for name in names]


@given(t=floats, p=floats)
def test_any_data_matches_exact_arithmetic(backend, engine, t, p):
    check_rows(backend, KINDS, t, p)


@given(t=values, p=values)
def test_norms_are_ordered(backend, engine, t, p):
    mae, rmse, largest = scores_of(backend, t, p, ["mae", "rmse", "max_error"])
    slack = 1 + 2 * backend.tolerance()
    assert mae <= rmse * slack
    assert rmse <= largest * slack
    assert rmse <= np.sqrt(SIZE) * mae * slack


@given(t=values, p=values)
def test_mse_is_squared_bias_plus_variance(backend, engine, t, p):
    mse, bias, spread = scores_of(backend, t, p, ["mse", "bias", "error_std"])
    assert bias**2 + spread**2 == pytest.approx(mse, rel=4 * backend.tolerance(), abs=0)


@given(t=values, p=values)
def test_squared_nrmse_is_one_minus_r2(backend, engine, t, p):
    nrmse, r2 = scores_of(backend, t, p, ["nrmse", "r2"])
    tolerance = 3 * backend.tolerance()
    assert nrmse**2 == pytest.approx(1 - r2, rel=tolerance, abs=tolerance)


@given(t=values, p=values, exponent=st.integers(-20, 20), shift=st.integers(-(2**16), 2**16))
def test_rmse_follows_the_scale_and_ignores_a_shift(backend, engine, t, p, exponent, shift):
    (plain,) = scores_of(backend, t, p, ["rmse"])
    factor = 2.0**exponent
    moved = xpm.rmse(backend.asarray((t + shift) * factor), backend.asarray((p + shift) * factor))
    backend.assert_close(moved, plain * factor)


@given(t=floats, p=floats, exponent=st.integers(-18, 18))
def test_rescaling_leaves_ratios_alone(backend, engine, t, p, exponent):
    names = ["mape", "smape", "wmape", "r2", "nrmse", "pearson", "concordance", "rmse_log"]
    plain = scores_of(backend, t, p, names)
    scaled = scores_of(backend, t * 2.0**exponent, p * 2.0**exponent, names)
    np.testing.assert_allclose(scaled, plain, rtol=backend.tolerance(), atol=backend.tolerance())


@pytest.mark.backends("torch", "jax")
@given(t=values, p=values)
def test_rmse_gradient_has_a_fixed_length(backend, t, p):
    assume((t != p).any())
    truth = backend.asarray(t)
    gradient = backend.grad(lambda p: xpm.rmse(truth, p))(backend.asarray(p))
    backend.assert_close(backend.xp.sum(gradient**2) ** 0.5, SIZE**-0.5)


@given(t=values, p=values, repeats=arrays(np.int32, SIZE, elements=st.integers(0, 4)))
def test_integer_weights_equal_repeated_rows(backend, engine, t, p, repeats):
    truth, prediction, weights = map(backend.asarray, (t, p, repeats))
    rows = [row for row in KINDS if row.name != "count"]
    scores = xpm.evaluate(truth, prediction, bind_all(backend, rows), sample_weight=weights)
    assert_scores(backend, scores, rows, np.repeat(t, repeats), np.repeat(p, repeats))


@given(t=values, p=values, keep=arrays(bool, SIZE), junk=st.floats(width=32))
def test_a_mask_equals_deleted_elements(backend, engine, t, p, keep, junk):
    truth, prediction = (backend.asarray(np.where(keep, x, junk)) for x in (t, p))
    scores = xpm.evaluate(truth, prediction, bind_all(backend, KINDS), mask=backend.asarray(keep))
    assert_scores(backend, scores, KINDS, t[keep], p[keep])


@given(t=values, p=values, cuts=st.lists(st.sampled_from([0, 4, 8]), max_size=4), data=st.data())
def test_any_split_and_merge_order_equals_one_call(backend, engine, t, p, cuts, data):
    suite = xpm.Suite(bind_all(backend, KINDS))
    states = []
    for start, stop in pairwise([0, *sorted(cuts), SIZE]):
        batch = backend.asarray(t[start:stop]), backend.asarray(p[start:stop])
        states.append(suite.update(suite.init(*batch), *batch))
    while len(states) > 1:
        first, second, *states = data.draw(st.permutations(states))
        states.append(suite.merge(first, second))
    assert_scores(backend, suite.compute(states[0]), KINDS, t, p)
