"""Leaderboards from each library's frames, against plain loops in float64."""

import datetime
from decimal import Decimal
from functools import partial

import narwhals.stable.v2 as nw
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import xpmetrics as xpm
from xpmetrics.frames import evaluate

pytestmark = [
    pytest.mark.backends("numpy"),
    pytest.mark.needs("narwhals", "pandas", "polars", "pyarrow"),
]

LIBRARIES = {
    "pandas": lambda frame: frame,
    "nullable": lambda frame: frame.convert_dtypes(),
    "polars": pl.from_pandas,
    "arrow": partial(pa.Table.from_pandas, preserve_index=False),
}
COLUMNS = {"truth": "y", "predictions": ["a", "b"]}
SERIES = COLUMNS | {"series": "id", "time": "ds"}


@pytest.fixture(params=LIBRARIES)
def convert(request):
    return LIBRARIES[request.param]


@pytest.fixture
def panel(rng):
    """Test rows and histories of unequal lengths."""
    tests, trains = [], []
    for at, length in enumerate([40, 3, 9, 70, 12, 5, 33, 17, 8, 6, 21, 4]):
        dates = pd.date_range("2020", periods=length + 2 + at % 4)
        y = rng.normal(10, 1 + at, len(dates))
        rows = pd.DataFrame({"id": f"s{at}", "ds": dates, "y": y, "kind": "uv"[at % 2]})
        trains.append(rows[:length])
        test = rows[length:].assign(size=1 + at, step=range(len(y) - length))
        tests.append(test.assign(**{name: rng.uniform(5, 15, len(test)) for name in "abw"}))
    return pd.concat(tests, ignore_index=True), pd.concat(trains, ignore_index=True)


def columns_of(board):
    return nw.from_native(board).to_dict(as_series=False)


def shuffled(frame):
    return frame.sample(frac=1, random_state=0)


def looped(test, train, model, season=2, weights=None, series_weight=None):
    scores, sizes = [], []
    for name, rows in test.groupby("id"):
        history = train[train.id == name].sort_values("ds").y.to_numpy()
        naive, error = history[season:] - history[:-season], (rows[model] - rows.y).to_numpy()
        w = None if weights is None else rows[weights]
        mae, rmse = np.average(abs(error), weights=w), np.average(error**2, weights=w) ** 0.5
        scores.append([mae / np.nanmean(abs(naive)), rmse, rmse / np.nanmean(naive**2) ** 0.5])
        sizes.append(rows[series_weight].iloc[0] if series_weight else 1)
    return np.average(scores, axis=0, weights=sizes)


SCALED = ["mase", "rmse", "rmsse"]


def check(board, expected):
    found = columns_of(board)
    np.testing.assert_allclose(np.transpose([found[name] for name in SCALED]), expected, 1e-12)


@pytest.mark.parametrize("order", [lambda x: x, shuffled, lambda x: x.sort_values("ds")])
def test_each_series_is_scored_over_its_own_history(panel, convert, order):
    test, train = panel
    given = convert(order(test))
    board = evaluate(given, SCALED, **SERIES, train=convert(order(train)), season=2, by="kind")
    found = columns_of(board)
    assert type(board) is type(given) and list(found) == ["kind", "model", *SCALED]
    assert found["kind"] == list("uuvv") and found["model"] == list("abab")
    check(board, [looped(test[test.kind == k], train, m) for k in "uv" for m in "ab"])


def test_rows_and_series_have_their_own_weights(panel):
    test, train = panel
    options = {"weights": "w", "series_weight": "size", "season": 2}
    board = evaluate(test, SCALED, **SERIES, train=train, **options)
    check(board, [looped(test, train, model, **options) for model in "ab"])


@pytest.mark.parametrize("by", ["step", "id"])
def test_a_group_may_cut_across_series_or_be_one(panel, by):
    test, train = panel
    board = evaluate(test, SCALED, **SERIES, train=train, season=2, by=by)
    check(board, [looped(rows, train, m) for _, rows in test.groupby(by) for m in "ab"])


