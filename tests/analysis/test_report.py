"""The numbers and words of `describe`."""

import json
from xml.etree import ElementTree

import numpy as np
import pytest
from sklearn import metrics

import xpmetrics as xpm

TRUTH = np.linspace(10, 50, 1000)
NOISE = np.random.default_rng(0).normal(size=1000)
FIRST = np.arange(1000)


def test_the_numbers(backend):
    t, p = backend.stored(TRUTH), backend.stored(TRUTH + NOISE + 30 * (FIRST == 500))
    t[1], mask = np.nan, FIRST != 0
    report = xpm.describe(backend.asarray(t), backend.asarray(p), mask=backend.asarray(mask))
    t, p = t[2:], p[2:]
    size = np.abs(p - t)
    rmse, mae = metrics.root_mean_squared_error(t, p), metrics.mean_absolute_error(t, p)
    quantiles = np.quantile(size, [0.5, 0.9, 0.99], method="averaged_inverted_cdf")
    outliers = size[size > 3 * rmse]
    expected = {
        **{"count": 998, "missing": 2, "infinite": 0, "missed_zeros": 0},
        **{"rmse": rmse, "mae": mae, "rmse_to_mae": rmse / mae, "max_error": size.max()},
        **{"bias": np.mean(p - t), "error_std": np.std(p - t), "r2": metrics.r2_score(t, p)},
        **dict(zip(["median_absolute_error", "error_q90", "error_q99"], quantiles, strict=True)),
        **{"mape": metrics.mean_absolute_percentage_error(t, p), "wmape": size.sum() / t.sum()},
        **{"outliers": len(outliers), "outlier_share": outliers @ outliers / (size @ size)},
    }
    found = json.loads(json.dumps(report.to_dict()))
    assert found.pop("findings") == report.findings
    assert found == pytest.approx(expected, abs=backend.tolerance(), rel=backend.tolerance())


@pytest.mark.parametrize(
    ("truth", "prediction", "phrases"),
    [
        (TRUTH, TRUTH + NOISE, ["Nothing stands out"]),
        (TRUTH, TRUTH, ["Every prediction equals the truth"]),
        (TRUTH, TRUTH - 3, ["Most of the error is bias: predictions run 3 too low"]),
        (TRUTH, TRUTH + NOISE + 100 * (FIRST < 2), ["comes from the 2 errors beyond"]),
        (TRUTH, TRUTH + np.sign(NOISE) * (FIRST < 200), ["the RMSE is 2.24 times the MAE"]),
        (TRUTH, TRUTH[::-1], ["worse than predicting the mean: R2 is -3, so the RMSE is 2 times"]),
        (TRUTH, np.full(1000, 30), ["about as good as predicting the mean"]),
        ([5, 5], [4, 6], ["The truth is constant"]),
        ([0, 0, 0, 40], [1, -1, 0, 40], ["2 targets are zero and predicted otherwise. Use wmape"]),
        ([0, 0], [1, -1], ["constant", "predicted otherwise. Use the MAE"]),
        ([0.001, 40], [1, 39], ["MAPE is inflated by targets near zero"]),
        ([1, 2], [1, np.inf], ["1 value is infinite"]),
        ([1, 2], [1, np.nan], ["equals the truth", "1 value is NaN or masked (50% of all)"]),
        (np.ma.masked_all(2), [1, 2], ["every value is NaN or masked"]),
        ([], [], ["Nothing was scored"]),
    ],
)
def test_what_stands_out(truth, prediction, phrases):
    report = xpm.describe(truth, prediction)
    for phrase, finding in zip(phrases, report.findings, strict=True):
        assert phrase in finding
        assert phrase in " ".join(str(report).split())
        assert phrase in report._repr_html_()


def test_the_text_of_a_worked_example():
    truth = np.array([400, 250, 310, 520]) * 1000
    report = xpm.describe(truth, truth - np.array([50, 30, -10, 10]) * 1000)
    lines = [line.split() for line in str(report).splitlines()]
    for line in (["Scored", "4"], ["RMSE", "30,000"], ["MAE", "25,000"], ["MAPE", "7.41%"]):
        assert line in lines


def test_columns_are_pooled_and_it_says_so():
    report = xpm.describe(TRUTH.reshape(-1, 2), (TRUTH + NOISE).reshape(-1, 2))
    assert report.to_dict()["r2"] == pytest.approx(metrics.r2_score(TRUTH, TRUTH + NOISE))
    assert "pooled over shape (500, 2)" in str(report)


@pytest.mark.needs("pandas")
def test_a_name_stays_text():
    import pandas as pd

    name = '<script>"&{0}</script>'
    page = ElementTree.fromstring(xpm.describe(pd.Series(TRUTH, name=name), TRUTH)._repr_html_())
    assert name in page.find("p").text
    assert page.find(".//script") is None


def test_inputs_pass_the_gate():
    with pytest.raises(ValueError, match="never broadcast"):
        xpm.describe([1, 2, 3], [1, 2])
