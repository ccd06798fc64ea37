"""Streams of the metrics that keep their features, and what a saved state knows of its network."""

import copy
import json
import pickle
from functools import partial

import numpy as np
import pytest

import xpmetrics as xpm
from tests.support.memory import peak_bytes
from tests.vision import eager
from tests.vision.test_pairs import METRICS, assert_scores, expected_of, sets

pytestmark = pytest.mark.needs("scipy")


@pytest.mark.backends(x64=False)
def test_the_real_set_is_seen_once_saved_and_merged(backend, rng, tmp_path):
    real, generated = sets(backend, rng, 30, 24)
    first, epoch, other = (xpm.Accumulator(METRICS) for _ in range(3))
    for rows in np.split(real, 3):
        first.update(backend.asarray(rows), None)
    np.savez(tmp_path / "real.npz", **first.state_dict())
    with np.load(tmp_path / "real.npz") as saved:
        epoch.load_state_dict(saved)
    padded = np.concatenate([generated, np.full((6, 6), np.nan)])
    for each, rows in zip((epoch, other, other), np.split(padded, 3), strict=True):
        each.update(None, backend.asarray(rows), mask=backend.asarray(np.isfinite(rows[:, 0])))
    epoch.merge(other)
    assert_scores(backend, epoch.compute(), expected_of(real, generated))
    backend.assert_close(first.compute()["kid"], np.nan)


@eager
def test_rows_keep_their_order_whatever_happens_between_batches(backend, rng):
    real, generated = sets(backend, rng, 60, 60)
    metrics = ["fid", partial(xpm.kid, subsets=3, subset_size=9)]
    total, ends = xpm.Accumulator(metrics), [2, 5, 25, 26, 30, 33, 35, 50]
    total.update(backend.asarray(real), None)
    total.reset()
    for at, batch in enumerate(zip(np.split(real, ends), np.split(generated, ends), strict=True)):
        true, pred = map(backend.asarray, batch)
        total.update(true, pred, mask=np.ones(len(batch[0])) if at == 4 else None)
        true[...] = 0  # As a buffer that is used again.
        if at == 1:
            backend.assert_close(total.compute()["kid/mean"], np.nan)
        if at == 5:
            copy.copy(total).update(pred, pred)
            total = pickle.loads(pickle.dumps(total)) if backend.library != "strict" else total
        with pytest.raises(ValueError, match="the state holds 6"):
            total.update(None, pred[:, :3])
    expected, scores = xpm.evaluate(real, generated, metrics), total.compute()
    backend.assert_close(
        scores["fid"], expected["fid"], tolerance=1e-8 if backend.float64 else 2e-4
    )
    for name in ("kid/mean", "kid/std"):
        backend.assert_close(scores[name], expected[name], scale=1)


def test_groups_in_a_stream(rng):
    (real, generated), ids = rng.standard_normal((2, 40, 3)), np.arange(40) % 2
    total = xpm.Accumulator("kid", num_groups=2)
    for rows in np.split(np.arange(40), 4):
        total.update(real[rows], generated[rows], group_ids=ids[rows])
    expected = [expected_of(real[ids == g], generated[ids == g])["kid"] for g in range(2)]
    assert total.compute()["kid"] == pytest.approx(expected)
    with pytest.raises(ValueError, match="one network and no groups"):
        xpm.FeatureMoments.of(total)


@pytest.mark.backends("jax", float64=False)
def test_a_stray_id_on_a_device_spoils_the_stream(backend, rng):
    rows, total = backend.asarray(rng.random((4, 2))), xpm.Accumulator("kid", num_groups=1)
    for last in (0, 1, 0):
        total.update(rows, rows, group_ids=backend.asarray([0, 0, 0, last]))
    backend.assert_close(total.compute()["kid"], [np.nan])


def test_an_update_copies_no_earlier_rows_and_they_stay_float32(rng):
    rows, total, resumed = rng.random((2000, 64), "f4"), *(xpm.Accumulator("kid") for _ in "ab")
    total.update(rows, None)
    resumed.load_state_dict(total.state_dict())
    for each in (total, resumed):
        assert peak_bytes(partial(each.update, rows[:200], None)) < rows.nbytes / 2
        assert len(pickle.dumps(each)) < 1.2 * rows.nbytes


