"""Ensembles of any size, dtype, layout and container, and the peers' scores of them."""

import math

import numpy as np
import pytest

import xpmetrics as xpm
from tests.support.forecasts import KINDS, assert_scores, bound, check_rows
from xpmetrics._engines import networks

ROWS = KINDS["members"]
EAGER = pytest.mark.backends("numpy", "strict", "torch", "cupy")
FUSED = pytest.mark.engines("compiled", "cuda")


def by_pairs(t, x):
    """Each element's CRPS, and the gradient of that in its members."""
    error, pairs = x - t[..., None], (x - x[..., at, None] for at in range(x.shape[-1]))
    sizes, signs = sum(np.stack([abs(pair), np.sign(pair)]) for pair in pairs) / x.shape[-1]
    return np.mean(abs(error) - sizes / 2, -1), (np.sign(error) - signs) / x.shape[-1]


def tied(rng, *shape):
    return [rng.integers(-40, 40, each) / 8 for each in (shape[:-1], shape)]


@pytest.mark.parametrize("size", [*range(1, 36), 50, 65, 129, 257, 513])
def test_the_networks_sort(size, rng):
    given = np.vstack([rng.random((size, 50)), np.full(50, np.inf)])
    in_parts = [
        (min(places[a], size), min(places[b], size))
        for index, places in networks.in_parts(size)
        for a, b in networks.PARTS[index]
    ]
    for pairs in (networks.odd_even(size), in_parts):
        x = given.copy()
        for a, b in pairs:
            x[a], x[b] = np.minimum(x[a], x[b]), np.maximum(x[a], x[b])
        np.testing.assert_array_equal(x, np.sort(given, 0))


