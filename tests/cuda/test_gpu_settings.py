"""The caller's stream and card are respected, and TF32 changes nothing. These need a GPU."""

import numpy as np
import pytest

import xpmetrics as xpm

pytestmark = pytest.mark.backends(gpu=True)


@pytest.mark.backends("torch", "cupy")
def test_a_side_stream_orders_the_score_after_its_inputs(backend, engine):
    cuda = (backend.torch if backend.library == "torch" else backend.cupy).cuda
    # Like all of PyTorch's, this stream is not ordered with the default one.
    side = cuda.Stream() if backend.library == "torch" else cuda.Stream(non_blocking=True)
    with cuda.stream(side) if backend.library == "torch" else side:
        t = backend.asarray(np.zeros(2**26, np.float32))
        p = t + 0
        xpm.mae(t, p)  # So that no compiler gives the stream time to catch up.
        for _ in range(200):
            p += 1
        score = xpm.mae(t, p)
    side.synchronize()
    backend.assert_close(score, 200, dtype="float32")


@pytest.mark.backends("torch", "cupy")
def test_arrays_on_the_last_card_while_the_first_is_current(backend, engine):
    if backend.library == "torch":
        t = backend.torch.zeros(9, device=f"cuda:{backend.torch.cuda.device_count() - 1}")
        p = t + 2
    else:
        with backend.cupy.cuda.Device(backend.cupy.cuda.runtime.getDeviceCount() - 1):
            t, p = backend.cupy.zeros(9), backend.cupy.full(9, 2.0)
    accumulator = xpm.Accumulator(["mae"], weights=np.ones(9))
    accumulator.update(p, p)
    accumulator.reset()
    accumulator.update(t, p)
    accumulator.load_state_dict(accumulator.state_dict())
    accumulator.update(t, t)
    score = accumulator.compute()["mae"]
    assert (score.device, float(score)) == (t.device, 1)
    assert xpm.describe(t, p).to_dict()["bias"] == 2


@pytest.mark.backends("torch")
def test_a_loss_under_reduce_overhead(backend, engine):
    torch = backend.torch
    loss = torch.compile(lambda t, p: xpm.mse(t, p), mode="reduce-overhead", fullgraph=True)
    for error in (1.0, 2.0, 3.0, 4.0):  # It warms up, records, and then replays.
        p = torch.full((4096,), error, device=backend.device, requires_grad=True)
        (score := loss(torch.zeros_like(p), p)).backward()
        assert (score.item(), p.grad.sum().item()) == (error**2, 2 * error)


@pytest.fixture
def tf32(backend, monkeypatch):
    if backend.library == "torch":
        monkeypatch.setattr(backend.torch.backends.cuda.matmul, "allow_tf32", True)
        monkeypatch.setattr(backend.torch.backends.cudnn, "allow_tf32", True)
    # JAX has it on by default, and `run_on_gpu` sets CuPy's variable.


@pytest.mark.parametrize(
    ("metric", "shape", "options"),
    [
        ("pearson", (4096,), {}),
        ("ssim", (2, 3, 64, 64), {"layout": "NCHW", "data_range": 2}),
        ("psnr", (2, 64, 64, 3), {"layout": "NHWC", "data_range": 2, "luma": True}),
        ("mpjpe", (64, 17, 3), {"align": "procrustes"}),
        ("fid", (512, 64), {}),
    ],
)
def test_tf32_lowers_nothing(backend, engine, tf32, rng, metric, shape, options):
    t, p = rng.random((2, *shape), np.float32)
    p = t + p / 4
    score = getattr(xpm, metric)
    on_the_host = score(t.astype(float), p.astype(float), **options)
    found = score(backend.asarray(t), backend.asarray(p), **options)
    backend.assert_close(found, on_the_host, dtype="float32", scale=1)
