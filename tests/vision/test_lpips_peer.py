"""LPIPS on photographs, against torchmetrics' implementation with the same network and weights."""

import runpy

import pytest

import xpmetrics as xpm
from tests.support import ROOT

pytestmark = [
    pytest.mark.backends("torch", gpu=False),
    pytest.mark.needs("skimage", "torchmetrics"),
]


def test_lpips_against_torchmetrics(backend, monkeypatch):
    from skimage import data
    from torchmetrics.functional.image import lpips as peer

    example = runpy.run_path(str(ROOT / "docs/examples/perceptual.py"))
    backend.torch.manual_seed(0)
    vgg = example["untrained_vgg"]().requires_grad_(False)
    for layer in vgg:  # Unlike the default, this lets the image reach the last layer.
        if hasattr(layer, "weight"):
            backend.torch.nn.init.kaiming_normal_(layer.weight)
    # The peer would fetch this trunk through torchvision. All that it does with it is its own.
    monkeypatch.setattr(peer, "_get_tv_model_features", lambda *_: vgg)
    true = example["patches"](data.astronaut(), side=48, count=2)
    pred = example["DISTORTIONS"]["blur"](true)
    expected = peer._NoTrainLpips(net="vgg")(true, pred, normalize=True).detach().flatten()
    assert expected.min() > 1e-3  # The tolerance below is relative.

    maps = (example["feature_maps"](vgg, images) for images in (true, pred))
    weights = example["load_channel_weights"]()
    scores = xpm.lpips(*maps, layout="NCHW", channel_weights=weights, reduction="none")
    backend.assert_close(scores, expected.numpy(), dtype="float32", tolerance=1e-4)
