"""DISTS against torchmetrics, on VGG16's real weights."""

import pytest
import torch
import torchvision
from huggingface_hub import hf_hub_download
from safetensors.torch import load_file
from torchmetrics.functional.image import dists as package

import xpmetrics as xpm
from tests.networks.test_lpips import UNIT, peer_with
from xpmetrics.torch import dists_network, lpips_network

pytestmark = [pytest.mark.backends("torch"), pytest.mark.filterwarnings("ignore::UserWarning")]


@pytest.fixture(scope="module")
def network():
    with torch.inference_mode():
        return dists_network()


@pytest.fixture(scope="module")
def peer():
    """In float64, since its own form of the score cancels."""
    with torch.device("meta"):
        vgg = torchvision.models.vgg16()
    state = load_file(hf_hub_download("timm/vgg16.tv_in1k", "model.safetensors"))
    vgg.load_state_dict(state, strict=False, assign=True)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(package, "vgg16", lambda weights: vgg)
        made = package.DISTSNetwork().double()
    return lambda true, pred: made(true.double(), pred.double(), require_grad=True)


def test_dists_and_its_gradient(network, peer, pair):
    true, pred = pair[0][..., :49, :67], pair[1][..., :49, :67].clone().requires_grad_()
    expected = peer(true, pred)
    assert 0.1 < expected.min() < expected.max() < 0.6
    scores = xpm.dists(true, pred, features=network, **UNIT, reduction="none")
    torch.testing.assert_close(scores, expected.float(), rtol=1e-5, atol=0)
    ours, theirs = (torch.autograd.grad(x.sum(), pred)[0] for x in (scores, expected))
    assert (ours - theirs).norm() < 1e-4 * theirs.norm()
    assert xpm.dists(true[0, 0], true[0, 0], features=network, data_range=1) == 0


def test_the_usual_call_of_super_resolution(network, peer, alex_file, pair):
    true, pred = (x[..., :48, :48] for x in (pair[0], 1.2 * pair[1] - 0.1))
    networks = {"lpips": lpips_network(weights=alex_file), "dists": network}
    metrics, options = ["psnr", "ssim", "lpips", "dists"], {"crop": 4, "quantize": True}
    scores = xpm.evaluate(true, pred, metrics, features=networks, **UNIT, **options)
    seen = [x[..., 4:-4, 4:-4] for x in (true, (255 * pred.clamp(0, 1)).round() / 255)]
    expected = xpm.evaluate(*seen, metrics[:2], **UNIT) | {
        "lpips": peer_with("alex", torch.load(alex_file))(*seen).mean(),
        "dists": peer(*seen).mean().float(),
    }
    torch.testing.assert_close(scores, expected, rtol=1e-5, atol=0)
    with pytest.raises(TypeError, match="lpips was given the network of dists"):
        xpm.evaluate(true, pred, metrics, features=network, **UNIT)
