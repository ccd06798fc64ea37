"""Compiled kernels read only their operands, and are right on older processors too."""

import platform

import numpy as np
import pytest

import xpmetrics as xpm
from tests.platforms import kernels
from tests.support.memory import between_guard_pages
from tests.support.processes import run_python

pytestmark = pytest.mark.needs("llvmlite")


def score_guarded_arrays():
    rng = np.random.default_rng(0)
    layouts = [((2049,), 0), ((33, 9), 0), ((9, 65), 1), ((7, 3), 0), ((3, 67, 13), (0, 1))]
    layouts += [((6, 515), 0)]  # A last tile that is narrower than a vector.
    for dtype, name in [("uint8", "mse"), ("float16", "mse"), ("float64", "silog")]:
        for (shape, axis), step in [(layout, step) for layout in layouts for step in (1, -1)]:
            data = rng.integers(1, 200, (2, *shape)).astype(dtype)
            t, p = (between_guard_pages(x, end)[..., ::step] for end, x in enumerate(data))
            t64, p64 = t.astype(float), p.astype(float)
            right = {"mse": ((p64 - t64) ** 2).mean(axis), "silog": np.log(p64 / t64).std(axis)}
            ids = between_guard_pages(np.zeros(shape, "int8"), True)
            scores = [getattr(xpm, name)(t, p, axis=axis)]
            if dtype == "uint8":
                scores += [xpm.mse(t, p, axis=axis, group_ids=ids, num_groups=n)[0] for n in (1, 9)]
                medians = xpm.median_absolute_error(t, p, axis=axis, mask=ids == 0)
                np.testing.assert_array_equal(medians, np.median(abs(p64 - t64), axis))
            for score in scores:
                np.testing.assert_allclose(
                    score, right[name], 1e-12 if dtype != "float16" else 1e-6
                )
    data = rng.random((2, 2**14 + 307), "float32") + 1  # Long enough for the tuned kernels.
    t, p = (between_guard_pages(x, end) for end, x in enumerate(data))
    t64, p64 = data.astype(float)
    np.testing.assert_allclose(xpm.nmse(t, p), np.mean((p64 - t64) ** 2) / t64.var(), 1e-6)
    np.testing.assert_allclose(xpm.silog(t, p), np.log(p64 / t64).std(), 1e-6)


@pytest.mark.parametrize("cpu", ["host", "x86-64"] if platform.machine() == "x86_64" else ["host"])
def test_guarded_arrays_with_and_without_vector_extensions(cpu):
    run_python(
        f"""
        import llvmlite.binding as llvm
        from tests.core.test_machine_code import score_guarded_arrays

        if {cpu!r} != "host":
            llvm.get_host_cpu_name, llvm.get_host_cpu_features = lambda: {cpu!r}, llvm.FeatureMap
        score_guarded_arrays()
        """,
        XPMETRICS_ENGINE="compiled",
    )


def test_powers_over_the_whole_range(rng, monkeypatch):
    monkeypatch.setenv("XPMETRICS_ENGINE", "compiled")
    power = xpm.mean_metric(lambda xp, y_true, y_pred: y_true**y_pred)
    special = [0, 1, -1, 0.5, 2, -2, 3, -3, 5e-324, 1e300, 2.0**60, np.inf, -np.inf]
    bases = [
        np.repeat(special, len(special)),
        10 ** rng.uniform(-300, 300, 999),
        rng.random(999) + 1,
    ]
    exponents = [np.tile(special, len(special)), rng.normal(0, 1, 999), rng.normal(0, 300, 999)]
    x, y = (np.concatenate(each)[:, None] for each in (bases, exponents))
    with np.errstate(all="ignore"):
        right = (x**y)[:, 0]
    is_normal = ~((abs(right) < 1e-290) & (right != 0))
    np.testing.assert_allclose(power(x, y, axis=1)[is_normal], right[is_normal], rtol=1e-13)


def test_arc_tangents_over_the_whole_range(rng, monkeypatch):
    monkeypatch.setenv("XPMETRICS_ENGINE", "compiled")
    angle = xpm.mean_metric(lambda xp, y_true, y_pred: xp.atan(y_true))
    x = np.r_[0, 1, np.inf, np.nan, 10 ** rng.uniform(-200, 300, 999), rng.uniform(0, 4, 999)]
    x = np.r_[x, -x][:, None]
    np.testing.assert_allclose(angle(x, x, axis=1), np.arctan(x[:, 0]), rtol=1e-15)


@pytest.mark.parametrize("case", kernels.cases(), ids=lambda case: case[0])
def test_what_the_emulated_platforms_run(case):
    kernels.check(*case)
