"""A scorecard from xarray and a leaderboard from long frames, beside the libraries for each."""

import pickle
from collections import Counter
from functools import partial

import numpy as np

from benchmarks.harness import OURS, peak_extra_megabytes

LEADS, GRID = 16, (721, 1440)
SERIES, HISTORY, HORIZON, MODELS = 100_000, 60, 12, ["a", "b", "c"]
COLUMNS = {"truth": "y", "predictions": MODELS, "series": "unique_id", "time": "ds"}


def run(report):
    rng = np.random.default_rng(0)
    scorecard(report, rng)
    many_regions(report, rng)
    daily_maps(report, rng)
    leaderboard(report, rng)
    backtest(report, rng)


def scorecard(report, rng):
    import scores
    import xarray as xr
    import xskillscore

    from xpmetrics.xarray import evaluate

    shape = report.size(LEADS, 2), *GRID
    coords = {"lead": range(shape[0]), "lat": np.linspace(-90, 90, GRID[0]), "lon": range(GRID[1])}
    truth, forecast = (xr.DataArray(rng.random(shape, np.float32) + x, coords) for x in (0, 0.1))
    area = np.cos(np.deg2rad(truth.lat))
    regions = {"global": None, "tropics": abs(truth.lat) < 20, "north": truth.lat > 20}
    ours = partial(evaluate, metrics=["rmse", "bias"], keep="lead", weights=area, regions=regions)

    def per_region(rmse, bias, weights):
        """A peer is given only each region's rows, which is its quickest way."""
        found = []
        for mask in regions.values():
            rows = np.flatnonzero(np.ones(GRID[0]) if mask is None else mask)
            part = {"lat": slice(rows[0], rows[-1] + 1)}
            pair, own = (forecast.isel(part), truth.isel(part)), weights.isel(part)
            found.append([score(*pair, weights=own).values for score in (rmse, bias)])
        return dict(zip(["rmse", "bias"], np.swapaxes(found, 0, 1), strict=True))

    continuous = scores.continuous.rmse, scores.continuous.additive_bias
    by_scores = [partial(score, preserve_dims=["lead"]) for score in continuous]
    by_skill = [partial(score, dim=["lat", "lon"]) for score in (xskillscore.rmse, xskillscore.me)]
    race = report.race(
        {
            OURS: lambda: {name: x.values for name, x in ours(truth, forecast).items()},
            "scores": partial(per_region, *by_scores, area),
            "xskillscore": partial(per_region, *by_skill, area.broadcast_like(truth[0])),
        },
        rounds=3,
    )
    race.check_agreement("scores", "xskillscore", rtol=1e-5)
    for peer in ("scores", "xskillscore"):
        report.faster("rmse and bias in three regions, xarray", race, peer, at_least=10)
    over_dask(report, ours, truth)


def over_dask(report, ours, like):
    import dask.array as da

    reads = Counter()

    def read(block, side, block_id=None):
        reads[side, block_id] += 1
        return block

    zeros = da.zeros(like.shape, dtype=like.dtype, chunks=(1, -1, -1))
    card = ours(*(like.copy(data=zeros.map_blocks(read, x, meta=zeros._meta)) for x in range(2)))
    card.compute()
    report.figure("the same over Dask", max(reads.values()), "reads of a chunk", at_most=1)
    zeros = like.copy(data=zeros)
    graph = len(pickle.dumps(dict(ours(zeros, zeros + 1).__dask_graph__())))
    report.figure(
        "the same over Dask", 100 * graph / like.nbytes, "% of the data in the graph", at_most=1
    )


def many_regions(report, rng):
    import xarray as xr

    from xpmetrics.xarray import evaluate

    coords = {"time": range(report.size(120, 4)), "lead": range(4)}
    coords |= {"lat": np.linspace(-90, 90, 181), "lon": range(360)}
    shape = [*map(len, coords.values())]
    pair = [xr.DataArray(rng.random(shape, np.float32) + x, coords) for x in (0, 0.1)]
    lat, lon, area = pair[0].lat, pair[0].lon, np.cos(np.deg2rad(pair[0].lat))
    # Boxes that overlap, and the whole globe.
    north, east, size = (xr.DataArray(x, dims="region") for x in rng.random((3, 40)))
    size = (10 + 30 * size).where(size.region > 0, 360)
    masks = (abs(lat - 140 * north + 70) < size) & (abs(lon - 360 * east) < size)
    masks = masks.transpose("region", ...)

    def ours(truth, forecast):
        return evaluate(
            truth, forecast, "rmse", keep="lead", weights=area, regions=masks
        ).rmse.values

    def plain(truth, forecast):
        """The mean over time comes first, which is many times quicker than weighting it all."""
        mse = ((forecast - truth) ** 2).mean("time").weighted(area * masks).mean(["lat", "lon"])
        return np.sqrt(mse).transpose("region", "lead").values

    for where, given in (("in memory", pair), ("on Dask", [x.chunk(time=60) for x in pair])):
        race = report.race(
            {OURS: partial(ours, *given), "xarray": partial(plain, *given)}, rounds=3
        )
        race.check_agreement("xarray", rtol=1e-5)
        report.faster(f"rmse in 40 regions, {where}", race, "xarray", at_least=2)


