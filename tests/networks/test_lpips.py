"""LPIPS against the `lpips` package: on VGG16's real weights, and on seeded ones for AlexNet."""

from functools import partial

import lpips as package
import numpy as np
import pytest
import torch
from huggingface_hub import hf_hub_download
from safetensors.torch import load_file

import xpmetrics as xpm
from xpmetrics.torch import Metric, lpips_network

pytestmark = [pytest.mark.backends("torch"), pytest.mark.filterwarnings("ignore::UserWarning")]

UNIT = {"layout": "NCHW", "data_range": 1.0}


def peer_with(name, state):
    peer = package.LPIPS(net=name, pnet_rand=True, verbose=False)
    keys = peer.net.state_dict()
    peer.net.load_state_dict({key: state[f"features.{key.partition('.')[2]}"] for key in keys})
    return lambda true, pred: peer(true, pred, normalize=True).flatten()


@pytest.fixture(scope="module")
def alex(alex_file):
    with torch.inference_mode():  # As when a model makes its metrics during validation.
        return lpips_network("alex", weights=alex_file)


@pytest.fixture(scope="module")
def peer(alex_file):
    return peer_with("alex", torch.load(alex_file))


def test_vgg_on_the_published_weights(pair):
    downloaded = lpips_network("vgg")
    path = hf_hub_download("timm/vgg16.tv_in1k", "model.safetensors")
    expected = peer_with("vgg", load_file(path))(*pair).detach()
    assert 0.1 < expected.min() < expected.max() < 0.7
    for network in (downloaded, lpips_network("vgg", weights=path)):
        scores = xpm.lpips(*pair, features=network, **UNIT, reduction="none")
        torch.testing.assert_close(scores, expected, rtol=1e-5, atol=0)


def test_alex_and_its_gradient(alex, peer, pair):
    true, pred = pair[0], pair[1].clone().requires_grad_()
    expected = peer(true, pred).mean()
    assert expected > 1e-3
    [gradient] = torch.autograd.grad(expected, pred)
    metric = Metric("lpips", features=alex, **UNIT)
    for score in (xpm.lpips(true, pred, features=alex, **UNIT), metric(pred, true)):
        torch.testing.assert_close(score, expected, rtol=1e-5, atol=0)
        assert (torch.autograd.grad(score, pred)[0] - gradient).norm() < 1e-4 * gradient.norm()
    assert not any(x.requires_grad for x in alex.parameters())


def test_images_as_users_hold_them(alex, peer, pair):
    true, pred = ((255 * x).round().byte() for x in pair)
    expected = peer(true / 255, pred / 255).detach().numpy()
    decoded = [x[0].permute(1, 2, 0).numpy()[..., ::-1].copy()[..., ::-1] for x in (true, pred)]
    score = xpm.lpips(*decoded, features=alex, layout="HWC")
    assert isinstance(score, np.floating)
    assert score == pytest.approx(expected[0], rel=1e-5)
    signed = [x.double() / 127.5 - 1 for x in (true, pred)]
    score = xpm.lpips(*signed, features=alex, layout="NCHW", data_range=(-1, 1))
    assert score.item() == pytest.approx(expected.mean(), rel=1e-5)
    grey = peer(*(x[:1, :1].expand(-1, 3, -1, -1) / 255 for x in (true, pred))).item()
    assert xpm.lpips(true[0, 0], pred[0, 0], features=alex).item() == pytest.approx(grey, rel=1e-5)


def test_bad_images(alex, pair):
    true, pred = pair[0], pair[1].clone()
    pred[1, 0, 30, 30] = torch.nan
    scores = xpm.lpips(true, pred, features=alex, **UNIT, reduction="none")
    assert scores.isnan().tolist() == [False, True]
    assert xpm.lpips(true[:0], pred[:0], features=alex, **UNIT).isnan()
    assert xpm.lpips(true[..., :31], true[..., :31], features=alex, **UNIT) == 0
    with pytest.raises(ValueError, match="sides of at least 31"):
        xpm.lpips(true[..., :30], pred[..., :30], features=alex, **UNIT)
    with pytest.raises(ValueError, match="as NCHW"):
        alex(true[0])


def test_inside_a_compiled_step(alex, pair):
    total, metric = (kind("lpips", features=alex, **UNIT) for kind in (xpm.Accumulator, Metric))

    @torch.compile(backend="aot_eager")
    def step(true, pred):
        total.update(true, pred)
        return metric(pred, true) + xpm.lpips(true, pred, features=alex, **UNIT)

    expected = xpm.lpips(*pair, features=alex, **UNIT)
    torch.testing.assert_close(step(*pair) / 2, expected)
    torch.testing.assert_close(total.compute()["lpips"], expected)


def test_the_first_call_on_a_device(alex_file, pair):
    network = lpips_network(weights=alex_file)
    assert xpm.lpips(*(x.to("meta") for x in pair), features=network, **UNIT).is_meta


def test_a_truth_outside_the_range_is_nan(alex, peer, pair):
    score = partial(xpm.lpips, *(2 * x - 1 for x in pair), features=alex, layout="NCHW")
    assert score(data_range=2).isnan()
    torch.testing.assert_close(score(data_range=(-1, 1)), peer(*pair).mean(), rtol=1e-5, atol=0)


def test_neither_tf32_nor_autocast_reaches_the_convolutions(alex, pair):
    seen, cudnn = [], torch.backends.cudnn
    expected = xpm.lpips(*pair, features=alex, **UNIT)
    with (
        alex.layers[0].register_forward_hook(lambda *_: seen.append(cudnn.conv.fp32_precision)),
        torch.autocast("cpu", torch.bfloat16),
    ):
        assert xpm.lpips(*pair, features=alex, **UNIT) == expected
    assert seen == ["ieee"] * 2
    assert cudnn.allow_tf32
