"""FID against torchmetrics, on seeded weights."""

import pytest
import torch
from torchmetrics.image.fid import FrechetInceptionDistance

import xpmetrics as xpm
from xpmetrics.torch import Metric, fid_network

pytestmark = pytest.mark.backends("torch")


@pytest.fixture(scope="module")
def network(inception_file):
    return fid_network(weights=inception_file).train()  # Which must change nothing.


def test_fid_of_images(network, inception_file, pair):
    real, generated = (torch.cat([x, x.flip(3)[:1]]) for x in pair)
    path = str(inception_file)
    peer = FrechetInceptionDistance(feature_extractor_weights_path=path, antialias=False)
    peer.update((255 * real).round().byte(), real=True)
    peer.update((255 * generated).round().byte(), real=False)
    signed = [2 * x.permute(0, 2, 3, 1) - 1 for x in (real, generated)]
    score = xpm.fid(*signed, features=network, layout="NHWC", data_range=(-1, 1))
    # Its matrix root of three samples is only so exact.
    assert score.item() == pytest.approx(peer.compute().item(), rel=1e-3)


def test_rounding_hides_no_nan(network, pair):
    images = pair[0].clone()
    images[1, 0, 0, 0] = torch.nan
    assert network(images).isnan().all(1).tolist() == [False, True]


def test_it_keeps_its_precision_when_its_metric_is_cast(network):
    Metric("fid", features=network, layout="NCHW").half()
    assert {x.dtype for x in network.parameters()} == {torch.float32}
