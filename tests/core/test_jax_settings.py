"""Every family under JAX's meshes and strict settings. Most faults there show in a trace alone."""

import numpy as np
import pytest

import xpmetrics as xpm

pytestmark = pytest.mark.backends("jax", gpu=False, x64=False)

IMAGES = {"layout": "NCHW", "data_range": 1}
# Metrics, the inputs' shape, and options. The first and last axes divide over four devices.
FAMILIES = {
    "rows": (["r2", "max_error"], (8, 12), {"average_over": 0}),
    "forecast": (["mase"], (8, 12), {"time_axis": 1}),
    "psnr": (["psnr"], (4, 3, 6, 8), {**IMAGES, "luma": True, "crop": 1}),
    "ssim": (["ssim"], (4, 1, 6, 8), {**IMAGES, "window_size": 3}),
    "depth": (["depth_errors"], (4, 6, 8), {"layout": "NHW", "region": "garg"}),
    "texture": (["neighbor_correlation", "edge_error_share"], (4, 6, 8), {"layout": "NHW"}),
    "fid": (["fid"], (16, 4), {}),
}


def sharded(jax, arrays, *spec, kind="Explicit"):
    mesh = jax.make_mesh((4,), ("devices",), (jax.sharding.AxisType[kind],))
    return jax.device_put(arrays, jax.NamedSharding(mesh, jax.P(*spec)))


def moves(compiled):
    code = compiled.as_text()
    return [move for move in ("all-gather", "all-to-all", "collective-permute") if move in code]


def pair(rng, *shape):
    return tuple(rng.uniform(0.2, 1, (2, *shape)).astype("float32"))


@pytest.mark.parametrize("axis", [0, -1])
@pytest.mark.parametrize("family", FAMILIES)
def test_streams_take_explicit_shards_under_strict_promotion(backend, rng, family, axis):
    jax, (metrics, shape, options) = backend.jax, FAMILIES[family]
    suite, groups = xpm.Suite(metrics, num_groups=2, **options), np.arange(shape[0]) % 2

    def scores(t, p):
        arrays = {"group_ids": groups} | ({"y_train": t} if family == "forecast" else {})
        state = suite.update(suite.init(t, p, **arrays), t, p, **arrays)
        return suite.compute(suite.merge(state, state))

    arrays = sharded(jax, pair(rng, *shape), *[None] * (axis % len(shape)), "devices")
    with jax.numpy_rank_promotion("raise"), jax.numpy_dtype_promotion("strict"):
        assert {score.shape for score in jax.eval_shape(scores, *arrays).values()} == {(2,)}


def test_sharded_images_accumulate(backend, rng):
    t, p = pair(rng, 8, 1, 4, 4)
    accumulator = xpm.Accumulator("psnr", **IMAGES)
    for half in (slice(4), slice(4, 8)):
        accumulator.update(*sharded(backend.jax, (t[half], p[half]), "devices"))
    expected = np.mean(-10 * np.log10(np.mean((p - t) ** 2, axis=(1, 2, 3))))
    assert float(accumulator.compute()["psnr"]) == pytest.approx(expected, rel=2e-5)


def test_vmap_along_an_explicitly_sharded_axis(backend, rng):
    jax, (t, p), ids = backend.jax, pair(rng, 4, 6), np.arange(6) % 2
    each = jax.vmap(lambda t, p: xpm.mae(t, p, group_ids=ids, num_groups=2))
    expected = abs(p - t).reshape(4, 3, 2).mean(axis=1)
    np.testing.assert_allclose(each(*sharded(jax, (t, p), "devices")), expected, 2e-5)


@pytest.mark.parametrize(
    ("score", "shape", "kind"),
    [
        (lambda t, p: xpm.mae(t, p, group_ids=(t > 0.5) * 1, num_groups=2), (64,), "Explicit"),
        (lambda t, p: xpm.spearman(t, p, average_over=0), (4, 8), "Explicit"),
        (lambda t, _: xpm.luma(t, **IMAGES), (4, 3, 2, 2), "Explicit"),
        (xpm.fid, (16, 2), "Explicit"),
        (xpm.r2, (2**13 + 40,), "Auto"),
    ],
    ids=["groups", "ranks", "luma", "fid", "long"],
)
def test_samples_stay_on_their_devices(backend, rng, score, shape, kind):
    arrays = sharded(backend.jax, pair(rng, *shape), "devices", kind=kind)
    assert not moves(backend.jax.jit(score).lower(*arrays).compile())


def test_sums_and_maxima_leave_a_later_axis_on_its_devices(backend, rng):
    t, p = pair(rng, 3, 8, 2)
    arrays = sharded(backend.jax, (t, p), None, "devices")
    score = backend.jax.jit(lambda t, p: xpm.evaluate(t, p, ["mae", "max_error"]))
    compiled = score.lower(*arrays).compile()
    assert not moves(compiled)
    expected = {"mae": abs(p - t).mean(), "max_error": abs(p - t).max()}
    assert backend.jax.device_get(compiled(*arrays)) == pytest.approx(expected, rel=2e-5)


@pytest.mark.parametrize("family", ["ssim", "fid"])
def test_the_program_does_not_grow_with_the_groups(backend, family):
    metrics, shape, options = FAMILIES[family]
    x, ids = np.zeros(shape, "float32"), np.zeros(shape[0] if family == "fid" else shape, "int32")

    def lines(count):
        def scores(x, ids):
            return xpm.evaluate(x, x, metrics, group_ids=ids, num_groups=count, **options)

        return backend.jax.jit(scores).lower(x, ids).as_text().count("\n")

    assert lines(24) < 1.2 * lines(2)
