"""The array libraries and devices under test, behind one small interface."""

import importlib
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from tests.support.memory import between_guard_pages

_NARROWER = {"float64": "float32", "int64": "int32", "uint64": "uint32"}


@dataclass(frozen=True, repr=False)
class Backend:
    """One array library on one device. Dtypes are given by name, such as `"float32"`.

    Nothing is imported until it is used, so a backend can be described where it is not installed.
    """

    name: str
    float64: bool = True
    int64: bool = True
    gpu: bool = False
    engines: tuple[str, ...] = ("portable",)

    library = "numpy"
    namespace = "array_api_compat.numpy"
    transforms = False  # whether it has `jit`, `vmap` and `grad`
    x64 = False  # whether it is JAX with that option on
    extra_dtypes = ("float16",)  # beyond the standard's

    def __repr__(self):
        return self.name

    @cached_property
    def xp(self):
        """The array API namespace."""
        return importlib.import_module(self.namespace)

    @property
    def device(self):
        return "cpu"

    @property
    def widest(self):
        """The widest floating dtype, which is also that of a score of integers."""
        return "float64" if self.float64 else "float32"

    def supports(self, dtype):
        if dtype in ("float16", "bfloat16"):
            return dtype in self.extra_dtypes
        return {"float64": self.float64, "int64": self.int64, "uint64": self.int64}.get(dtype, True)

    def active(self):
        """A context in which the library's global settings are this backend's."""
        return nullcontext()

    def asarray(self, data, dtype=None):
        """A copy of host `data` on the device. With no `dtype`, 64 bits narrow where they must."""
        if dtype == "bfloat16":
            return self.xp.astype(self.asarray(data, "float32"), self.xp.bfloat16)
        host = np.array(data, dtype=dtype, order="C")
        if not self.supports(host.dtype.name):
            assert dtype is None, f"{self} has no {dtype}"
            host = host.astype(_NARROWER[host.dtype.name])
        return self._from_host(host)

    def to_numpy(self, array):
        """The array on the host. bfloat16 comes back as float32."""
        return np.asarray(array)

    def stored(self, data, dtype=None):
        """`data` as `asarray` rounds it, in float64: what a reference must be given."""
        return self.to_numpy(self.asarray(data, dtype)).astype(np.float64)

    def tolerance(self, dtype=None):
        """The promised relative error of a result of this dtype."""
        if not self.float64:
            return 2e-5
        return {"float32": 1e-6, "float64": 1e-12}[dtype or self.widest]

    def assert_array(self, actual, *, dtype=None, shape=()):
        """Check library, dtype (by default the widest), device and shape, in that order."""
        assert self._owns(actual), f"expected a {self.library} array, got {type(actual)}"
        assert actual.dtype == getattr(self.xp, dtype or self.widest)
        assert self._device_of(actual) == self.device
        assert tuple(actual.shape) == tuple(shape)

    def assert_close(self, actual, expected, *, dtype=None, scale=0.0, tolerance=None):
        """`assert_array`, then that the error is within `tolerance * max(|expected|, scale)`.

        `scale` is the natural scale of a score that cancels. `tolerance` defaults to the promised
        one. NaN and infinities must match exactly.
        """
        expected = np.asarray(expected, dtype=np.float64)
        self.assert_array(actual, dtype=dtype, shape=expected.shape)
        got = self.to_numpy(actual).astype(np.float64)
        tolerance = self.tolerance(dtype) if tolerance is None else tolerance
        with np.errstate(invalid="ignore"):
            allowed = tolerance * np.fmax(np.abs(expected), scale)
            identical = (got == expected) | (np.isnan(got) & np.isnan(expected))
            close = identical | (np.isfinite(expected) & (np.abs(got - expected) <= allowed))
        with np.printoptions(precision=17):
            assert close.all(), f"got {got[~close]}, not {expected[~close]}, within {tolerance:g}"

    def _from_host(self, host):
        return host

    def _owns(self, array):
        return isinstance(array, np.generic) or (type(array) is np.ndarray and array.ndim > 0)

    def _device_of(self, array):
        return "cpu"


class _EmulatedGpu(Backend):
    """NumPy arrays on the CUDA engine, whose kernels are built for the host."""

    extra_dtypes = ("float16", "bfloat16")

    def asarray(self, data, dtype=None):
        if dtype == "bfloat16":
            return np.array(data).astype(importlib.import_module("ml_dtypes").bfloat16)
        return super().asarray(data, dtype)

    def _from_host(self, host):
        return between_guard_pages(host, at_end=True)

    def active(self):
        return importlib.import_module("tests.cuda.emulator").emulated_gpu()


