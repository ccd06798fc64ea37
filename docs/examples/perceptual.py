"""From photographs to LPIPS and a Frechet distance, through pretrained networks.

Needs PyTorch, torchmetrics, scikit-image, safetensors and transformers. The first run downloads
VGG16 (550 MB) and DINOv2-small (90 MB) from the Hugging Face Hub.
"""

from importlib.resources import files

import torch
from skimage import data
from torch import nn

import xpmetrics as xpm

# Both networks expect RGB from 0 to 1, standardised as ImageNet was.
MEAN, STD = torch.tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])[..., None, None]
VGG_STAGES = [(64, 2), (128, 2), (256, 3), (512, 3), (512, 3)]  # Channels and convolutions.


def untrained_vgg():
    """The convolutional part of VGG16."""
    layers, inputs = [], 3
    for channels, convolutions in VGG_STAGES:
        for _ in range(convolutions):
            layers += [nn.Conv2d(inputs, channels, 3, padding=1), nn.ReLU()]
            inputs = channels
        layers.append(nn.MaxPool2d(2))
    return nn.Sequential(*layers)


def load_vgg():
    from huggingface_hub import hf_hub_download
    from safetensors import safe_open

    vgg = untrained_vgg()
    with safe_open(hf_hub_download("timm/vgg16.tv_in1k", "model.safetensors"), "pt") as stored:
        vgg.load_state_dict({key: stored.get_tensor(f"features.{key}") for key in vgg.state_dict()})
    return vgg


def load_channel_weights():
    """The weights that the authors of LPIPS learned for VGG16, of which torchmetrics has a copy."""
    path = files("torchmetrics") / "functional/image/lpips_models/vgg.pth"
    stored = torch.load(path, map_location="cpu")
    return [stored[f"lin{layer}.model.1.weight"] for layer in range(len(VGG_STAGES))]


def feature_maps(vgg, images):
    """What each stage gives before it is pooled."""
    maps, activations = [], (images - MEAN) / STD
    for layer in vgg:
        if isinstance(layer, nn.MaxPool2d):
            maps.append(activations)
        activations = layer(activations)
    return maps


def patches(photograph, side=70, count=8):
    """Squares from the middle row of a photograph, as (N, C, H, W) from 0 to 1."""
    strip = torch.from_numpy(photograph[len(photograph) // 2 :][:side]) / 255
    return strip.unfold(1, side, (strip.shape[1] - side) // (count - 1)).permute(1, 2, 0, 3)


DISTORTIONS = {
    "noise": lambda images: (images + 0.05 * torch.randn_like(images)).clamp(0, 1),
    "blur": lambda images: nn.functional.avg_pool2d(images, 5, 1, 2, count_include_pad=False),
    "darker": lambda images: images * 0.9,
}


@torch.inference_mode()
def main():
    from transformers import AutoModel

    torch.manual_seed(0)
    vgg, weights = load_vgg(), load_channel_weights()
    dino = AutoModel.from_pretrained("facebook/dinov2-small")
    batches = [patches(load()) for load in (data.astronaut, data.chelsea, data.coffee)]
    true_maps = [feature_maps(vgg, batch) for batch in batches]

    def embed(images):
        return dino((images - MEAN) / STD).pooler_output

    # The real images go through the network once, and their state serves every comparison.
    real = xpm.Accumulator("fid")
    for batch in batches:
        real.update(embed(batch), None)

    print(f"{'':8}{'PSNR':>8}{'LPIPS':>8}{'Frechet':>10}")
    for name, distort in DISTORTIONS.items():
        psnr = xpm.Accumulator("psnr", layout="NCHW", data_range=1.0)
        lpips = xpm.Accumulator("lpips", layout="NCHW", channel_weights=weights)
        frechet = xpm.Accumulator("fid")
        frechet.merge(real)
        for batch, maps in zip(batches, true_maps, strict=True):
            distorted = distort(batch)
            psnr.update(batch, distorted)
            lpips.update(maps, feature_maps(vgg, distorted))
            frechet.update(None, embed(distorted))
        scores = psnr.compute() | lpips.compute() | frechet.compute()
        print(f"{name:8}{scores['psnr']:8.2f}{scores['lpips']:8.3f}{scores['fid']:10.1f}")


if __name__ == "__main__":
    main()
