"""These tests have a nox session of their own, as torchvision needs another build of PyTorch."""

import pytest
import torch
from skimage import data


@pytest.fixture(scope="session")
def pair():
    """Two patches of a photograph and noisy copies of them: NCHW, from 0 to 1."""
    photograph = torch.from_numpy(data.astronaut()).permute(2, 0, 1) / 255
    true = torch.stack([photograph[:, 80:144, 170:250], photograph[:, 300:364, 100:180]])
    noise = torch.randn(true.shape, generator=torch.Generator().manual_seed(0))
    return true, (true + 0.1 * noise).clamp(0, 1)


def seeded(network):
    """Unlike the default weights, these let the image reach the last layer."""
    generator = torch.Generator().manual_seed(0)
    for layer in network.modules():
        if isinstance(layer, torch.nn.Conv2d):
            torch.nn.init.kaiming_normal_(layer.weight, generator=generator)
            if layer.bias is not None:
                torch.nn.init.normal_(layer.bias, std=0.02, generator=generator)
    return network.state_dict()


@pytest.fixture(scope="session")
def alex_file(tmp_path_factory):
    import torchvision

    path = tmp_path_factory.mktemp("alex") / "alexnet.pth"
    state = seeded(torchvision.models.alexnet().features)
    torch.save({f"features.{key}": x for key, x in state.items()}, path)
    return path


@pytest.fixture(scope="session")
def inception_file(tmp_path_factory):
    from torch_fidelity import FeatureExtractorInceptionV3

    path = tmp_path_factory.mktemp("inception") / "inception.pth"
    torch.save({}, path)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(FeatureExtractorInceptionV3, "load_state_dict", lambda *_: None)
        network = FeatureExtractorInceptionV3("inception", ["2048"], path)
    torch.save(seeded(network), path)
    return path
