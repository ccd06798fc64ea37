"""Worked examples, and inputs on which other libraries go wrong, with their known answers."""

from math import inf, log, nan, sqrt

import numpy as np
import pytest

import xpmetrics as xpm
from tests.support.reference import on_device

HOUSES = np.array([400e3, 250e3, 310e3, 520e3])
OFFERS = HOUSES - [50e3, 30e3, -10e3, 10e3]
HOUSE_RATIOS = {"r2": 1 - 3.6e9 / 4.14e10, "mape": (1 / 8 + 3 / 25 + 1 / 31 + 1 / 52) / 4}
SPIKE = np.eye(1, 5001)[0]


def case(name, t, p, scores, dtype=None, **keywords):
    """`dtype` defaults to the backend's widest; a device without it does not take the case."""
    needs = {"int64": {"int64": True}, "uint64": {"int64": True}, "float64": {"float64": True}}
    marks = [pytest.mark.backends(**needs.get(dtype, {}))]
    if dtype == "float16":
        marks.append(pytest.mark.backends("numpy", "torch", "jax", "cupy"))
    return pytest.param(t, p, scores, dtype, keywords, id=name, marks=marks)


CASES = [
    case(
        "three values",
        [3, 5, 8],
        [2.5, 5, 10],
        {
            "mse": 17 / 12,
            "rmse": sqrt(17 / 12),
            "mae": 5 / 6,
            "rmsle": sqrt((log(3.5 / 4) ** 2 + log(11 / 9) ** 2) / 3),
            "bias": 0.5,
            "error_std": sqrt(7 / 6),
        },
    ),
    case("the mean", [3, 5, 8], [16 / 3] * 3, {"rmse": sqrt(38 / 9), "r2": 0, "nrmse": 1}),
    case("prices", HOUSES, OFFERS, {"mse": 9e8, "rmse": 3e4, "mae": 25e3, **HOUSE_RATIOS}),
    case("prices in thousands", HOUSES / 1e3, OFFERS / 1e3, {"mse": 900, **HOUSE_RATIOS}),
    case("a good fit", [10, 20, 30, 40], [12, 18, 33, 37], {"r2": 0.948}),
    case("a constant guess", [10, 20, 30, 40], [25] * 4, {"r2": 0}),
    case("a reversed fit", [10, 20, 30, 40], [40, 30, 20, 10], {"r2": -3}),
    case("mixed scales", [100, 100_000], [90, 90_000], {"mae": 5005, "mape": 0.1}),
    case("pooled images", np.zeros((2, 4)), [[0] * 4, [20] * 4], {"rmse": sqrt(200)}),
    case("averaged images", np.zeros((2, 4)), [[0] * 4, [20] * 4], {"rmse": 10}, average_over=0),
    case("one outlier", [0] * 100, [0] * 99 + [100], {"rmse": 10, "mae": 1}),
    case("uint8 does not wrap", [10, 200], [30, 100], {"mse": 5200}, "uint8"),
    case("int8 does not wrap", [-128, 127], [127, -128], {"mae": 255}, "int8"),
    case("uint16 does not wrap", [65535, 0], [0, 1], {"bias": -32767}, "uint16"),
    case("int32 squares do not wrap", [0, 0], [50_000] * 2, {"mse": 2.5e9}, "int32"),
    case("int32 subtracts exactly", [2**30, -(2**30)], [2**30 + 1, 1 - 2**30], {"mae": 1}, "int32"),
    case("int32 spans its range", [-(2**31)], [2**31 - 1], {"bias": 2**32 - 1}, "int32"),
    case(
        "int64 subtracts exactly", [2**60, 2**60 + 7], [2**60 + 1, 2**60 + 8], {"mae": 1}, "int64"
    ),
    case("int64 spans its range", [2**63 - 1], [-(2**63)], {"bias": -(2.0**64)}, "int64"),
    case(
        "int64 is centred exactly",
        2**60 + np.arange(4) * 2,
        2**60 + np.arange(4) * 2 + 1,
        {"r2": 0.8, "pearson": 1},
        "int64",
    ),
    case("uint64 subtracts exactly", [2**64 - 1, 5], [2**64 - 4, 4], {"bias": -2}, "uint64"),
    case("float16 squares", [0, 0], [300, 0], {"mse": 45_000}, "float16"),
    case("float16 counts", [0] * 70_000, [1] * 70_000, {"mse": 1, "count": 70_000}, "float16"),
    case("float32 cancels", 1e4 + np.arange(4), 1e4 + np.arange(4) + 0.5, {"r2": 0.8}, "float32"),
    case("close logarithms", [1e7], [1e7 + 1], {"rmsle": np.log1p(1 / (1e7 + 1))}, "float32"),
    case("small R2", [0.001, 0.002, 0.003], [0.003, 0.002, 0.001], {"r2": -3}),
    case("small MAPE", [1e-8, 2e-8], [2e-8, 4e-8], {"mape": 1}),
    case("a lone spike", SPIKE, SPIKE, {"pearson": 1}, "float32"),
    case("a missed zero", [0, 1], [1, 1], {"mape": inf}),
    case("a hit zero", [0, 1], [0, 2], {"mape": 0.5, "smape": 1 / 3}),
    case("a missed constant", [0.1] * 3, [1.1] * 3, {"r2": -inf, "nrmse": inf, "pearson": nan}),
    case("a hit constant", [0.1] * 3, [0.1] * 3, {"r2": 1, "nrmse": 0, "pearson": nan}),
    case("all zeros", [0, 0], [0, 0], {"wmape": 0, "smape": 0, "mape": 0}),
    case("all zeros, missed", [0, 0], [0, 1], {"wmape": inf, "smape": 1}),
    case("weight zero hides NaN", [0] * 3, [1, 1, nan], {"mse": 1}, weights=np.array([1, 1, 0])),
    case("NaN beside a constant", [2, 2, 2], [2, nan, 2], {"r2": nan}),
    case("NaN in a long maximum", SPIKE, np.where(SPIKE[::-1], nan, 1), {"max_error": nan}),
]


