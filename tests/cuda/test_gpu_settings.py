"""The caller's stream is respected, and TF32 changes nothing. These need a GPU."""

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
