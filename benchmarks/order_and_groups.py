"""Exact and approximate quantiles, and scores by group, on the CPU."""

from functools import partial

import numpy as np

import xpmetrics as xpm
from benchmarks.core import FIVE, LARGE, five
from benchmarks.harness import OURS, engine

ROWS, GROUPS = 2**24, 1000


def run(report):
    rng = np.random.default_rng(0)
    size, rows = report.size(LARGE), report.size(ROWS)
    truth = 1 + rng.random(size, dtype=np.float32)
    prediction = truth + rng.standard_normal(size, dtype=np.float32) / 10
    median(report, truth, prediction)
    by_group(report, truth[:rows], prediction[:rows], rng.integers(GROUPS, size=rows))


def median(report, truth, prediction):
    from sklearn.metrics import median_absolute_error

    race = report.race(
        {
            OURS: partial(xpm.median_absolute_error, truth, prediction),
            "histogram": partial(xpm.approx_error_quantile, truth, prediction),
            "scikit-learn": partial(median_absolute_error, truth, prediction),
        },
        rounds=3,
    )
    race.check_agreement("scikit-learn", rtol=1e-6)
    race.check_agreement("histogram", rtol=0.01)
    report.faster("median_absolute_error, large", race, "scikit-learn", at_least=2)
    report.faster("approx_error_quantile, large", race, "scikit-learn", ours="histogram")


def five_by_pandas(frame):
    error = frame["prediction"] - frame["truth"]
    size = error.abs()
    terms = frame.assign(mse=error**2, mae=size, mape=size / frame["truth"].abs()).groupby("group")
    scores = terms[["mse", "mae", "mape"]].mean()
    scores["rmse"] = np.sqrt(scores["mse"])
    scores["r2"] = 1 - scores["mse"] / terms["truth"].var(ddof=0)
    return {name: scores[name].to_numpy() for name in FIVE}


def five_by_polars(frame):
    import polars as pl

    truth = pl.col("truth")
    error = pl.col("prediction") - truth
    mse = (error**2).mean()
    scores = frame.lazy().group_by("group")
    scores = scores.agg(
        mse=mse,
        rmse=mse.sqrt(),
        mae=error.abs().mean(),
        r2=1 - mse / truth.var(ddof=0),
        mape=(error / truth).abs().mean(),
    )
    scores = scores.sort("group").collect()
    return {name: scores[name].to_numpy() for name in FIVE}


def by_group(report, truth, prediction, ids):
    import pandas as pd
    import polars as pl

    columns = {"truth": truth, "prediction": prediction, "group": ids}
    ours = partial(five, truth, prediction, group_ids=ids, num_groups=GROUPS)
    race = report.race(
        {
            OURS: ours,
            "portable": engine("portable")(ours),
            "pandas": partial(five_by_pandas, pd.DataFrame(columns)),
            "polars": partial(five_by_polars, pl.DataFrame(columns)),
        },
        rounds=3,
    )
    race.check_agreement("portable", "pandas", "polars", rtol=1e-4)  # the peers hold float32
    work = "five in 1,000 groups"
    report.faster(work, race, "pandas", at_least=5)
    report.faster(work, race, "polars", at_least=1)
    report.faster(f"{work}, portable engine", race, "pandas", ours="portable")
