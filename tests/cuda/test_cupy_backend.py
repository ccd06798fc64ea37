"""The CuPy backend's own arithmetic, run on NumPy where there is no GPU."""

import runpy
import sys
from unittest import mock

import numpy as np
import pytest

pytestmark = pytest.mark.backends("cuda-host")


@pytest.mark.parametrize("shape", [(1, 5), (2, 8192), (3, 1, 16_385), (2, 3, 9000), (0, 2, 9000)])
def test_reductions_in_stages(rng, shape):
    with mock.patch.dict(sys.modules, {"cupy": np, "array_api_compat.cupy": np}):
        module = runpy.run_module("xpmetrics._backends.cupy")
    backend = module["CuPyBackend"](np, None, module["STANDARD_DTYPES"])
    values = rng.integers(-(2**30), 2**30, shape).astype(float)
    np.testing.assert_array_equal(backend.sum(values, 2), values.sum((-2, -1)), strict=True)
    np.testing.assert_array_equal(backend.max(values, 2), values.max((-2, -1)), strict=True)