def test_one_run_of_a_network_and_one_copy_of_its_features_serve_all(rng):
    class Model:
        images = 0

        def embed(self, images):
            Model.images += len(images)
            return images.mean((2, 3))

    (real, generated), model = rng.random((2, 9, 3, 4, 4)), Model()
    metrics = [partial(x, features=model.embed) for x in (xpm.fid, xpm.kid, xpm.precision_recall)]
    total = xpm.Accumulator(metrics)
    total.update(real, generated)
    scores = xpm.evaluate(real, generated, metrics)
    assert Model.images == 36
    assert sum(key.endswith("/y_true") for key in total.state_dict()) == 1
    expected = xpm.evaluate(
        *map(model.embed, (real, generated)), ["fid", "kid", "precision_recall"]
    )
    assert scores == pytest.approx(expected)
    assert total.compute() == pytest.approx(expected)


def test_metrics_that_show_a_network_other_images_do_not_share_it(rng):
    real, generated = rng.random((2, 9, 3, 4, 4))
    embed = partial(np.mean, axis=(1, 2))
    metrics = {x: partial(xpm.kid, layout=x) for x in ("NCHW", "CNHW")}
    scores = xpm.evaluate(real, generated, metrics, features=embed)
    assert scores == {x: score(real, generated, features=embed) for x, score in metrics.items()}
    assert scores["NCHW"] != scores["CNHW"]


@eager
@pytest.mark.parametrize("metric", ["fid", "kid"])
def test_the_moments_of_a_stream(backend, metric, rng):
    real, generated = (backend.stored(x + 100) for x in sets(backend, rng, 20, 9))
    total = xpm.Accumulator(metric)
    with pytest.raises(ValueError, match="update it first"):
        xpm.FeatureMoments.of(total)
    total.update(backend.asarray(real[:5]), None)
    with pytest.raises(ValueError, match="at least 2"):
        xpm.FeatureMoments.of(total, "y_pred")
    total.update(backend.asarray(real[4:]), None, mask=np.arange(16) > 0)
    total.update(None, backend.asarray(generated))
    for side, rows in (("y_true", real), ("y_pred", generated)):
        moments = xpm.FeatureMoments.of(total, side)
        assert moments.count == len(rows)
        np.testing.assert_allclose(moments.mean, rows.mean(0), rtol=backend.tolerance())
        np.testing.assert_allclose(moments.covariance, np.cov(rows.T), atol=backend.tolerance())


def test_a_suite_refuses_them():
    with pytest.raises(TypeError, match=r"kid keeps every feature.*use an Accumulator"):
        xpm.Suite(["fid", "kid"])


def projection(matrix):
    return lambda images: images @ matrix


@pytest.mark.parametrize(
    ("metric", "option", "saved", "same", "other"),
    [
        ("mse", "weights", [[1, 2, 3]], np.float32([[1, 2, 3]]), [[3, 2, 1]]),
        ("fid", "features", *map(projection, (np.eye(3), np.eye(3), 2 * np.eye(3)))),
        ("fid", "features", lambda x: x + 1, lambda x: x + 1, lambda x: x * x),
    ],
)
def test_a_state_is_refused_beside_other_constants(metric, option, saved, same, other, rng):
    first, alike, unlike = (xpm.Accumulator(metric, **{option: x}) for x in (saved, same, other))
    first.update(*rng.random((2, 5, 3)))
    alike.load_state_dict(state := first.state_dict())
    with pytest.raises(ValueError, match=f"other values of .*{option}"):
        unlike.load_state_dict(state)

    (plain := xpm.Accumulator(metric)).load_state_dict(state)  # The way out that it names.
    unlike.merge(plain)
    assert unlike.compute() == alike.compute() == first.compute()

    description = json.loads(state["description"])
    del description["fixed"]  # As earlier releases saved it.
    unlike.load_state_dict(state | {"description": json.dumps(description)})
