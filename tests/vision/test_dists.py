"""DISTS, and what a network sees of images that are cropped, rounded and masked."""

from functools import partial

import numpy as np
import pytest

import xpmetrics as xpm
from tests.vision import eager, reference
from tests.vision.test_features import layers, on_device
from tests.vision.test_from_images import LPIPS, NCHW, WEIGHTS, Ready, each_lpips, maps

pytestmark = pytest.mark.needs("scipy")

PAIRED = [np.stack([x, x[::-1] / 3]) for x in WEIGHTS]
DISTS = partial(xpm.dists, features=maps, channel_weights=PAIRED)


def dists_of_one(true_layers, pred_layers, shares, learned):
    """As the paper writes it."""
    similarity = 0
    for true, pred, share, (alpha, beta) in zip(
        true_layers, pred_layers, shares, learned, strict=True
    ):
        t, p = true[:, share > 0], pred[:, share > 0]
        mean = partial(np.average, axis=1, weights=share[share > 0], keepdims=True)
        mt, mp = mean(t), mean(p)
        spread = mean((t - mt) ** 2) + mean((p - mp) ** 2)
        similarity += alpha @ ((2 * mt * mp + 1e-6) / (mt**2 + mp**2 + 1e-6))
        similarity += beta @ ((2 * mean((t - mt) * (p - mp)) + 1e-6) / (spread + 1e-6))
    return 1 - similarity.item() / sum(x.sum() for x in learned)


def lpips_of_one(true_layers, pred_layers, shares, learned):
    distance = 0
    for true, pred, share, w in zip(true_layers, pred_layers, shares, learned, strict=True):
        t, p = (x / (np.linalg.norm(x, axis=0) + 1e-10) for x in (true, pred))
        distance += np.average(np.tensordot(w, (p - t) ** 2, 1), weights=share)
    return distance


def each(of_one, true, pred, shares, learned):
    images = zip(*(zip(*x, strict=True) for x in (true, pred, shares)), strict=True)
    return np.array([of_one(*image, learned) for image in images])


def dists_layers(backend, rng):
    *data, weights = layers(backend, rng)
    return *data, [backend.stored(rng.random((2, len(x)))) for x in weights]


def test_dists(backend, engine, rng):
    data = dists_layers(backend, rng)
    true, pred, keeps, weights = on_device(backend, *data)
    scores = xpm.dists(true, pred, **NCHW, mask=keeps, channel_weights=weights, reduction="none")
    backend.assert_close(scores, each(dists_of_one, *data))


@eager
def test_dists_of_equal_maps_and_of_bad_weights(backend, rng):
    true = [backend.asarray(rng.random((2, 3, 4, 4)))]
    backend.assert_close(xpm.dists(true, true, **NCHW, channel_weights="uniform"), 0)
    backend.assert_close(xpm.dists(true, true, **NCHW, channel_weights=[-PAIRED[0]]), np.nan)


@pytest.mark.backends("torch", float64=True)
def test_dists_gradient(backend, rng):
    data = dists_layers(backend, rng)
    true, pred, keeps, weights = on_device(backend, *data)
    direction = rng.standard_normal(pred[0].shape)

    def score(first):
        return xpm.dists(true, [first, pred[1]], **NCHW, mask=keeps, channel_weights=weights)

    def expected(first):
        return each(dists_of_one, data[0], [first, data[1][1]], *data[2:]).mean()

    gradient = backend.to_numpy(backend.grad(score)(pred[0]))
    slope = reference.central_difference(expected, data[1][0], direction)
    assert np.sum(gradient * direction) == pytest.approx(slope, rel=1e-6)


def shares_of(keep, layers):
    """Each pixel is cut into so many pieces that each feature has a whole number of them."""
    count, height, width = keep.shape
    return [
        keep.repeat(h, 1).repeat(w, 2).reshape(count, h, height, w, width).mean((2, 4))
        for h, w in (layer.shape[2:] for layer in layers)
    ]


def masked_scores(true, pred, keep):
    seen = [maps(np.where(keep[:, None], x, 0)) for x in (true, pred)]
    shares = shares_of(keep, seen[0])
    return each(lpips_of_one, *seen, shares, WEIGHTS), each(dists_of_one, *seen, shares, PAIRED)


@pytest.mark.backends(x64=False)
def test_a_network_sees_cropped_rounded_images_and_features_count_by_their_valid_share(
    backend, rng
):
    true = backend.stored(rng.random((3, 3, 9, 11)))
    levels = np.round(255 * true) + rng.integers(-40, 40, true.shape)
    pred, keep = (levels + rng.uniform(-0.4, 0.4, true.shape)) / 255, rng.random((3, 9, 11)) < 0.7
    inside = (..., slice(1, -1), slice(1, -1))
    expected = masked_scores(true[inside], levels.clip(0, 255)[inside] / 255, keep[inside])
    given = [backend.asarray(np.where(keep[:, None], x, np.nan)) for x in (true, pred)]
    options = {"crop": 1, "quantize": True, "data_range": 1, "mask": backend.asarray(keep)}
    scores = xpm.evaluate(*given, [LPIPS, DISTS], **NCHW, **options, reduction="none")
    for score, right in zip(scores.values(), expected, strict=True):
        backend.assert_close(score, right)


