"""Scorecards from xarray, against xarray's own arithmetic in float64."""

import pickle
from collections import Counter
from functools import partial

import dask.array as da
import numpy as np
import pandas as pd
import pytest
import xarray as xr

import xpmetrics as xpm
from tests.support.memory import peak_bytes
from xpmetrics.xarray import evaluate

pytestmark = [pytest.mark.backends("numpy"), pytest.mark.needs("xarray", "dask")]

COORDS = {
    "lead": [6, 12],
    "time": pd.date_range("2000-01-20", periods=6, freq="15D"),
    "lat": np.linspace(-90, 90, 7, dtype="float32"),
    "lon": [0, 90, 180, 270],
}


def field(rng, *dims, **sizes):
    coords = {dim: COORDS[dim] for dim in dims}
    shape = [*map(len, coords.values()), *sizes.values()]
    return xr.DataArray(rng.normal(size=shape), coords, (*dims, *sizes))


@pytest.fixture
def truth(rng):
    return field(rng, "time", "lat", "lon")


@pytest.fixture
def forecast(rng):
    return field(rng, "lon", "lead", "time", "lat")


@pytest.fixture
def area(truth):
    return np.cos(np.deg2rad(truth.lat.astype(float)))


def same(found, expected):
    expected = expected.transpose(*found.dims)
    xr.testing.assert_allclose(found, expected, rtol=1e-11, atol=1e-14)


@pytest.mark.parametrize(
    "choice", [{"keep": "lead"}, {"keep": ["lead"]}, {"dim": ("lat", "lon", "time")}]
)
def test_dimensions_go_by_name_and_the_truth_broadcasts(truth, forecast, area, choice):
    card = evaluate(truth, forecast, ["rmse", "bias"], weights=area, **choice)
    error, dims = forecast - truth, ["time", "lat", "lon"]
    assert list(card) == ["rmse", "bias"]
    same(card.rmse, np.sqrt((error**2).weighted(area).mean(dims)))
    same(card.bias, error.weighted(area).mean(dims))


def test_by_default_all_is_reduced_and_nothing_need_be(truth, forecast):
    same(evaluate(truth, forecast, "mae").mae, abs(forecast - truth).mean())
    same(evaluate(truth, forecast, "mae", dim=[]).mae, abs(forecast - truth))
    assert evaluate(xr.DataArray(1), xr.DataArray(3), "mae").mae == 2


def test_a_forecast_may_lack_dimensions_too(truth):
    normal = truth.mean("time")
    same(evaluate(truth, normal, "mse", dim="time").mse, truth.var("time"))


def test_kept_coordinates_come_along(truth, forecast):
    truth = truth.assign_coords(zone=("lat", list("abcdefg")), level=500)
    truth.lat.attrs["units"] = "degrees_north"
    forecast = forecast.assign_coords(hours=("lead", [1, 2]))
    card = evaluate(truth, forecast, "mae", keep=["lat", "lead"])
    assert set(card.coords) == {"lat", "lead", "zone", "level", "hours"}
    assert card.lat.attrs == {"units": "degrees_north"}
    points = [x.stack(point=["lat", "lon"]) for x in (truth, forecast)]
    back = evaluate(*points, "mae", keep="point").mae.unstack("point")
    np.testing.assert_allclose(back, abs(truth - forecast).mean(["time", "lead"]))


def test_persistence_does_not_lend_the_result_its_time(truth):
    assert "time" not in evaluate(truth, truth.isel(time=0), "mae").coords


