"""KID, MMD, precision and recall, against their definitions on whole matrices of pairs."""

from fractions import Fraction
from functools import partial

import numpy as np
import pytest

import xpmetrics as xpm
from tests.support.memory import peak_bytes
from tests.vision import eager, reference
from xpmetrics._metrics.vision import pairs

pytestmark = pytest.mark.needs("scipy")

PARTS = ("precision", "recall", "density", "coverage")
METRICS = {
    "kid": "kid",
    "mmd": partial(xpm.mmd, sigma=3),
    "biased": partial(xpm.mmd, sigma=3, biased=True),
    "balls": "precision_recall",
}


def squared_distances(first, second):
    return ((first[:, None] - second[None]) ** 2).sum(-1)


def discrepancy(kernel, real, generated, biased=False):
    def within(rows):
        matrix = kernel(rows, rows)
        return matrix.mean() if biased else matrix[~np.eye(len(rows), dtype=bool)].mean()

    return within(real) + within(generated) - 2 * kernel(real, generated).mean()


def cubic(first, second):
    return (first @ second.T / first.shape[1] + 1) ** 3


def gaussian(sigma):
    return lambda first, second: np.exp(-squared_distances(first, second) / (2 * sigma**2))


def balls(real, generated, k=3):
    ours, theirs = (np.sort(squared_distances(x, x))[:, k] for x in (real, generated))
    distances = squared_distances(real, generated)
    inside = (distances < ours[:, None]) | (distances == 0)
    return {
        "precision": (distances <= ours[:, None]).any(0).mean(),
        "recall": (distances <= theirs).any(1).mean(),
        "density": inside.sum(0).mean() / k,
        "coverage": inside.any(1).mean(),
    }


def expected_of(real, generated):
    return {
        "kid": discrepancy(cubic, real, generated),
        "mmd": discrepancy(gaussian(3), real, generated),
        "biased": discrepancy(gaussian(3), real, generated, True),
        **{f"balls/{name}": x for name, x in balls(real, generated).items()},
    }


def sets(backend, rng, *counts, width=6):
    draws = (rng.standard_normal((n, width)) * (1 + at / 4) + at / 2 for at, n in enumerate(counts))
    return [*map(backend.stored, draws)]


def assert_scores(backend, scores, expected):
    assert list(scores) == list(expected)
    for name, score in scores.items():
        backend.assert_close(score, expected[name], scale=1)


@pytest.fixture
def small_blocks(monkeypatch):
    monkeypatch.setattr(pairs, "_MOST_ROWS", 80)


@pytest.mark.backends(x64=False)
def test_sets_of_several_uneven_blocks(backend, small_blocks, rng):
    real, generated = sets(backend, rng, 229, 137)
    scores = xpm.evaluate(backend.asarray(real), backend.asarray(generated), METRICS)
    assert_scores(backend, scores, expected_of(real, generated))


@eager
@pytest.mark.parametrize("k", [1, 5, 90])
def test_any_number_of_neighbours(backend, k, small_blocks, rng):
    real, generated = sets(backend, rng, 200, 97)
    scores = xpm.precision_recall(backend.asarray(real), backend.asarray(generated), k=k)
    assert_scores(backend, scores, balls(real, generated, k))


@eager
def test_an_offset_costs_no_digits(backend, rng):
    offset = 2.0 ** (30 if backend.float64 else 10)
    real, generated = (backend.stored(x + offset) for x in sets(backend, rng, 12, 9, width=3))
    scores = xpm.evaluate(backend.asarray(real), backend.asarray(generated), METRICS)
    exact = discrepancy(cubic, *(np.vectorize(Fraction)(x) for x in (real, generated)))
    expected = expected_of(real - offset, generated - offset) | {"kid": float(exact)}
    assert_scores(backend, scores, expected)


@eager
def test_neither_an_outlier_nor_a_distant_set_blurs_the_neighbours(backend, rng):
    real, generated = sets(backend, rng, 40, 30)
    real[0] = 2.0 ** (30 if backend.float64 else 10)
    for shift in (0, real[0] / 2**4):
        given = real, backend.stored(generated + shift)
        scores = xpm.evaluate(*map(backend.asarray, given), METRICS)
        for name, expected in [*expected_of(*given).items()][1:]:
            backend.assert_close(scores[name], expected, scale=1)