def daily_maps(report, rng):
    import pandas as pd
    import xarray as xr

    from xpmetrics.xarray import evaluate

    coords = {"time": pd.date_range("2020", "2023-12-31"), "lat": range(report.size(64, 8))}
    coords |= {"lon": range(128)}
    shape = [*map(len, coords.values())]
    truth, forecast = (
        xr.DataArray(rng.random(shape, np.float32), coords).chunk(time=59) for _ in range(2)
    )

    def ours():
        return evaluate(truth, forecast, "rmse", by="time.dayofyear", dim="time").rmse.values

    def plain():
        return np.sqrt(((forecast - truth) ** 2).groupby("time.dayofyear").mean()).values

    race, work = report.race({OURS: ours, "xarray": plain}, rounds=3), "maps by day of year on Dask"
    race.check_agreement("xarray", rtol=1e-5)
    report.within(work, race, "xarray", at_most=1)
    memory = {OURS: peak_extra_megabytes(ours), "xarray": peak_extra_megabytes(plain)}
    ratio = memory[OURS] / max(memory["xarray"], 1)
    report.figure(work, ratio, "x the memory of xarray", at_most=3, details=memory)


def long_frame(rng, count, dates, names):
    import pandas as pd

    ids = [f"series {at}" for at in range(count)]
    keys = {"unique_id": np.repeat(ids, len(dates)), "ds": np.tile(dates, count)}
    return pd.DataFrame(keys | {name: 1 + rng.random(len(keys["ds"])) for name in names})


def race_on_frames(report, work, frames, ours, theirs, targets):
    """The rows for pandas and for polars, which have these two `targets`."""
    import polars as pl

    for library, target in zip(("pandas", "polars"), targets, strict=True):
        pair = frames if library == "pandas" else [*map(pl.from_pandas, frames)]
        race = report.race(
            {OURS: partial(ours, *pair), "utilsforecast": partial(theirs, *pair)}, rounds=3
        )
        race.check_agreement("utilsforecast", rtol=1e-10)
        report.faster(f"{work}, {library}", race, "utilsforecast", at_least=target)


def leaderboard(report, rng):
    import pandas as pd
    from utilsforecast import evaluation, losses

    from xpmetrics.frames import evaluate

    months = pd.date_range("2000", periods=HISTORY + HORIZON, freq="MS")
    long = partial(long_frame, rng, report.size(SERIES))

    def ours(test, train):
        board = evaluate(test, ["mase", "rmsse", "smape"], **COLUMNS, train=train, season=12)
        return {name: board[name].to_numpy() for name in ("mase", "rmsse", "smape")}

    def theirs(test, train):
        scaled = [partial(loss, seasonality=12) for loss in (losses.mase, losses.rmsse)]
        board = evaluation.evaluate(test, [*scaled, losses.smape], train_df=train, agg_fn="mean")
        found = dict(zip(board["metric"], board[MODELS].to_numpy(), strict=True))
        return found | {"smape": 2 * found["smape"]}  # Theirs runs from 0 to 1.

    frames = long(months[HISTORY:], ["y", *MODELS]), long(months[:HISTORY], ["y"])
    race_on_frames(report, "three scores of 100,000 series", frames, ours, theirs, (3, 1))


def backtest(report, rng):
    import pandas as pd
    from utilsforecast import evaluation, losses

    from xpmetrics.frames import evaluate

    months, count = pd.date_range("2000", periods=HISTORY, freq="MS"), report.size(SERIES)
    ends = np.repeat(HISTORY - 1 - 4 * np.arange(5, 0, -1), 4)  # Five folds of four months.
    test = long_frame(rng, count, months[-20:], ["y", *MODELS])
    frames = test.assign(cutoff=np.tile(months[ends], count)), long_frame(rng, count, months, ["y"])

    def ours(test, train):
        board = evaluate(test, "mase", **COLUMNS, cutoff="cutoff", train=train, season=12)
        return board["mase"].to_numpy()

    def theirs(test, train):
        mase = partial(losses.mase, seasonality=12)
        board = evaluation.evaluate(test, [mase], train_df=train, agg_fn="mean")
        return board[MODELS].to_numpy().mean(axis=0)

    race_on_frames(report, "mase of 100,000 series in five folds", frames, ours, theirs, (3, 3))