def test_masks_of_pixels_in_any_form_pool_and_weigh(rng):
    (true, pred), keep = rng.random((2, 3, 3, 7, 9)), rng.random((3, 7, 9)) < 0.5
    keep[2] = False
    expected = masked_scores(true[:2], pred[:2], keep[:2])[0]
    assert LPIPS(true, pred, **NCHW, mask=keep) == pytest.approx(expected.mean())
    pooled = np.average(expected, weights=keep[:2].sum((1, 2)))
    assert LPIPS(true, pred, **NCHW, mask=keep, reduction="pooled") == pytest.approx(pooled)
    hidden = np.ma.array(true, mask=~keep[:, None] & (np.arange(3) == 1)[:, None, None])
    assert LPIPS(hidden, pred, **NCHW) == pytest.approx(expected.mean())
    last = [x.transpose(0, 2, 3, 1) for x in (true, pred)]
    bound = partial(xpm.lpips, features=Ready(), mask=keep)
    scores = xpm.evaluate(*last, ["psnr", bound], layout="NHWC", data_range=1)
    assert scores["lpips"] == pytest.approx(expected.mean())
    weights = keep[:2] * rng.random((2, 7, 9))
    weighted = LPIPS(true[:2], pred[:2], **NCHW, weights=weights)
    assert weighted == pytest.approx(masked_scores(true[:2], pred[:2], weights)[0].mean())
    weights[0, 0, 0] = -0.1
    assert np.isnan(LPIPS(true[:2], pred[:2], **NCHW, weights=weights))


def test_rounding_keeps_the_dtype_and_scale_that_a_network_expects(rng):
    levels, seen = rng.integers(0, 256, (2, 2, 3, 6, 8), np.uint8), []

    def network(images):
        seen.append(images)
        return maps(images / 1.0)

    widths = np.float32([2, 4])
    scaled = levels * widths[:, None, None, None] / 255
    for stored, data_range in ((levels, None), (scaled, widths)):
        LPIPS(*stored, **NCHW, features=network, quantize=True, data_range=data_range)
        assert seen[-1].dtype == stored.dtype
        np.testing.assert_allclose(seen[-1], stored[1], rtol=1e-6)


@pytest.mark.backends("torch", "jax", float64=True)
def test_a_masked_pixel_has_no_gradient(backend, rng):
    (true, pred), keep = rng.random((2, 2, 3, 6, 8)), rng.random((2, 6, 8)) < 0.7
    direction, pred = rng.standard_normal(true.shape), np.where(keep[:, None], pred, np.nan)
    score = partial(DISTS, backend.asarray(true), **NCHW, mask=keep)
    gradient = backend.to_numpy(backend.grad(score)(backend.asarray(pred)))
    assert not gradient[np.isnan(pred)].any()
    expected = lambda x: masked_scores(true, x, keep)[1].mean()  # noqa: E731
    slope = reference.central_difference(expected, pred, direction)
    assert np.sum(gradient * direction) == pytest.approx(slope, rel=1e-6)


def test_metrics_that_share_a_network_run_it_once(rng):
    true, pred = rng.random((2, 5, 3, 6, 8))
    seen = []

    def network(images):
        seen.append(len(images))
        return maps(images)

    metrics = [partial(x, features=network) for x in (LPIPS, DISTS)]
    total = xpm.Accumulator(metrics, **NCHW)
    total.update(true, pred)
    expected = {"lpips": LPIPS(true, pred, **NCHW), "dists": DISTS(true, pred, **NCHW)}
    assert total.compute() == pytest.approx(expected)
    assert xpm.evaluate(true, pred, metrics, **NCHW) == expected
    assert seen == [5] * 4
    cropped = xpm.evaluate(true, pred, [metrics[0], partial(metrics[1], crop=1)], **NCHW)
    assert cropped == expected | {"dists": DISTS(true, pred, **NCHW, crop=1)}


def test_luma_beside_a_network_is_refused_with_the_partial_that_does_it(rng):
    true, pred = rng.random((2, 2, 3, 6, 8))
    with pytest.raises(TypeError, match=r"partial\(xpm.psnr, luma=True\)"):
        xpm.evaluate(true, pred, ["psnr", LPIPS], **NCHW, data_range=1, luma=True)
    scores = xpm.evaluate(true, pred, [partial(xpm.psnr, luma=True), LPIPS], **NCHW, data_range=1)
    assert scores["psnr"] == xpm.psnr(true, pred, **NCHW, data_range=1, luma=True)


@eager
def test_bare_arrays_are_refused_after_a_call_with_lists_too(backend, engine, rng):
    true, pred = map(backend.asarray, rng.random((2, 2, 3, 4, 4)))
    options = NCHW | {"channel_weights": "uniform"}
    for call in (partial(xpm.lpips, **options), xpm.Accumulator("lpips", **options).update):
        call([true], [pred])
        call([true], [pred])
        with pytest.raises(TypeError, match="must be a list"):
            call(true, pred)


def test_networks_in_a_dict_by_label(rng):
    true, pred = rng.random((2, 2, 3, 12, 12))
    metrics = ["ssim", "lpips", partial(xpm.dists, channel_weights=PAIRED)]
    features = {"lpips": Ready(), "dists": maps}
    scores = xpm.evaluate(true, pred, metrics, features=features, **NCHW, data_range=1)
    assert scores["lpips"] == pytest.approx(each_lpips(true, pred).mean())
    assert scores["dists"] == DISTS(true, pred, **NCHW)