@pytest.mark.parametrize("size", [1, 50, 300])
def test_any_number_of_members(backend, engine, size, rng):
    t, x = tied(rng, 37, size)
    right = by_pairs(t, x)[0]
    x[5, size // 3], right[5] = np.nan, np.nan
    given = (backend.asarray(each, "float32") for each in (t, x))
    backend.assert_close(xpm.crps(*given, member_axis=1, axis=()), right, dtype="float32")


@pytest.mark.backends("torch", "jax")
@pytest.mark.parametrize("size", [1, 20, 130])
def test_tied_members_share_a_gradient(backend, engine, size, rng):
    t, x = tied(rng, 37, size)
    score = backend.grad(lambda x: xpm.crps(backend.asarray(t), x, member_axis=0))
    backend.assert_close(score(backend.asarray(x.T)), by_pairs(t, x)[1].T / 37, scale=1e-3)


@pytest.mark.backends("torch")
def test_passes_add_their_gradients_and_those_have_their_own(backend, engine, rng):
    import torch

    def loss(t, x):
        scale = {"scale": 2.0, "member_axis": 1}
        return sum(xpm.evaluate(t, x, ["crps", "spread_skill_ratio", "mase"], **scale).values())

    given = [torch.tensor(rng.normal(size=shape), requires_grad=True) for shape in (11, (11, 3))]
    assert torch.autograd.gradcheck(loss, given, fast_mode=True)
    assert torch.autograd.gradgradcheck(loss, given, fast_mode=True)


@pytest.mark.backends("numpy")
def test_any_memory_order_and_many_threads(backend, engine, rng):
    t, x = tied(rng, 5, 301, 33, 6)
    right = by_pairs(t, x)[0]
    for order in ((0, 1, 2, 3), (3, 0, 1, 2), (2, 3, 1, 0)):
        stored = np.ascontiguousarray(x.transpose(order)).transpose(np.argsort(order))
        backend.assert_close(xpm.crps(t, stored, member_axis=3, axis=(0, 2)), right.mean((0, 2)))
        found = xpm.crps(t[:, ::-2, :3], stored[:, ::-2, :3, ::-1], member_axis=-1, axis=())
        backend.assert_close(found, right[:, ::-2, :3])


@EAGER
@pytest.mark.parametrize("dtype", ["uint8", "int64", "uint64", "float16", "bool"])
def test_other_dtypes(backend, engine, dtype, rng):
    dtype = dtype if backend.supports(dtype) else "int32"
    offset = {"int64": -(2**62), "uint64": 2**63, "int32": 2**30}.get(dtype, 0)
    t, x = (rng.integers(0, 9, shape).astype(object) + offset for shape in (19, (19, 5)))
    check_rows(backend, ROWS, {"y_true": t.astype(dtype), "y_pred": x.astype(dtype)}, dtype=dtype)


@pytest.mark.backends(float64=False)
@pytest.mark.parametrize("kind", ["members", "quantiles", "climatology"])
def test_host_float64_keeps_its_digits_on_a_device_without_it(backend, kind, rng):
    rows = KINDS[kind]
    arrays = {name: x + np.float64(1e8) for name, x in rows[0].draw(rng, (9,), 4).items()}
    scores = xpm.evaluate(metrics=bound(rows), **arrays, weights=backend.asarray(np.ones(9)))
    assert_scores(backend, scores, rows, arrays)


@EAGER
def test_one_element_and_none(backend, engine):
    def scores(t, x):
        names = ["crps", "rank_histogram", "bias"]
        return xpm.evaluate(backend.asarray(t), backend.asarray(x), names, member_axis=0).values()

    for found, right in zip(scores(1.0, [1.0, 3.0]), (0.5, [0.5, 0.5, 0], 1), strict=True):
        backend.assert_close(found, right)
    for found, shape in zip(scores(np.ones(0), np.ones((2, 0))), ((), 3, ()), strict=True):
        backend.assert_close(found, np.full(shape, np.nan))


@EAGER
def test_infinities_are_scored_and_not_omitted(backend, engine):
    t = backend.asarray([0, 0, np.inf, 0])
    x = backend.asarray([[np.inf, 1], [1, np.inf], [1, np.inf], [np.inf, -np.inf]])
    options = {"member_axis": 1, "axis": (), "nan_policy": "omit"}
    backend.assert_close(xpm.bias(t, x, **options), [np.inf, np.inf, np.nan, np.nan])
    right = [[1, 0, 0], [1, 0, 0], [0, 0.5, 0.5], [0, 1, 0]]
    backend.assert_close(xpm.rank_histogram(t, x, **options), right)


@EAGER
def test_every_kind_of_metric_scores_the_mean(backend, engine, rng):
    t, x = map(backend.asarray, tied(rng, 21, 4))
    own = xpm.mean_metric(lambda xp, t, p: xp.hypot(t, p))
    metrics = ["r2", "median_absolute_error", "spearman", "approx_error_quantile", "mase", own]
    right = xpm.evaluate(t, backend.xp.mean(x, axis=1), metrics, y_train=t)
    for label, found in xpm.evaluate(t, x, metrics, y_train=t, member_axis=1).items():
        backend.assert_close(found, backend.to_numpy(right[label]))


@FUSED
def test_one_kernel_reads_the_members_for_all_scores(backend, engine, rng, monkeypatch):
    from xpmetrics._stages import inner

    jobs, job = [], inner.InnerSums
    monkeypatch.setattr(inner, "InnerSums", lambda *given: jobs.append(given[3]) or job(*given))
    t, x = tied(rng, 23, 50)
    names = ["crps", "ensemble_spread", "rmse"]
    with monkeypatch.context() as patch:
        patch.delattr(inner.portable, "summarised")
        scores = xpm.evaluate(backend.asarray(t), backend.asarray(x), names, member_axis=1)
    # The check on first use lowers it again, and then samples of other shapes.
    assert jobs.count((23,)) == 1 + (engine == "cuda")
    backend.assert_close(scores["crps"], by_pairs(t, x)[0].mean())
    backend.assert_close(scores["ensemble_spread"], math.sqrt(x.var(1, ddof=1).mean()))


def test_batches_may_differ_in_their_members(rng):
    batches, accumulator = (
        [tied(rng, 5, size) for size in (3, 8)],
        xpm.Accumulator("crps", member_axis=1),
    )
    for batch in batches:
        accumulator.update(*batch)
    assert accumulator.compute()["crps"] == pytest.approx(
        np.mean([by_pairs(*x)[0] for x in batches])
    )


def test_a_masked_member_masks_its_element():
    x = np.ma.array([[1.0, 3.0], [5.0, 9.0]], mask=[[0, 0], [0, 1]])
    assert xpm.crps([1.0, 0.0], x, member_axis=1) == 0.5


@pytest.mark.needs("xarray", "pandas")
def test_labels_are_checked_beside_the_inner_axis(rng):
    import pandas as pd
    import xarray as xr

    t, x = tied(rng, 3, 3, 3)
    right, lat = by_pairs(t, x)[0], {"lat": [0, 30, 60]}
    truth = xr.DataArray(t, lat, ("time", "lat"))
    ensemble = xr.DataArray(x, lat, ("time", "lat", "member")).transpose("member", ...)
    weights = xr.DataArray([0, 1, 0], lat, "lat")
    found = xpm.crps(truth, ensemble, member_axis=0, weights=weights)
    assert found == pytest.approx(right[:, 1].mean())
    assert xpm.crps(truth[0], ensemble[:, 0], member_axis=0) == pytest.approx(right[0].mean())
    with pytest.raises(ValueError, match="dimension 'time' where y_pred has 'member'"):
        xpm.crps(truth, ensemble, member_axis=1)
    with pytest.raises(ValueError, match="differ in their coordinates"):
        xpm.crps(truth, ensemble[..., ::-1], member_axis=0)
    with pytest.raises(ValueError, match="differ in their index"):
        xpm.crps(pd.Series(t[0], [*"abc"]), pd.DataFrame(x[0], [*"cba"]), member_axis=1)


@pytest.mark.needs("scoringrules", "scores")
@pytest.mark.parametrize("fair", [False, True])
def test_the_peers_agree(fair, rng):
    import scoringrules
    import xarray as xr
    from scores.probability import crps_for_ensemble, rank_histogram

    t, x = tied(rng, 200, 12)
    ours = pytest.approx(xpm.crps(t, x, member_axis=1, fair=fair), rel=1e-12)
    estimator = "fair" if fair else "nrg"
    assert scoringrules.crps_ensemble(t, x, estimator=estimator, backend="numpy").mean() == ours
    labelled = xr.DataArray(x, dims=("point", "member")), xr.DataArray(t, dims="point"), "member"
    assert float(crps_for_ensemble(*labelled, method="fair" if fair else "ecdf")) == ours
    np.testing.assert_allclose(xpm.rank_histogram(t, x, member_axis=1), rank_histogram(*labelled))