class _Strict(Backend):
    library = "strict"
    namespace = "array_api_strict"
    extra_dtypes = ()

    @property
    def device(self):
        return self.xp.Device(self.name.partition("-")[2].replace("-", "_") or "CPU_DEVICE")

    def to_numpy(self, array):
        return np.from_dlpack(array.to_device(self.xp.Device("CPU_DEVICE")))

    def _from_host(self, host):
        return self.xp.asarray(host, dtype=getattr(self.xp, host.dtype.name), device=self.device)

    def _owns(self, array):
        return type(array).__module__.startswith("array_api_strict")

    def _device_of(self, array):
        return array.device


class _Torch(Backend):
    library = "torch"
    namespace = "array_api_compat.torch"
    transforms = True
    extra_dtypes = ("float16", "bfloat16")

    @cached_property
    def torch(self):
        return importlib.import_module("torch")

    @property
    def device(self):
        return self.torch.device("cuda:0" if self.gpu else "cpu")

    def to_numpy(self, array):
        array = array.detach().cpu()
        return (array.float() if array.dtype == self.torch.bfloat16 else array).numpy()

    def jit(self, function, compiler="aot_eager"):
        """`function` as one whole graph."""
        self.torch.compiler.reset()
        return self.torch.compile(function, fullgraph=True, backend=compiler)

    def vmap(self, function):
        return self.torch.vmap(function)

    def grad(self, function):
        """The gradient of a scalar `function` of one array."""

        def gradient(array):
            leaf = array.detach().requires_grad_()
            return self.torch.autograd.grad(function(leaf), leaf)[0]

        return gradient

    def _from_host(self, host):
        return self.torch.from_numpy(host).to(self.device)

    def _owns(self, array):
        return isinstance(array, self.torch.Tensor)

    def _device_of(self, array):
        return array.device


class _Jax(Backend):
    library = "jax"
    namespace = "jax.numpy"
    transforms = True
    extra_dtypes = ("float16", "bfloat16")

    @property
    def x64(self):
        return self.float64

    @cached_property
    def jax(self):
        return importlib.import_module("jax")

    @property
    def device(self):
        return self.jax.devices("gpu" if self.gpu else "cpu")[0]

    @contextmanager
    def active(self):
        # The global setting, unlike JAX's own context manager, reaches other threads.
        before = self.jax.config.jax_enable_x64
        self.jax.config.update("jax_enable_x64", self.float64)
        try:
            yield
        finally:
            self.jax.config.update("jax_enable_x64", before)

    def to_numpy(self, array):
        host = np.asarray(array)
        return host.astype(np.float32) if host.dtype.name == "bfloat16" else host

    def jit(self, function):
        return self.jax.jit(function)

    def vmap(self, function):
        return self.jax.vmap(function)

    def grad(self, function):
        return self.jax.grad(function)

    def _from_host(self, host):
        # Left uncommitted on the default device, as most users' arrays are.
        on_default_device = self.device == self.jax.devices()[0]
        return self.jax.device_put(host, None if on_default_device else self.device)

    def _owns(self, array):
        return isinstance(array, self.jax.Array)

    def _device_of(self, array):
        (device,) = array.devices()
        return device


class _Cupy(Backend):
    library = "cupy"
    namespace = "array_api_compat.cupy"

    @cached_property
    def cupy(self):
        return importlib.import_module("cupy")

    @property
    def device(self):
        return self.cupy.cuda.Device(0)

    def to_numpy(self, array):
        return array.get()

    def _from_host(self, host):
        return self.cupy.asarray(host)

    def _owns(self, array):
        return isinstance(array, self.cupy.ndarray)

    def _device_of(self, array):
        return array.device


BACKENDS = {
    backend.name: backend
    for backend in [
        Backend("numpy", engines=("portable", "compiled")),
        _Strict("strict"),
        _Strict("strict-device1"),
        _Strict("strict-no-float64", float64=False),
        _Strict("strict-no-x64", float64=False, int64=False),
        _Torch("torch", engines=("portable", "compiled")),
        _Jax("jax", float64=False, int64=False, engines=("portable", "compiled")),
        _Jax("jax-x64", engines=("portable", "compiled")),
        _EmulatedGpu("cuda-host", engines=("cuda",)),
        _Cupy("cupy", gpu=True, engines=("portable", "cuda")),
        _Torch("torch-cuda", gpu=True, engines=("portable", "cuda")),
        _Jax("jax-gpu", gpu=True, float64=False, int64=False),
        _Jax("jax-gpu-x64", gpu=True),
    ]
}
