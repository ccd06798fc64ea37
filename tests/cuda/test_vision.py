"""Vision metrics whose stages are all kernels."""

import pytest

import xpmetrics as xpm
from xpmetrics._stages.lowering import EXECUTABLES

pytestmark = [pytest.mark.backends("cuda-host", "cupy", "torch-cuda"), pytest.mark.engines("cuda")]

NCHW = {"layout": "NCHW"}
CALLS = {
    "lpips": lambda t, p: xpm.lpips(
        [t, t[:, 1:]], [p, p[:, 1:]], channel_weights="uniform", **NCHW
    ),
    "spectral_angle": lambda t, p: xpm.spectral_angle(t, p, **NCHW),
    "procrustes": lambda t, p: xpm.mpjpe(t[..., :3], p[..., :3], align="procrustes"),
    "edge_error_share": lambda t, p: xpm.edge_error_share(t, p, **NCHW),
}


@pytest.mark.parametrize("case", CALLS)
def test_against_the_portable_engine(backend, check_against_portable, rng, case):
    true, pred = (backend.asarray(x, "float32") for x in rng.random((2, 2, 3, 9, 11)))
    check_against_portable(lambda: {case: CALLS[case](true, pred)})
    EXECUTABLES.clear()
    CALLS[case](true, pred)
    assert len(EXECUTABLES) == 1  # It is recorded whole.