@pytest.mark.parametrize("has_weights", [False, True])
@pytest.mark.parametrize("mask_dims", [None, ("lon",), ("lon", "lat", "time")])
def test_regions_may_overlap(rng, truth, forecast, area, has_weights, mask_dims):
    regions = {
        "all": None,
        "tropics": abs(truth.lat) < 40,
        "east": (truth.lon < 100).where(truth.lat > -50),  # NaN is outside.
        "none": truth.lat > 100,
    }
    mask = None if mask_dims is None else field(rng, *mask_dims) < 0.8
    weights = area if has_weights else None
    card = evaluate(
        truth, forecast, "mae", keep="lead", regions=regions, weights=weights, mask=mask
    )
    assert card.mae.dims == ("region", "lead") and list(card.region) == list(regions)
    for name, region in regions.items():
        error = abs(forecast - truth).where(True if region is None else region == 1)
        error = error.where(True if mask is None else mask).weighted(area ** int(has_weights))
        same(card.mae.sel(region=name, drop=True), error.mean(["time", "lat", "lon"]))


def test_weights_that_cancel_are_harmless_even_at_a_float32_pole(truth, forecast):
    area = np.cos(np.deg2rad(truth.lat))
    assert area[0] < 0
    metrics = ["rmse", "r2", "median_absolute_error", "count"]
    plain = evaluate(truth, forecast, metrics, keep=["lat"])
    xr.testing.assert_allclose(
        evaluate(truth, forecast, metrics, keep=["lat"], weights=area), plain
    )


def test_weights_are_harmless_where_nothing_is_reduced(truth, forecast):
    card = evaluate(truth, forecast, "mae", dim=[], weights=np.cos(np.deg2rad(truth.lat)))
    same(card.mae, abs(forecast - truth))


def test_further_arrays_of_a_metric_go_by_name(rng, truth, forecast):
    normal = field(rng, "lon", "lat")
    card = evaluate(truth, forecast, "anomaly_correlation", dim=..., climatology=normal)
    a, b = xr.broadcast(truth - normal, forecast - normal)
    same(card.anomaly_correlation, (a * b).sum() / np.sqrt((a**2).sum() * (b**2).sum()))


def test_weights_that_cancel_still_mask_spoil_and_scale_a_total(truth, forecast):
    weights = truth.lat.copy(data=[0, -1, np.nan, 2, 3, 4, 5])
    card = evaluate(truth, forecast, ["mae", "sse"], keep="lat", weights=weights)
    assert card.mae.isnull().values.tolist() == [True] * 3 + [False] * 4
    same(card.sse[3:], (weights * (forecast - truth) ** 2).sum(["lead", "time", "lon"])[3:])


def test_weights_between_averaged_slices_weight_the_average(truth, forecast, area):
    card = evaluate(truth, forecast, "rmse", keep="lead", average_over=["lat", "lon"], weights=area)
    each = np.sqrt(((forecast - truth) ** 2).mean("time"))
    same(card.rmse, each.weighted(area).mean(["lat", "lon"]))


def test_a_metric_may_bind_its_own_arrays_and_dimensions(truth, forecast):
    metrics = {
        "north": partial(xpm.mae, mask=truth.lat > 0),
        "daily": partial(xpm.rmse, average_over="time"),
        "huber": xpm.huber,
    }
    card, error = evaluate(truth, forecast, metrics, delta=100.0), forecast - truth
    assert list(card) == list(metrics)
    same(card.north, abs(error).where(truth.lat > 0).mean())
    same(card.daily, np.sqrt((error**2).mean(["lead", "lat", "lon"])).mean())
    same(card.huber, (error**2).mean() / 2)


def test_groups_by_a_part_of_a_date(truth, forecast):
    card = evaluate(truth, forecast, "mae", keep="lead", by="time.month")
    same(card.mae, abs(forecast - truth).groupby("time.month").mean(["time", "lat", "lon"]))


def test_groups_by_several_keys_leave_out_a_missing_one(truth, forecast):
    side = truth.lon.copy(data=np.array(["w", None, "e", "w"], object)).rename("side")
    card = evaluate(truth, forecast, "mae", by=["time.season", side], regions={"all": None})
    assert card.mae.dims == ("region", "season", "side") and list(card.side) == ["e", "w"]
    error = abs(forecast - truth).sel(lon=[0, 270], time=truth.time.dt.season == "MAM")
    assert card.mae.sel(season="MAM", side="w").item() == pytest.approx(
        error.mean().item(), rel=1e-12
    )


