"""The protocols of depth, flow and pose, and the metrics of where the error lies."""

import numpy as np
import pytest
from scipy.ndimage import gaussian_filter
from scipy.spatial.transform import Rotation
from skimage import data

import xpmetrics as xpm
from tests.support.memory import peak_bytes
from tests.vision import eager, reference

pytestmark = pytest.mark.needs("scipy", "skimage")


@eager
@pytest.mark.parametrize("align", [None, "median", "scale_shift"])
def test_holes_in_the_truth_are_not_scored(backend, engine, align, rng):
    true = backend.stored(rng.uniform(1, 9, (6, 7)))
    pred = backend.stored(true * rng.uniform(0.3, 2, true.shape))
    true[0, :4], pred[0, :4] = [0, np.nan, np.inf, -1], np.nan
    scores = xpm.depth_errors(backend.asarray(true), backend.asarray(pred), align=align)
    expected = reference.depth_errors(true[None], pred[None], True, align=align)
    for name, value in expected.items():
        backend.assert_close(scores[name], value, scale=1)


@pytest.mark.parametrize(
    ("region", "size", "rows", "columns"),
    [
        ("garg", (375, 1242), slice(153, 371), slice(44, 1197)),
        ("eigen_kitti", (375, 1242), slice(124, 342), slice(44, 1197)),
        ("eigen_nyu", (480, 640), slice(45, 471), slice(41, 601)),
    ],
)
def test_regions(region, size, rows, columns, rng):
    true, pred = rng.uniform(1, 9, (2, *size))
    inside = true[None, rows, columns], pred[None, rows, columns]
    expected = reference.depth_errors(*inside, True, align="median")
    assert xpm.depth_errors(true, pred, region=region, align="median") == pytest.approx(expected)


def test_limits_and_thresholds_are_strict(backend, engine):
    true, pred = backend.asarray([[1.0, 4, 5, 8, 4]]), backend.asarray([[3.0, 5, 4, 3, 99]])
    scores = xpm.depth_errors(true, pred, min_depth=1, max_depth=8)
    backend.assert_close(scores["delta1"], 0)
    backend.assert_close(scores["delta2"], 2 / 3)
    backend.assert_close(scores["rmse"], np.sqrt((1 + 1 + 16) / 3))

    true = np.array([[[0.0, 0], [0, 0], [100, 0], [100, 0]]])
    pred = true + np.array([[3, 0], [3, 0.5], [3, 4], [3, 4.5]])
    rate = xpm.flow_outlier_rate(backend.asarray(true), backend.asarray(pred), layout="HWC")
    backend.assert_close(rate, 0.5)


def test_truth_clipped_in_float32_is_on_the_limits(backend, engine):
    true = np.clip(np.float32([[0, 2, 99]]), 1e-3, 9.9)  # One rounds up, and the other down.
    true, pred = (backend.asarray(x, "float32") for x in (true, [[3, 3, 3]]))
    scores = xpm.depth_errors(true, pred, max_depth=9.9)
    backend.assert_close(scores["abs_rel"], 0.5, dtype="float32")


def test_a_constant_prediction_is_fitted_by_the_mean():
    scores = xpm.depth_errors([[1.0, 2, 6]], [[0.1] * 3], align="scale_shift")
    assert scores["rmse"] == pytest.approx(np.std([1, 2, 6]))


def test_outliers_are_pooled_by_default():
    pred, mask = np.reshape([9.0, 9, 0, 0], (2, 1, 2, 1)), [[[True, False]], [[True, True]]]
    assert xpm.flow_outlier_rate(0 * pred, pred, layout="NHWC", mask=mask) == pytest.approx(1 / 3)


POSES = [
    (3, {}),
    (3, {"root": 0}),
    (2, {"root": -1, "align": "scale"}),
    (3, {"align": "procrustes"}),
    (2, {"align": "procrustes"}),
]


def poses(backend, rng, coordinates):
    true = rng.normal(5, 1, (2, 3, 8, coordinates))
    keep = np.ones(true.shape[:-1], bool)
    keep[0, :, 2] = keep[1, 1, 3:5] = False
    pred = np.where(keep[..., None], true[..., ::-1] * 2 + rng.normal(0, 1, true.shape), np.nan)
    return backend.stored(true), backend.stored(pred), keep


def each_pose(true, pred, keep, **options):
    frames = np.ndindex(keep.shape[:-1])
    scores = [reference.mpjpe(true[at], pred[at], keep[at], **options) for at in frames]
    return np.reshape(scores, keep.shape[:-1])


@pytest.mark.parametrize(("coordinates", "options"), POSES, ids=str)
def test_mpjpe(backend, engine, coordinates, options, rng):
    true, pred, keep = poses(backend, rng, coordinates)
    expected = each_pose(true, pred, keep, **options)
    pred[1, 2, 1, 0] = expected[1, 2] = np.nan
    true, pred, keep = map(backend.asarray, (true, pred, keep))
    scores = xpm.mpjpe(true, pred, mask=keep, reduction="none", **options)
    backend.assert_close(scores, expected, scale=5)


