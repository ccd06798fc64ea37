"""Distort one photograph in five ways to the same MSE, and let other metrics tell them apart.

Needs scikit-image, whose "camera" photograph is by Lav Varshney (CC0), and Matplotlib.
Writes equal_mse.png in the current folder.
"""

import matplotlib.pyplot as plt
import numpy as np
from scipy.ndimage import gaussian_filter
from scipy.optimize import brentq
from skimage import data

import xpmetrics as xpm

MSE = 200
photo = data.camera().astype(float)
rng = np.random.default_rng(0)
noise, chance = rng.standard_normal(photo.shape), rng.random(photo.shape)

DISTORTIONS = {
    "Brighter": lambda amount: photo + 50 * amount,
    "More contrast": lambda amount: photo + amount * (photo - photo.mean()),
    "Blurred": lambda amount: gaussian_filter(photo, 10 * amount),
    "Noise": lambda amount: photo + 50 * amount * noise,
    "Speckles": lambda amount: np.where(chance < amount / 10, 255 * (noise > 0), photo),
}


def with_equal_mse(distort):
    amount = brentq(lambda x: xpm.mse(photo, distort(x).clip(0, 255)) - MSE, 0, 1)
    return distort(amount).clip(0, 255)


METRICS = ["mse", "mae", "bias", "ssim", "neighbor_correlation", "edge_error_share"]
figure, panels = plt.subplots(2, 3, figsize=(9, 9), layout="constrained")
images = {"Original": photo} | {name: with_equal_mse(f) for name, f in DISTORTIONS.items()}
for panel, (name, image) in zip(panels.flat, images.items(), strict=True):
    panel.imshow(image[60:316, 130:386], cmap="gray", vmin=0, vmax=255)
    panel.set(title=name, xticks=[], yticks=[])
    if image is not photo:
        scores = xpm.evaluate(photo, image, METRICS, data_range=255)
        lines = [f"{metric:20} {score:7.2f}" for metric, score in scores.items()]
        panel.set_xlabel("\n".join(lines), family="monospace")
        print(name, *lines, sep="\n  ")
figure.savefig("equal_mse.png", dpi=90)