@pytest.mark.parametrize(("t", "p", "scores", "dtype", "keywords"), CASES)
def test_known_answer(backend, engine, t, p, scores, dtype, keywords):
    t, p = (backend.asarray(x, dtype or backend.widest) for x in (t, p))
    found = xpm.evaluate(t, p, list(scores), **on_device(backend, keywords))
    result = "float32" if dtype in ("float16", "float32") else None
    for name, value in scores.items():
        backend.assert_close(found[name], value, dtype=result, scale=float(name == "r2"))


@pytest.mark.backends(float64=True)
def test_float32_errors_whose_squares_overflow(backend, engine):
    t, p = backend.asarray([0, 0], "float32"), backend.asarray([1e20, -1e20], "float32")
    backend.assert_close(xpm.rmse(t, p), 1e20, dtype="float32")


def test_a_million_float32_rows_do_not_drift(backend, engine):
    t = np.tile([[299, 299], [301, 301]], (500_000, 1))
    t, p = backend.asarray(t, "float32"), backend.asarray(t + 1, "float32")
    backend.assert_close(xpm.r2(t, p, axis=0), [0, 0], dtype="float32", scale=1)


def test_folds_merge_before_the_root_is_taken(backend, engine):
    folds = [xpm.Accumulator(["rmse"]), xpm.Accumulator(["rmse"])]
    for fold, error in zip(folds, (1.0, 3.0), strict=True):
        fold.update(backend.asarray([0.0, 0.0]), backend.asarray([error, -error]))
    folds[0].merge(folds[1])
    backend.assert_close(folds[0].compute()["rmse"], sqrt(5))


def test_transposed_inputs(backend, engine):
    t, p = backend.asarray(np.zeros((2, 3))), backend.asarray(np.arange(6.0).reshape(2, 3))
    backend.assert_close(xpm.mse(t.T, p.T), 55 / 6)
    backend.assert_close(xpm.mse(t.T, p.T, axis=0), [5 / 3, 50 / 3])


@pytest.mark.backends("torch", "jax")
@pytest.mark.parametrize(
    ("name", "p", "gradient"),
    [
        ("rmse", [2.5, 5, 10], np.array([-0.5, 0, 2]) / 3 / sqrt(17 / 12)),
        ("mse", [2.5, 5, 10], [-1 / 3, 0, 4 / 3]),
        ("rmse", [3.0, 5, 8], [0, 0, 0]),
        ("mae", [3.0, 5, 8], [0, 0, 0]),
    ],
)
def test_known_gradient(backend, engine, name, p, gradient):
    t = backend.asarray([3.0, 5, 8])
    found = backend.grad(lambda p: getattr(xpm, name)(t, p))(backend.asarray(p))
    backend.assert_close(found, gradient)
