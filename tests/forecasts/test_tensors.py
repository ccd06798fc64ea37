"""Tensors on the fused engines, the emulated GPU included: the backward pass is fused too."""

import numpy as np
import pytest
import torch

import xpmetrics as xpm
from tests.losses.conftest import fused  # noqa: F401
from tests.support.forecasts import KINDS, bound, exact_gradients
from xpmetrics._bridges.torch import Node

pytestmark = pytest.mark.backends("torch", gpu=False)


@pytest.mark.usefixtures("fused")
@pytest.mark.parametrize("kind", ["members", "quantiles"])
def test_the_backward_pass_is_fused(backend, kind, rng, monkeypatch):
    rows = [row for row in KINDS[kind] if row.differentiable]
    arrays = rows[0].draw(rng, (17,), members=3)
    if kind == "members":
        arrays["y_pred"][0, 0] = arrays["y_pred"][0, 1]
    right = [exact_gradients(row, arrays, np.ones(17)) for row in rows]

    def gradients():
        given = {name: torch.tensor(x, requires_grad=True) for name, x in arrays.items()}
        loss = sum(xpm.evaluate(metrics=bound(rows), **given).values())
        return torch.autograd.grad(loss, [*given.values()])

    gradients()  # A GPU checks its first call against the portable engine.
    monkeypatch.delattr(Node, "portably")
    monkeypatch.delattr("xpmetrics._engines.portable.inner.summarised")
    for name, found in zip(arrays, gradients(), strict=True):
        backend.assert_close(found, sum(x[name] for x in right), dtype="float32", scale=0.1)
