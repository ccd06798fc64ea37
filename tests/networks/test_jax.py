"""LPIPS in JAX against PyTorch's, which `test_lpips` holds to the `lpips` package."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch

import xpmetrics as xpm
import xpmetrics.jax
import xpmetrics.torch
from tests.networks.test_lpips import UNIT

pytestmark = pytest.mark.backends("torch")


@pytest.mark.parametrize("name", ["alex", "vgg"])
def test_the_score_and_its_gradient(name, alex_file, pair):
    weights = alex_file if name == "alex" else None
    ours, theirs = (x.lpips_network(name, weights=weights) for x in (xpm.jax, xpm.torch))
    true, pred = pair[0][..., :41, :50], pair[1][..., :41, :50].clone().requires_grad_()
    expected = xpm.lpips(true, pred, features=theirs, **UNIT)
    [slope] = torch.autograd.grad(expected, pred)

    def loss(pred, true, network):
        return xpm.lpips(true, pred, features=network, **UNIT)

    given = (jnp.asarray(x.detach().numpy()) for x in (pred, true))
    score, gradient = jax.jit(jax.value_and_grad(loss))(*given, ours)
    assert score == pytest.approx(expected.item(), rel=2e-5)
    assert np.linalg.norm(gradient - slope.numpy()) < 1e-4 * slope.norm()


def test_grey_bytes_on_the_host_and_in_a_stream(alex_file, pair):
    ours, theirs = (x.lpips_network(weights=alex_file) for x in (xpm.jax, xpm.torch))
    true, pred = ((255 * x[0, 0]).byte().numpy() for x in pair)
    expected = pytest.approx(xpm.lpips(true, pred, features=theirs), rel=2e-5)
    assert xpm.lpips(true, pred, features=ours) == expected
    suite = xpm.Suite("lpips", features=ours, layout="HW")
    images = jnp.asarray(true), jnp.asarray(pred)
    assert suite.compute(jax.jit(suite.update)(suite.init(*images), *images))["lpips"] == expected
    with pytest.raises(ValueError, match="sides of at least 31"):
        xpm.lpips(true[:30], pred[:30], features=ours)
