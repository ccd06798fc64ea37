"""Train a small denoiser on handwritten digits, and validate it after every epoch.

Needs PyTorch, and scikit-learn for the digits.
"""

import torch
from sklearn.datasets import load_digits
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

import xpmetrics as xpm

torch.manual_seed(0)
device = "cuda" if torch.cuda.is_available() else "cpu"

clean = torch.tensor(load_digits().images / 16, dtype=torch.float32, device=device)[:, None]
noisy = clean + 0.3 * torch.randn_like(clean)
training = TensorDataset(noisy[:1400], clean[:1400])
validation = TensorDataset(noisy[1400:], clean[1400:])

model = nn.Sequential(nn.Conv2d(1, 32, 3, padding=1), nn.ReLU(), nn.Conv2d(32, 1, 3, padding=1))
optimiser = torch.optim.Adam(model.to(device).parameters(), lr=1e-2)


@torch.inference_mode()
def validate(batch_size):
    # The digits are 8 pixels wide, so SSIM needs a smaller window than its usual 11.
    scores = xpm.Accumulator(["psnr", "ssim"], layout="NCHW", data_range=1.0, window_size=5)
    for x, y in DataLoader(validation, batch_size):
        scores.update(y, model(x))
    return {name: round(score.item(), 3) for name, score in scores.compute().items()}


for epoch in range(3):
    for x, y in DataLoader(training, batch_size=50, shuffle=True):
        optimiser.zero_grad()
        xpm.rmse(y, model(x)).backward()  # A metric is also a loss.
        optimiser.step()
    print(f"epoch {epoch}: {validate(batch_size=64)}")

print(f"in batches of 7: {validate(batch_size=7)}")
