"""Every metric's fused gradient against float64 autograd, on seeded draws of awkward data."""

import os
import zlib

import numpy as np
import pytest
import torch

from tests.support.reference import GENERAL, anywhere

pytestmark = [pytest.mark.backends("torch", gpu=False), pytest.mark.needs("llvmlite", "scipy")]

BOUNDS = {"float32": 1e-5, "float64": 1e-10}
DRAWS = int(os.environ.get("XPMETRICS_TEST_DRAWS", "3"))


def drawn(row, seed):
    """Truth, prediction and options, over offsets, members, ties, masks, groups and tiny errors."""
    rng = np.random.default_rng([seed, zlib.crc32(repr(row).encode())])
    size, dtype = rng.choice([101, 20_000]), rng.choice(["float32", "float64"])
    t = rng.choice([3, 280]) + rng.uniform(-1, 1, size)
    t = t - t.mean() / 1.5 if row.domain is anywhere and rng.random() < 0.3 else t
    members = (5,) * (rng.random() < 0.3)
    errors = rng.choice([0.3, 1e-2, 1e-5]) * rng.uniform(-1, 1, (size, *members))
    if rng.random() < 0.3:
        t, errors = np.round(t * 8) / 8, np.round(rng.uniform(-1, 1, errors.shape) * 4) / 8
    options = {"member_axis": 1} if members else {}
    if rng.random() < 0.3:
        options["mask"] = torch.from_numpy(rng.random(size) < 0.7)
    if rng.random() < 0.3:
        options["weights"] = torch.from_numpy(rng.integers(0, 4, size).astype(dtype))
    if count := int(rng.choice([0, 0, 3, 11])):
        options |= {"group_ids": torch.from_numpy(np.arange(size) % count), "num_groups": count}
    p = t.reshape(size, *[1] * len(members)) + errors
    return torch.from_numpy(t.astype(dtype)), torch.from_numpy(p.astype(dtype)), options


def gradient(score, t, p):
    scores = score(t, p := p.clone().requires_grad_())
    weights = torch.arange(1, scores.numel() + 1, dtype=scores.dtype).reshape(scores.shape)
    return torch.autograd.grad(scores, p, weights)[0].double()


@pytest.mark.parametrize("row", [row for row in GENERAL if row.differentiable], ids=repr)
def test_the_gradient_by_the_prediction(backend, monkeypatch, row):
    for seed in range(DRAWS):
        t, p, options = drawn(row, seed)

        def score(t, p, options=options):
            return row.bind(backend)(t, p, **options)

        monkeypatch.setenv("XPMETRICS_ENGINE", "compiled")
        found = gradient(score, t, p)
        monkeypatch.setenv("XPMETRICS_ENGINE", "portable")
        right = gradient(score, t.double(), p.double())
        allowed = BOUNDS[str(p.dtype).removeprefix("torch.")] * right.norm()
        assert (found - right).norm() <= allowed, (seed, p.dtype, p.shape, [*options])