@pytest.mark.backends("torch", "jax", float64=True)
@pytest.mark.parametrize(("coordinates", "options"), POSES[1:4], ids=str)
def test_mpjpe_gradient(backend, coordinates, options, rng):
    true, pred, keep = poses(backend, rng, coordinates)
    direction, keep[1] = rng.standard_normal(pred.shape), False
    truth, mask = backend.asarray(true), backend.asarray(keep)

    def score(pred):
        return xpm.mpjpe(truth, pred, mask=mask, **options)

    def expected(pred):
        return each_pose(true[0], pred[0], keep[0], **options).mean()

    gradient = backend.to_numpy(backend.grad(backend.jit(score))(backend.asarray(pred)))
    assert not gradient[~keep].any()
    slope = reference.central_difference(expected, pred, direction)
    assert np.sum(gradient * direction) == pytest.approx(slope, rel=1e-6)


@pytest.mark.backends("torch", "jax")
def test_procrustes_under_vmap(backend, rng):
    true, pred = map(backend.asarray, rng.standard_normal((2, 4, 6, 3)))
    mapped = backend.vmap(lambda *pair: xpm.mpjpe(*pair, align="procrustes"))(true, pred)
    alone = xpm.mpjpe(true, pred, align="procrustes", reduction="none")
    backend.assert_close(mapped, backend.to_numpy(alone))


def test_procrustes_undoes_a_similarity_but_not_a_mirror(backend, rng):
    pose = rng.standard_normal((17, 3))
    moved = 3 * Rotation.from_rotvec([1, 2, -0.5]).apply(pose) + 7
    true, pred = backend.asarray([pose, pose]), backend.asarray([moved, pose * [-1, 1, 1]])
    mirrored = reference.mpjpe(pose, pose * [-1, 1, 1], np.ones(17, bool), align="procrustes")
    assert mirrored > 0.5
    scores = xpm.mpjpe(true, pred, align="procrustes", reduction="none")
    backend.assert_close(scores, [0, mirrored], scale=1)


def test_many_poses_are_aligned_a_few_at_a_time_and_in_groups(rng):
    true, pred = rng.random((2, 40_000, 17, 3))
    ids, weights = np.arange(17)[None] % 2, rng.random(len(true))
    errors = np.linalg.norm((pred - pred[:, :1]) - (true - true[:, :1]), axis=-1)
    expected = [np.average(errors[:, start::2].mean(1), weights=weights) for start in range(2)]
    scores = xpm.mpjpe(true, pred, root=0, sample_weight=weights, group_ids=ids, num_groups=2)
    assert scores == pytest.approx(expected, rel=1e-12)
    assert peak_bytes(lambda: xpm.mpjpe(true, pred, root=0)) < 1.5 * true.nbytes


def test_a_frame_whose_root_is_masked_is_left_out(rng):
    true, pred = rng.standard_normal((2, 2, 4, 3))
    mask = np.arange(8).reshape(2, 4) != 0
    accumulator = xpm.Accumulator("mpjpe", root=0)
    accumulator.update(true, pred, mask=mask)
    expected = reference.mpjpe(true[1], pred[1], mask[1], root=0)
    assert accumulator.compute()["mpjpe"] == pytest.approx(expected)


@pytest.mark.backends("torch", "jax")
def test_a_perfect_prediction_has_zero_gradient(backend, rng):
    true = backend.asarray(rng.random((4, 5, 2)))

    def score(pred):
        return xpm.endpoint_error(true, pred, layout="HWC") + xpm.mpjpe(true, pred, root=0)

    assert not backend.to_numpy(backend.grad(score)(true)).any()


def test_errors_of_equal_size_are_told_apart(rng):
    true = data.camera()[100:228, 200:328].astype(float)
    errors = np.stack(
        [rng.standard_normal(true.shape), 1 + 0 * true, gaussian_filter(true, 1) - true]
    )
    pred = true + 8 * errors / np.sqrt(np.mean(errors**2, axis=(1, 2), keepdims=True))
    metrics = ["psnr", "neighbor_correlation", "edge_error_share"]
    options = {"layout": "NHW", "data_range": 255, "reduction": "none"}
    psnr, alike, share = xpm.evaluate([true] * 3, pred, metrics, **options).values()
    assert psnr == pytest.approx([20 * np.log10(255 / 8)] * 3)
    assert alike[:2] == pytest.approx([0, 1], abs=0.03)
    assert share[0] == pytest.approx(0.1, abs=0.01)
    assert share[1] == pytest.approx(0.1, rel=1e-12)
    assert share[2] > 0.4


def test_flat_and_equal_images(rng):
    flat, noise = np.zeros((5, 6)), rng.random((5, 6))
    assert xpm.edge_error_share(flat, noise, edge_fraction=0.3) == pytest.approx(0.3)
    assert xpm.edge_error_share(noise, noise) == xpm.neighbor_correlation(noise, noise) == 0
    assert xpm.edge_error_share(noise, flat, edge_fraction=0) == 0
    assert xpm.edge_error_share(noise, flat, edge_fraction=1) == pytest.approx(1)
    assert np.isnan(xpm.neighbor_correlation(flat[:, :1], noise[:, :1]))