def test_datasets_add_the_dimension_variable(truth, forecast, area):
    truths = xr.Dataset({"z": truth, "t": 2 * truth.isel(lon=0, drop=True), "unused": truth})
    forecasts = xr.Dataset({"t": forecast.isel(lon=0, drop=True), "z": forecast})
    masks = xr.Dataset({"z": truth > -1, "t": truth.lat > 0})
    card = evaluate(truths, forecasts, "mae", keep=["lead", "lon"], weights=area, mask=masks)
    assert card["variable"].values.tolist() == ["t", "z"]
    for name in "tz":
        error = abs(forecasts[name] - truths[name]).where(masks[name])
        expected = error.weighted(area).mean(["time", "lat"]).broadcast_like(card.lon)
        same(card.mae.sel(variable=name, drop=True), expected)


def test_scaled_errors_beside_others_share_weights_and_regions(rng, truth, forecast, area):
    history = field(rng, "lon", "lat", time=9)
    options = {"y_train": history, "time_dim": "time", "season": 2, "weights": area}
    regions = {"east": truth.lon < 100}
    card = evaluate(truth, forecast, ["mae", "mase"], keep="lead", regions=regions, **options)
    error = abs(forecast - truth).where(regions["east"]).mean("time")
    scale = abs(history - history.shift(time=2)).mean("time")
    card = card.sel(region="east", drop=True)
    same(card.mae, error.weighted(area).mean(["lat", "lon"]))
    same(card.mase, (error / scale).weighted(area).mean(["lat", "lon"]))


@pytest.mark.parametrize("is_lazy", [False, True])
def test_an_ensemble(rng, truth, area, is_lazy):
    members = field(rng, "lat", "lead", "time", "lon", member=5).transpose("member", ...)
    given = members.chunk(time=2, member=2) if is_lazy else members
    metrics = ["rmse", "crps", "rank_histogram"]
    card = evaluate(truth, given, metrics, keep="lead", member_dim="member", weights=area).compute()

    def mean(x):
        return x.weighted(area).mean(["time", "lat", "lon"])

    pairs = abs(members - members.rename(member="other")).mean(["member", "other"])
    same(card.crps, mean(abs(members - truth).mean("member") - pairs / 2))
    same(card.rmse, np.sqrt(mean((members.mean("member") - truth) ** 2)))
    ranks = (members < truth).sum("member")
    same(card.rank_histogram, mean(ranks == xr.DataArray(range(6), {"rank": range(6)})))


def test_quantiles_take_their_levels_from_the_coordinate(truth):
    levels = xr.DataArray([0.1, 0.5, 0.9], dims="q")
    bands = (0.3 * truth + (levels - 0.5)).assign_coords(q=levels.astype("float32"))
    card = evaluate(truth, bands, ["pinball", "coverage"], quantile_dim="q", level=0.8)
    error = truth - bands
    same(card.pinball, np.maximum(levels * error, (levels - 1) * error).mean())
    same(card.coverage, ((error[..., 0] >= 0) & (error[..., 2] <= 0)).mean())
    bare = bands.drop_vars("q")
    given = evaluate(truth, bare, "pinball", quantile_dim="q", quantiles=[0.1, 0.5, 0.9])
    assert given.pinball == card.pinball
    with pytest.raises(ValueError, match="no coordinate to give its levels; pass quantiles"):
        evaluate(truth, bare, "pinball", quantile_dim="q")


def test_dask_stays_lazy_and_each_chunk_is_read_once(truth, forecast, area):
    reads = Counter()

    def lazy(name, x):
        def read(block, block_id=None):
            reads[name, block_id] += 1
            return block

        x = x.chunk(time=2, lat=4)
        return x.copy(data=x.data.map_blocks(read, meta=x.data._meta, name=name))

    metrics = {"rmse": "rmse", "r2": "r2", "own": partial(xpm.mae, weights=area)}
    options = {"keep": "lead", "by": "time.month", "mask": truth.lon > 0}
    options["regions"] = {"all": None, "south": truth.lat < 0, "early": truth.time < truth.time[4]}
    card = evaluate(lazy("truth", truth), lazy("forecast", forecast), metrics, **options)
    assert not reads and all(isinstance(x.data, da.Array) for x in card.values())
    xr.testing.assert_allclose(card.compute(), evaluate(truth, forecast, metrics, **options))
    assert len(reads) == 12 and set(reads.values()) == {1}


