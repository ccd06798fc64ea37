"""KID against torchmetrics, and precision and recall against prdc."""

import numpy as np
import prdc
import pytest
import torch
from torchmetrics.image.kid import KernelInceptionDistance

import xpmetrics as xpm

pytestmark = [pytest.mark.backends("torch"), pytest.mark.filterwarnings("ignore::UserWarning")]


@pytest.fixture
def sets(rng):
    mixing = rng.standard_normal((8, 64))
    return [np.maximum(rng.normal(mean, 1, (1400, 8)) @ mixing, 0) for mean in (0, 0.3)]


def peer_kid(real, generated, **options):
    peer = KernelInceptionDistance(torch.nn.Identity(), **options)
    peer.update(torch.from_numpy(real), real=True)
    peer.update(torch.from_numpy(generated), real=False)
    with torch.random.fork_rng([]):
        torch.manual_seed(0)
        return [x.item() for x in peer.compute()]


def test_kid(sets):
    whole, _ = peer_kid(*sets, subsets=1, subset_size=1400)
    assert xpm.kid(*sets) == pytest.approx(whole, rel=1e-11)
    options = {"subsets": 200, "subset_size": 100}
    (mean, std), ours = peer_kid(*sets, **options), xpm.kid(*sets, **options)
    assert ours["mean"] == pytest.approx(mean, abs=4 * std * (2 / 200) ** 0.5)  # Other draws.
    assert ours["std"] == pytest.approx(std, rel=0.25)


@pytest.mark.parametrize("k", [3, 5])
def test_precision_and_recall(k, sets):
    real, generated = sets[0], sets[1][:900]
    expected = prdc.compute_prdc(real, generated, k)
    assert xpm.precision_recall(real, generated, k=k) == pytest.approx(expected, rel=1e-12)