@eager
def test_repeats_are_at_distance_zero_and_ties_are_ties(backend, small_blocks, rng):
    [real] = sets(backend, rng, 90, width=64)
    collapsed = np.tile(real[:5], (18, 1))
    grid = [rng.integers(0, 4, (100, 3)).astype(float) for _ in "ab"]
    for given in ((real, real), (real, collapsed), (collapsed, collapsed[::-1]), grid):
        arrays = [*map(backend.asarray, given)]
        assert_scores(backend, xpm.precision_recall(*arrays), balls(*given))
        narrow = discrepancy(gaussian(1e-9), *given)
        backend.assert_close(xpm.mmd(*arrays, sigma=1e-9), narrow, scale=1)
    assert balls(real, real) == dict.fromkeys(PARTS, 1)


def test_a_wide_kernel_keeps_its_digits(rng):
    real, generated = rng.standard_normal((2, 30, 4))
    gap = np.sum((real.mean(0) - generated.mean(0)) ** 2)
    assert xpm.mmd(real, generated, sigma=1e9, biased=True) * 1e18 == pytest.approx(gap, rel=1e-12)


@pytest.mark.backends("numpy", "strict", "torch", "cupy", "jax-x64")
def test_masks_groups_and_bad_values(backend, small_blocks, rng):
    real, generated = sets(backend, rng, 90, 90)
    ids, keep = np.arange(90) % 4 - 1, np.arange(90) % 7 > 0
    ids[:2] = 3  # One is masked, and one is too few for most.
    real[~keep], generated[ids < 0], generated[[3, 11], 0] = np.nan, np.inf, (np.inf, np.nan)
    options = {"mask": backend.asarray(keep), "group_ids": backend.asarray(ids), "num_groups": 5}
    scores = xpm.evaluate(backend.asarray(real), backend.asarray(generated), METRICS, **options)
    each = [expected_of(*(x[keep & (ids == g)] for x in (real, generated))) for g in range(2)]
    expected = {name: [x[name] for x in each] + [np.nan] * 3 for name in each[0]}
    expected["biased"][3] = discrepancy(gaussian(3), real[1:2], generated[1:2], True)
    assert_scores(backend, scores, expected)


@eager
def test_too_few_samples_and_any_bad_value_give_nan(backend, rng):
    real, generated = sets(backend, rng, 9, 9)
    metrics = METRICS | {"subsets": partial(xpm.kid, subsets=1, subset_size=2)}
    for bad in (np.nan, np.inf):
        generated[4, 1] = bad
        for given in ((real, generated), (generated, real)):
            for score in xpm.evaluate(*map(backend.asarray, given), metrics).values():
                backend.assert_close(score, np.nan)
    for rows, finite in ((0, []), (1, ["biased"]), (3, ["kid", "mmd", "biased"])):
        scores = xpm.evaluate(backend.asarray(real), backend.asarray(real[:rows]), METRICS)
        assert [name for name, x in scores.items() if np.isfinite(float(x))] == finite


def test_integers_masked_arrays_and_other_strides(rng):
    real, generated = rng.integers(0, 256, (2, 30, 4), np.uint8)
    hidden = np.ma.array(np.asfortranarray(real), mask=np.arange(120) == 2)
    scores = xpm.evaluate(hidden, generated[::-1], METRICS)
    assert scores == pytest.approx(expected_of(real[1:] * 1.0, generated * 1.0), rel=1e-12)
    assert xpm.kid(real.astype("f2"), generated.astype("f4")).dtype == np.float32


@pytest.mark.backends(x64=False)
@pytest.mark.parametrize("subsets", [1, 3])  # Scored one by one, and from all pairs.
def test_subsets_of_all_the_kept_rows_give_the_whole_score(backend, subsets, small_blocks, rng):
    (real, generated), keep = sets(backend, rng, 101, 101), np.arange(101) != 7
    options = {"subsets": subsets, "subset_size": 100, "mask": backend.asarray(keep)}
    scores = xpm.kid(backend.asarray(real), backend.asarray(generated), **options)
    assert_scores(
        backend, scores, {"mean": discrepancy(cubic, real[keep], generated[keep]), "std": 0}
    )