@pytest.mark.parametrize("keep", [[], ["lat"]])
def test_a_graph_holds_no_array_of_the_size_of_the_data(keep):
    coords = {"time": range(80), "lat": np.linspace(-90, 90, 721), "lon": range(1440)}
    truth = xr.DataArray(da.zeros((80, 721, 1440), chunks=(20, -1, -1)), coords)
    regions = {"all": None, "tropics": abs(truth.lat) < 20, "late": truth.time > 40}
    weights = np.cos(np.deg2rad(truth.lat))
    card = evaluate(truth, truth + 1, "rmse", keep=keep, weights=weights, regions=regions)
    assert len(pickle.dumps(dict(card.__dask_graph__()))) < 300_000


def test_nothing_is_copied_to_broadcast(rng):
    truth = xr.DataArray(rng.random((500, 2000)), dims=("lat", "lon"))
    forecast = truth.expand_dims(model=8)
    options = {"weights": truth[:, 0], "mask": truth[0] > 0.1, "regions": {"a": truth[:, 1] > 0.5}}
    call = partial(evaluate, truth, forecast, "rmse", keep="model", **options)
    call()
    assert peak_bytes(call) < truth.nbytes


def test_the_advice_on_coordinates_that_differ_works(truth, forecast, area):
    expected = evaluate(truth, forecast, "mae")
    flipped = forecast.isel(lat=slice(None, None, -1))
    with pytest.raises(ValueError, match=r"along 'lat'.*y_pred.sel\({'lat': y_true\['lat'\]}\)"):
        evaluate(truth, flipped, "mae")
    xr.testing.assert_allclose(evaluate(truth, flipped.sel({"lat": truth["lat"]}), "mae"), expected)
    with pytest.raises(ValueError, match=r"6 values against 1\);.* take y_true.sel"):
        evaluate(truth, forecast.isel(time=[2]), "mae")
    moved = forecast.assign_coords(lon=forecast.lon + 1e-6)
    with pytest.raises(ValueError, match="they differ by rounding"):
        evaluate(truth, moved, "mae")
    for options in {"weights": area[::-1]}, {"regions": {"a": area[::-1] > 0}}, {"by": area[::-1]}:
        with pytest.raises(ValueError, match="differ in their coordinates along 'lat'"):
            evaluate(truth, forecast, "mae", **options)