def test_a_series_may_have_two_keys_and_a_history_in_another_library(panel):
    test, train = (x.assign(number=x.id.str[1:].astype(int) // 2) for x in panel)
    options = SERIES | {"series": ["kind", "number"], "season": 2}
    board = evaluate(
        test.astype({"kind": "category"}), SCALED, **options, train=pl.DataFrame(train)
    )
    check(board, [looped(test, train, model) for model in "ab"])


def test_one_series_needs_no_key(panel):
    test, train = (x[x.id == "s3"] for x in panel)
    board = evaluate(test, SCALED, **COLUMNS, time="ds", train=shuffled(train), season=2)
    check(board, [looped(test, train, model) for model in "ab"])


def test_without_series_rows_are_pooled(panel, convert):
    test, _ = panel
    metrics = {"r2": "r2", "median": "median_absolute_error", "w": partial(xpm.mae, weights="w")}
    found = columns_of(evaluate(convert(test), metrics, **COLUMNS, by=["kind", "step"]))
    assert len(found["model"]) == 2 * len(test.groupby(["kind", "step"]))
    for kind, step, model, *scores in zip(*found.values(), strict=True):
        rows = test[(test.kind == kind) & (test.step == step)]
        error = abs(rows[model] - rows.y)
        r2 = 1 - np.mean(error**2) / rows.y.var(ddof=0)
        assert scores == pytest.approx([r2, error.median(), np.average(error, weights=rows.w)])


DAY = datetime.date(2020, 1, 1)


@pytest.mark.parametrize(
    "keys",
    [
        pd.Series(["b", None, "a", "b", None]),
        pd.Series(["b", None, "a", "b", None], dtype=object),
        pd.Series(["b", None, "a", "b", None], dtype=pd.CategoricalDtype(["a", "unused", "b"])),
        pd.Series([2, None, 1, 2, None], dtype="Int64") + 2**60,
        pd.Series([0.0, np.nan, -1.5, -0.0, np.nan]),
        pd.Series([True, None, False, True, None], dtype="boolean"),
        pd.to_datetime(pd.Series(["2021", None, "2020", "2021", None]), utc=True),
        pd.Series([DAY, None, DAY.replace(year=2000), DAY, None]),
    ],
    ids=lambda keys: str(keys.dtype),
)
def test_keys_keep_their_dtype_and_a_missing_one_is_its_own_group(convert, keys):
    frame = convert(
        pd.DataFrame({"k": keys, "y": 0, "p": [1, 2, 4, 8, 16]}).set_axis(list("vwxyz"))
    )
    board = nw.from_native(evaluate(frame, "mae", truth="y", predictions="p", by="k"))
    assert board["mae"].to_list() == [4, 4.5, 9]
    assert board["k"].dtype == nw.from_native(frame)["k"].dtype
    assert board["k"].is_null().to_list() == [False, False, True]
    options = {"truth": "y", "predictions": "p", "series": "k", "time": "p"}
    history = convert(pd.DataFrame({"k": pd.concat([keys] * 2), "p": range(10), "y": range(10)}))
    mase = columns_of(evaluate(frame, "mase", **options, train=history, in_sample=True))["mase"]
    assert mase == pytest.approx([(4 / 5 + 4.5 / (8 / 3) + 9 / (8 / 3)) / 3])


def test_nan_and_null_are_one_missing_key_in_polars():
    frame = pl.DataFrame({"k": [np.nan, 1.0, None], "y": 0, "p": [1, 2, 4]})
    assert evaluate(frame, "mae", truth="y", predictions="p", by="k")["mae"].to_list() == [2, 2.5]


def test_a_missing_value_spoils_its_group_unless_omitted(convert):
    values = pd.array([1, None, 3, None, None], "Int64")
    frame = convert(pd.DataFrame({"g": list("aaabb"), "id": [0, 1, 2, 3, 3], "y": 0, "p": values}))
    options = {"truth": "y", "predictions": "p", "series": "id", "by": "g"}
    assert np.isnan(columns_of(evaluate(frame, "mae", **options))["mae"]).all()
    found = columns_of(evaluate(frame, ["mae", "count"], **options, nan_policy="omit"))
    np.testing.assert_equal([found["mae"], found["count"]], [[2, np.nan], [2, 0]])


@pytest.mark.parametrize("option", ["mask", "weights"])
def test_a_series_with_no_scored_row_is_left_out_but_a_bad_one_is_not(panel, option):
    test, train = panel
    test = test.assign(kept=(test.id != "s1") * 1.0)
    options = SERIES | {"train": train, "season": 2, option: "kept"}
    check(evaluate(test, SCALED, **options), [looped(test[test.kept > 0], train, m) for m in "ab"])
    train.loc[0, "y"] = np.inf
    assert evaluate(test, "mase", **options, nan_policy="omit").mase.isna().all()


@pytest.mark.parametrize(("rows", "message"), [(0, "in train;"), (2, "season=2 apart")])
def test_a_series_with_no_history_is_refused_or_omitted(panel, convert, rows, message):
    test, train = panel
    train = train.drop(train[train.id == "s4"].index[rows:])
    options = SERIES | {"train": convert(train), "season": 2}
    with pytest.raises(ValueError, match=f"id='s4' has no history.*{message}"):
        evaluate(convert(test), SCALED, **options)
    found = columns_of(evaluate(convert(test), SCALED, **options, nan_policy="omit"))
    assert found["mase"][0] == pytest.approx(
        looped(test[test.id != "s4"], train, "a")[0], rel=1e-12
    )
    assert found["rmse"][0] == pytest.approx(looped(test, panel[1], "a")[1], rel=1e-12)


def test_leading_zeros_can_be_trimmed(panel):
    test, train = panel
    zeros = train.assign(y=0.0, ds=train.ds - pd.Timedelta(days=400))[train.id < "s3"]
    options = SERIES | {"season": 2, "trim_leading_zeros": True}
    board = evaluate(test, SCALED, **options, train=pd.concat([train, zeros]))
    check(board, [looped(test, train, model) for model in "ab"])


def test_repeated_times_are_refused_unless_a_group_tells_them_apart(panel, convert):
    test, train = panel
    twice = convert(pd.concat([train, train[train.id == "s2"][:1]]))
    with pytest.raises(ValueError, match=r"train has repeated times.*id='s2' has ds=2020-01-01"):
        evaluate(convert(test), "mase", **SERIES, train=twice)
    folds = convert(pd.concat([test.assign(fold=0), test.assign(fold=1)]))
    with pytest.raises(ValueError, match=r"frame has repeated times.*in by"):
        evaluate(folds, "mae", **SERIES)
    board = evaluate(folds, SCALED, **SERIES, train=train, season=2, by="fold")
    check(board, [looped(test, train, model) for model in "abab"])


@pytest.mark.parametrize(
    "spell",
    [
        lambda ds: ds.dt.strftime("%Y-%m-%d"),
        lambda ds: ds.dt.date,
        lambda ds: ds.dt.to_period("D"),
        lambda ds: ds.dt.tz_localize("Asia/Tokyo"),
        lambda ds: (ds - pd.Timestamp("2020")).dt.days.astype("uint8"),
    ],
)
def test_times_of_any_ordered_kind(panel, spell):
    test, train = (shuffled(x.assign(ds=spell(x.ds))) for x in panel)
    check(
        evaluate(test, SCALED, **SERIES, train=train, season=2), [looped(*panel, m) for m in "ab"]
    )


@pytest.mark.parametrize("form", ["%d/%m/%Y", "%-j"])
def test_times_as_text_that_sorts_otherwise_are_refused(panel, form):
    test, train = panel
    with pytest.raises(TypeError, match="does not sort in order of time"):
        evaluate(test, "mase", **SERIES, train=train.assign(ds=train.ds.dt.strftime(form)))


def test_models_of_quantiles_beside_a_point_forecast(panel, convert):
    test, train = panel
    test = test.assign(low=test.a - 2, high=test.a + 3)
    bands = {0.9: "high", 0.1: "low", 0.5: "a"}
    options = SERIES | {"train": train, "season": 2}
    options["predictions"] = {"point": "b", "bands": bands}
    check(evaluate(convert(test), SCALED, **options), [looped(test, train, m) for m in "ba"])
    with pytest.raises(TypeError, match=r"model 'point' is one column.*map every level"):
        evaluate(test, "wql", **options)

    options["predictions"]["point"] = dict.fromkeys(bands, "b")
    metrics = ["wql", "coverage", "scaled_quantile_loss", "mase", "wmape"]
    found = columns_of(evaluate(convert(test), metrics, **options, level=0.8))
    errors = {level: test.y - test[column] for level, column in bands.items()}
    loss = sum(np.maximum(q * e, (q - 1) * e) for q, e in errors.items()) / 3
    wql = 2 * loss.groupby(test.id).sum() / abs(test.y).groupby(test.id).sum()
    assert found["wql"] == pytest.approx([found["wmape"][0], wql.mean()], rel=1e-12)
    inside = test.y.between(test.low, test.high).groupby(test.id).mean().mean()
    assert found["coverage"] == pytest.approx([0, inside], rel=1e-12)
    scaled = looped(test.assign(miss=test.y + 2 * loss), train, "miss")[0]
    assert found["scaled_quantile_loss"] == pytest.approx([found["mase"][0], scaled], rel=1e-12)


def test_a_further_array_may_be_a_column_for_each_model(panel):
    test, _ = panel
    board = evaluate(test, "gaussian_nll", **COLUMNS, std={"a": "w", "b": "size"})
    for found, model, std in zip(board.gaussian_nll, "ab", (test.w, test["size"]), strict=True):
        expected = np.log(2 * np.pi * std**2) / 2 + ((test.y - test[model]) / std) ** 2 / 2
        assert found == pytest.approx(expected.mean(), rel=1e-12)


def test_a_gap_in_one_metrics_array_leaves_no_series_out_of_another(panel):
    test = panel[0].assign(w=lambda x: x.w.where(x.id != "s1"))
    board = evaluate(test, ["mae", "crps_gaussian"], **SERIES, std="w", nan_policy="omit")
    assert board.mae[0] == pytest.approx(abs(test.a - test.y).groupby(test.id).mean().mean())


def test_models_of_other_dtypes_are_not_rounded(convert):
    large = 2**60 + np.arange(3)
    frame = convert(pd.DataFrame({"y": large, "a": large + 1, "b": 0.5}))
    assert columns_of(evaluate(frame, "mae", **COLUMNS))["mae"][0] == 1


def test_skill_is_against_the_baseline_in_the_same_group(panel):
    board = evaluate(panel[0], ["rmse", "r2", "bias"], **SERIES, by="kind", baseline="b")
    assert list(board) == ["kind", "model", "rmse", "rmse_skill", "r2", "bias"]
    a, b, c, d = board.rmse
    assert board.rmse_skill.tolist() == [1 - a / b, 0, 1 - c / d, 0]


def test_limits_resample_series_or_else_rows(panel):
    test, _ = panel
    interval = {"confidence": 0.9, "resamples": 200, "seed": 3}
    pooled = evaluate(test, "rmse", **COLUMNS, **interval)
    expected = xpm.bootstrap(test.y, test.b, "rmse", **interval)["rmse"]
    assert list(pooled) == ["model", "rmse", "rmse_low", "rmse_high"]
    assert pooled.iloc[1, 1:].tolist() == pytest.approx([*expected.values()], rel=1e-9)

    averaged = evaluate(shuffled(test), "rmse", **SERIES, **interval)
    y, b = (test.pivot(index="id", columns="step", values=name) for name in "yb")
    expected = xpm.bootstrap(y, b, "rmse", average_over=0, nan_policy="omit", **interval)["rmse"]
    assert averaged.iloc[1, 1:].tolist() == pytest.approx([*expected.values()], rel=1e-9)
    few = evaluate(test[test.id < "s11"], "rmse", **SERIES, **interval)
    assert few.rmse_low.tolist() == [0, 0] and few.rmse_high.tolist() == [np.inf] * 2


@pytest.mark.parametrize(
    ("metric", "options", "message"),
    [
        *(
            ("mae", {option: "nope"}, f"{option} names the column 'nope', which frame lacks")
            for option in ("truth", "predictions", "by", "series", "time", "weights")
        ),
        ("mase", {"train": pd.DataFrame({"y": [1]})}, "column 'id', which train lacks"),
        ("mae", {"truth": "kind"}, "holds String"),
        ("mae", {"weights": np.ones(3)}, "weights must name a column"),
        ("mae", {"predictions": []}, "predictions is empty"),
        ("mae", {"predictions": {0.5: "a"}}, "a model with no name"),
        ("mae", {"predictions": {"m": {10: "a"}}}, "from 0 to 1"),
        ("mae", {"predictions": {"m": {0.1: "a"}}}, "needs the 0.5 quantile"),
        ("mae", {"baseline": "c"}, "choose from the models"),
        ("r2", {"baseline": "a"}, "best at 0"),
        ("mae", {"series_weight": "w"}, "varies within the series with id='s0'"),
        ("mae", {"series_weight": "size", "series": None}, "without series"),
        ("mae", {"axis": 0}, "use by"),
        ({"kind": "mae"}, {"by": "kind"}, "two columns named 'kind'"),
        ("mase", {}, "needs train"),
        ("mase", {"train": pd.DataFrame(), "time": None}, "train needs time"),
        ("crps", {}, "xpmetrics.xarray"),
    ],
)
def test_bad_options_are_named(panel, metric, options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        evaluate(panel[0], metric, **SERIES | options)


def test_bad_frames_are_named(panel):
    test, train = panel
    with pytest.raises(ValueError, match=r"level of the index, so pass frame.reset_index\(\)"):
        evaluate(test.set_index(["id", "ds"]), "mae", **SERIES)
    with pytest.raises(TypeError, match=r"did you mean cutoff\? .* baseline, block_size, by,"):
        evaluate(test, "mae", **SERIES, cutoffs="ds")
    with pytest.raises(TypeError, match="frame is a dict"):
        evaluate(dict(test), "mae", **COLUMNS)
    with pytest.raises(ValueError, match="no rows"):
        evaluate(test[:0], "mae", **COLUMNS)
    with pytest.raises(ValueError, match="no history"):
        evaluate(test, "mase", **SERIES, train=train[:0])
    with pytest.raises(ValueError, match="train has missing times"):
        evaluate(test, "mase", **SERIES, train=train.assign(ds=train.ds.shift()))


def _shuffled_categories(values):
    return pd.Categorical(values, np.random.default_rng(0).permutation(values.unique()))


TIMES = {
    "categories of dates": _shuffled_categories,
    "categories of numbers": lambda ds: _shuffled_categories(ds.dt.day_of_year),
    "categories of text": lambda ds: _shuffled_categories(ds.astype(str)),
    "text with a zone": lambda ds: ds.dt.strftime("%Y-%m-%dT%H:%M:%SZ"),
}


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("kind", TIMES)
def test_histories_follow_the_values_of_their_times(panel, convert, kind):
    test, train = (convert(shuffled(x).assign(ds=lambda x: TIMES[kind](x.ds))) for x in panel)
    expected = evaluate(panel[0], "mase", **SERIES, train=panel[1])["mase"]
    assert np.allclose(columns_of(evaluate(test, "mase", **SERIES, train=train))["mase"], expected)


def test_times_may_be_an_arrow_dictionary_within_pandas(panel):
    def encoded(frame):
        days = pa.array(frame.ds.dt.day_of_year).dictionary_encode()
        return frame.assign(ds=pd.arrays.ArrowExtensionArray(days))

    test, train = (encoded(shuffled(x)) for x in panel)
    expected = evaluate(panel[0], "mase", **SERIES, train=panel[1]).mase
    assert np.allclose(evaluate(test, "mase", **SERIES, train=train).mase, expected)


def test_big_endian_columns_are_read(panel):
    test, train = (shuffled(x).assign(id=x.id.str[1:].astype(int)) for x in panel)
    expected = evaluate(test, "mase", **SERIES, train=train, by="id")
    test, train = (x.astype({"id": ">i8", "y": ">f8"}) for x in (test, train))
    pd.testing.assert_frame_equal(evaluate(test, "mase", **SERIES, train=train, by="id"), expected)


@pytest.mark.parametrize("wrap", [pa.table, lambda x: pl.from_arrow(pa.table(x))])
def test_keys_of_rarer_dtypes_are_sorted_or_refused_by_name(wrap):
    keys = {"decimal": [Decimal(10), Decimal(9)], "null": [None, None], "list": [[1], [2]]}
    frame = wrap({"y": [0, 0], "a": [1, 3], **keys})
    score = partial(evaluate, frame, "mae", truth="y", predictions="a")
    assert columns_of(score(by="decimal"))["mae"] == [3, 1]
    assert columns_of(score(by="null"))["mae"] == [2]
    assert np.isnan(columns_of(score(predictions="null"))["mae"]).all()
    with pytest.raises(TypeError, match=r"by names the column 'list'.*convert it to text"):
        score(by="list")


def test_groups_of_an_arrow_dictionary_sort_by_value():
    frame = pa.table({"y": [0, 0], "a": [1, 3], "k": pa.array([10, 9]).dictionary_encode()})
    assert evaluate(frame, "mae", truth="y", predictions="a", by="k")["k"].to_pylist() == [9, 10]


def test_series_keys_of_two_dtypes_are_named(panel):
    train = panel[1].assign(id=panel[1].id.str[1:].astype(int))
    with pytest.raises(ValueError, match="'id' holds Int64 and not String"):
        evaluate(panel[0], "mase", **SERIES, train=train, nan_policy="omit")


def test_a_score_that_can_be_negative_has_no_skill():
    frame = pd.DataFrame({"y": [0.0, 0], "a": [0.0, 0], "b": [0.1, 0.1]})
    shifted = xpm.mean_metric(lambda xp, y_true, y_pred: xp.abs(y_pred - y_true) - 1)
    metrics = {"mae": "mae", "nll": "gaussian_nll", "shifted": shifted}
    board = evaluate(frame, metrics, **COLUMNS, std=0.3, baseline="b")
    assert board.mae_skill.tolist() == [1, 0]
    assert "nll_skill" not in board
    assert board.shifted_skill.isna().all()


@pytest.mark.parametrize("std", [2, np.float32(2), np.int64(2)])
def test_any_number_may_stand_for_a_column(panel, std):
    test = panel[0]
    board = evaluate(test, "crps_gaussian", **COLUMNS, std=std)
    assert np.isclose(board.crps_gaussian[0], xpm.crps_gaussian(test.y, test.a, std=2.0))