def test_subsets_are_even_draws_that_the_seed_decides(rng):
    real, generated = rng.standard_normal((3, 2)), rng.standard_normal((4, 2))
    subsets = [[np.delete(x, at, 0) for at in range(len(x))] for x in (real, generated)]
    subsets[1] = [np.delete(x, at, 0) for x in subsets[1] for at in range(3)]
    every = [discrepancy(cubic, x, y) for x in subsets[0] for y in subsets[1]]
    score = partial(xpm.kid, subsets=400, subset_size=2)
    found = score(real, generated)
    assert found["mean"] == pytest.approx(np.mean(every), abs=4 * np.std(every) / 20)
    assert found["std"] == pytest.approx(np.std(every), rel=0.15)
    assert score(real, generated, subsets=9) != score(real, generated, subsets=9, seed=1)


def test_subsets_draw_from_each_group_as_if_it_were_alone(rng):
    (real, generated), ids = rng.standard_normal((2, 20, 3)), np.arange(20) % 2
    ids[:3] = 2
    score = partial(xpm.kid, subsets=4, subset_size=5)
    alone = [score(real[ids == g], generated[ids == g])["mean"] for g in range(2)]
    found = score(real, generated, group_ids=ids, num_groups=3)["mean"]
    assert found == pytest.approx([*alone, np.nan], nan_ok=True)
    assert score(real, generated, mask=ids == 1)["mean"] == pytest.approx(alone[1])


@pytest.mark.backends("torch", "jax", float64=True)
def test_gradients(backend, rng):
    real, generated, direction = sets(backend, rng, 12, 12, 12)
    keep = np.arange(12) > 0
    generated[0] = np.nan

    def score(x):
        scores = xpm.evaluate(backend.asarray(real), x, ["kid", METRICS["mmd"]], mask=keep)
        return scores["kid"] + 100 * scores["mmd"]

    def expected(x):
        return discrepancy(cubic, real[1:], x[1:]) + 100 * discrepancy(gaussian(3), real[1:], x[1:])

    gradient = backend.to_numpy(backend.grad(score)(backend.asarray(generated)))
    slope = reference.central_difference(expected, generated, direction)
    assert np.sum(gradient * direction) == pytest.approx(slope, rel=1e-6)


def test_no_matrix_of_all_pairs_is_held(monkeypatch, rng):
    monkeypatch.setattr(pairs, "_MOST_ROWS", 200)
    real, generated = rng.standard_normal((2, 2000, 4))
    xpm.evaluate(real, generated, METRICS)  # A first call loads a compiler or tunes the allocator.
    assert peak_bytes(lambda: xpm.evaluate(real, generated, METRICS)) < 8 * 2000**2 / 5


@pytest.mark.needs("dask")
def test_dask(rng):
    import dask.array as da

    real, generated = rng.standard_normal((2, 40, 5))
    scores = xpm.evaluate(da.from_array(real, (15, 2)), da.from_array(generated[:31], 9), METRICS)
    found = dict(zip(scores, da.compute(*scores.values()), strict=True))
    assert found == pytest.approx(expected_of(real, generated[:31]))


ROWS = np.eye(5)
REFUSED = [
    (partial(xpm.kid, subsets=2), ROWS, "subset_size is 1000, but y_true has 5"),
    (partial(xpm.kid, subset_size=1), ROWS, "subset_size must be an integer of at least 2"),
    (partial(xpm.mmd, sigma=0), ROWS, "sigma must be a positive number"),
    (xpm.mmd, ROWS, "sigma"),
    (partial(xpm.precision_recall, k=0), ROWS, "k must be"),
    (xpm.kid, ROWS[:, :2], "y_true has 5 features but y_pred has 2"),
    (xpm.kid, None, "only a stream allows"),
    (xpm.kid, xpm.FeatureMoments(ROWS[0], ROWS), "kid needs every sample"),
]


@pytest.mark.parametrize(("score", "generated", "message"), REFUSED, ids=[r[2] for r in REFUSED])
def test_refused(score, generated, message):
    with pytest.raises((TypeError, ValueError), match=message):
        score(ROWS, generated)