@pytest.mark.parametrize(
    ("metric", "options", "message"),
    [
        ("mae", {"dim": "lat", "keep": "lon"}, "dim and keep are both given"),
        ("mae", {"keep": "level"}, "keep names 'level'; the dimensions are"),
        ("mae", {"axis": 0}, "name what to reduce with dim"),
        ("mae", {"member_axis": 0}, "use member_dim"),
        ("mae", {"weights": np.ones(7)}, "no named dimensions"),
        ("mae", {"weights": xr.DataArray([1], dims="x")}, "weights has the dimension 'x'"),
        ("mae", {"by": "time.mouth"}, "no coordinate nor a part of a date"),
        ("mae", {"by": "time.month", "keep": "time"}, "splits nothing"),
        ("mae", {"regions": {}}, "regions must map names"),
        ("mae", {"member_dim": "lat"}, "cannot be kept or be a dimension of y_true"),
        ("mae", {"average_over": "lat", "keep": "lat"}, "which is kept"),
        ({"lat": "mae"}, {"keep": "lat"}, "two things named 'lat'"),
        ("r2", {}, r"three things.*keep=\[\]"),
        ("crps", {}, "member_dim"),
        ("wql", {}, "quantile_dim"),
        ("wql", {"quantile_dim": "lead"}, "from 0 to 1"),
        ("mase", {"scale": 1.0}, "needs time_dim"),
        ("psnr", {}, "xpmetrics.evaluate"),
    ],
)
def test_bad_options_are_named(truth, forecast, metric, options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        evaluate(truth, forecast, metric, **options)


def test_bad_inputs_are_named(truth, forecast):
    with pytest.raises(ValueError, match="each has one that the other lacks"):
        evaluate(truth, forecast.rename(lat="latitude"), "mae")
    with pytest.raises(TypeError, match="two DataArrays or two Datasets"):
        evaluate(truth, forecast.values, "mae")
    with pytest.raises(ValueError, match="variable 'b', which y_true lacks"):
        evaluate(truth.to_dataset(name="a"), forecast.to_dataset(name="b"), "mae")
    with pytest.raises(ValueError, match="out of order or has repeated times"):
        evaluate(truth, forecast, "mase", y_train=truth[[1, 0, 2]], time_dim="time")


def test_parts_of_dates_follow_their_time_zone():
    times = pd.date_range("2020-01-31 23:00", periods=3, freq="h", tz="Asia/Tokyo")
    errors = xr.DataArray([1.0, 2, 4], {"time": times})
    card = evaluate(0 * errors, errors, "mae", by="time.month")
    assert card.month.values.tolist() == [1, 2]
    assert card.mae.values.tolist() == [1, 3]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "key",
    [
        np.array([2, 1, 2], ">i4"),
        np.array([2, 1, 2], "float16"),
        pd.Categorical(["high", "low", "high"], ["low", "high"]),
    ],
)
def test_keys_of_any_dtype_group_in_their_own_order(key):
    errors = xr.DataArray([1.0, 5, 3], dims="x")
    card = evaluate(0 * errors, errors, "mae", by=xr.DataArray(key, dims="x", name="kind"))
    assert card.mae.values.tolist() == [5, 2]


def test_a_histogram_takes_the_name_rank(truth, rng):
    members = field(rng, "time", "lat", "lon", member=3).rename(lon="rank")
    with pytest.raises(ValueError, match="two things named 'rank'"):
        evaluate(
            truth.rename(lon="rank"), members, "rank_histogram", member_dim="member", keep="rank"
        )


@pytest.mark.parametrize(("metric", "rows"), [("mae", 32), ("mae", 64), ("mae", 24), ("mase", 32)])
def test_a_truth_in_dask_is_not_written_out_for_every_lead(rng, metric, rows):
    truth = xr.DataArray(rng.normal(size=(64, 2048)), dims=("time", "x"))
    ones = da.random.default_rng(0).uniform(1, 1, (32, 64, 2048), chunks=(2, 32, 2048))
    forecast, lazy = xr.DataArray(ones, dims=("lead", *truth.dims)), truth.chunk(time=rows)
    history = {"y_train": lazy, "time_dim": "time"} if metric == "mase" else {}
    card = evaluate(lazy, forecast, metric, keep="lead", **history)
    scale = abs(truth.diff("time")).mean("time") if history else 1
    assert np.allclose(card.compute(scheduler="sync")[metric], (abs(truth - 1) / scale).mean())
    assert peak_bytes(lambda: card.compute(scheduler="sync")) < forecast.nbytes / 2


def test_a_history_is_trimmed_once_for_all_models(rng):
    history = xr.DataArray(rng.poisson(1, (50, 1000)) * 1.0, dims=("item", "time"))
    truth = history[:, :2]
    forecast = truth + xr.DataArray(np.arange(100.0), dims="model")
    options = {"y_train": history, "time_dim": "time", "trim_leading_zeros": True}
    score = partial(evaluate, truth, forecast, "mase", keep="model", **options)
    scales = [abs(np.diff(np.trim_zeros(row, "f"))).mean() for row in history.values]
    assert np.allclose(score().mase, np.arange(100) * np.mean(np.reciprocal(scales)))
    assert peak_bytes(score) < 25 * history.nbytes
