"""The CuPy backend's own arithmetic, cards and streams, run on NumPy where there is no GPU."""

import runpy
import sys
import tomllib
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from types import ModuleType
from unittest import mock

import numpy as np
import pytest

from tests.support import ROOT
from xpmetrics._streams.held import HeldState

pytestmark = pytest.mark.backends("cuda-host")


@pytest.mark.parametrize("shape", [(1, 5), (2, 8192), (3, 1, 16_385), (2, 3, 9000), (0, 2, 9000)])
def test_reductions_in_stages(rng, shape):
    with mock.patch.dict(sys.modules, {"cupy": np, "array_api_compat.cupy": np}):
        module = runpy.run_module("xpmetrics._backends.cupy")
    backend = module["CuPyBackend"](np, None, module["STANDARD_DTYPES"])
    values = rng.integers(-(2**30), 2**30, shape).astype(float)
    np.testing.assert_array_equal(backend.sum(values, 2), values.sum((-2, -1)), strict=True)
    np.testing.assert_array_equal(backend.max(values, 2), values.max((-2, -1)), strict=True)


@pytest.fixture
def imitation():
    """The backend of card 1 while card 0 is current, its CuPy, and the card of each operation."""
    cupy, compat, current, used = mock.MagicMock(), ModuleType("compat"), [0], []

    @contextmanager
    def selected(index):
        current.append(index)
        yield
        current.pop()

    def device(index):
        context = selected(index)
        context.id = index
        return context

    def function(name):
        def noted(*arguments, device=None, **options):  # Like CuPy's, it ignores `device`.
            used.append(current[-1])
            return getattr(np, name)(*arguments, **options)

        return getattr(np, name) if isinstance(getattr(np, name), type) else noted

    cupy.cuda.Device, compat.__getattr__ = device, function
    with mock.patch.dict(sys.modules, {"cupy": cupy, "array_api_compat.cupy": compat}):
        module = runpy.run_module("xpmetrics._backends.cupy")
    return module["_on_device"](1), cupy, used


def test_arrays_are_made_on_their_own_card(imitation):
    backend, _, used = imitation
    x = backend.from_numpy(np.ones(3, np.float32))
    backend.overwrite(x, backend.full((), 0.0))
    backend.index(1), backend.arange(3), backend.widen(x), backend.xp.sum(x)
    assert used == [1] * 6


def test_a_thread_waits_for_the_default_stream_of_another(imitation):
    backend, cupy, _ = imitation
    stream = cupy.cuda.get_current_stream.return_value = mock.Mock(ptr=2)
    stream.is_capturing.return_value = False
    held = HeldState(None)
    held._on_gpu, held._backend = {"state": None}, backend
    held._stream = backend.gpu.stream_key(), stream
    held.for_update()
    stream.wait_event.assert_not_called()
    with ThreadPoolExecutor(1) as pool:
        pool.submit(held.for_update).result()
    stream.wait_event.assert_called_once_with(cupy.cuda.Stream.null.record())


def test_the_extras_bring_cupy_its_headers():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    for version in (12, 13):
        cupy, *_ = project["optional-dependencies"][f"cuda{version}"]
        assert cupy.startswith(f"cupy-cuda{version}x[ctk]")
