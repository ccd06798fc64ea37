"""Every kind of CPU kernel against plain NumPy. It is short and needs no pytest, for emulation."""

import platform
import sys

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

import xpmetrics as xpm
from xpmetrics._backends import NUMPY
from xpmetrics._engines.select import compiled_engine
from xpmetrics._plan.plan import plan_for
from xpmetrics._plan.request import read_request
from xpmetrics._stages.gradients import SAVED, Differentiated
from xpmetrics._stages.lowering import executable, placeholder_for, traced


def ssim(t, p):
    def mean(x):
        return sliding_window_view(x, (7, 7)).mean((2, 3))

    a, b = mean(t), mean(p)
    top = (2 * a * b + 1e-4) * (2 * (mean(t * p) - a * b) + 9e-4)
    return (top / ((a * a + b * b + 1e-4) * (mean(t * t + p * p) - a * a - b * b + 9e-4))).mean()


def crps(t, x):
    return (abs(x - t[:, None]).mean(1) - abs(x[:, None] - x[..., None]).mean((1, 2)) / 2).mean()


def cases():
    """A metric, its inputs and options, and its formula."""
    rng = np.random.default_rng(0)
    long, (t, p) = 1 + rng.random((2, 400_000), "float32"), 1 + rng.random((2, 41, 37))
    ids, window = rng.integers(0, 11, t.shape), {"window": "uniform", "window_size": 7}
    pixels = rng.integers(0, 256, (2, 41, 37), "uint8")
    groups = {"group_ids": ids, "num_groups": 11}

    def by_group(function):
        return lambda t, p: [function(abs(p - t)[ids == at]) for at in range(11)]

    return [
        ("r2", long, {}, lambda t, p: 1 - ((p - t) ** 2).mean() / t.var()),
        ("mae", (t.astype("float16"), p), {"axis": 0}, lambda t, p: abs(p - t).mean(0)),
        ("silog", (t, p), {}, lambda t, p: np.log(p / t).std()),
        ("psnr", pixels, {}, lambda t, p: 10 * np.log10(255**2 / ((p - t) ** 2).mean())),
        (
            "psnr",
            (t * 99, p * 99),
            {"data_range": 255, "quantize": True},
            lambda t, p: 10 * np.log10(255**2 / ((p.round() - t) ** 2).mean()),
        ),
        ("mae", (t, p), groups, by_group(np.mean)),
        ("median_absolute_error", (t, p), {}, lambda t, p: np.median(abs(p - t))),
        ("median_absolute_error", (t, p), {"axis": 1}, lambda t, p: np.median(abs(p - t), 1)),
        ("median_absolute_error", (t, p), groups, by_group(np.median)),
        ("crps", (t[:, 0], p), {"member_axis": 1}, crps),
        ("ssim", (t, p), {"data_range": 1, **window}, ssim),
        ("ssim", np.float32([t, t + p / 9]), {"data_range": 1, **window}, ssim),
    ]


def fused_gradient(name, t, p, options):
    """By the prediction, from the backward kernels, which no NumPy call reaches."""
    arrays, plan = {"y_true": t, "y_pred": p}, plan_for(read_request(name, options)[0])
    passes = Differentiated(traced(NUMPY, plan.labelled_scores, arrays, [False, True]))
    backward = passes.backward({name: placeholder_for(NUMPY, one := np.ones(()))})
    first, second = (
        executable(x, x.lowered(compiled_engine())[0]) for x in (passes.forward, backward)
    )
    return second(t, p, one, first(t, p)[SAVED])["y_pred"]


def check(name, arrays, options, formula):
    assert xpm.explain(*arrays, name, **options).startswith("Engine: compiled, on")
    found, (t, p) = getattr(xpm, name)(*arrays, **options), (x.astype(float) for x in arrays)
    np.testing.assert_allclose(found, formula(t, p), 1e-5 if found.dtype == "float32" else 1e-11)
    if not found.ndim and arrays[1].dtype == float and "quantize" not in options:
        step = 1e-7 * np.cos(np.arange(p.size)).reshape(p.shape)
        slope = (formula(t, p + step) - formula(t, p - step)) / 2
        np.testing.assert_allclose(np.vdot(fused_gradient(name, t, p, options), step), slope, 1e-4)


def main():
    print(sys.platform, platform.machine(), compiled_engine().jit.llvm.get_host_cpu_name())
    for case in (every := cases()):
        check(*case)
    print(f"{len(every)} passed, 0 failed")


if __name__ == "__main__":
    main()
