"""Compiling and launching through NVIDIA's own bindings, whichever library owns the arrays."""

import ctypes
from array import array
from collections.abc import Iterable
from functools import cache
from typing import Any

from ..._backends import Backend

try:
    from cuda.bindings import driver, nvrtc
except ImportError as error:
    raise ImportError(
        "XPMETRICS_ENGINE=cuda needs the package cuda-bindings, in the major version of your "
        "CUDA; install the extra cuda12 or cuda13, or unset the variable"
    ) from error

# Fusing a product into a sum would break the two-part sums, which rely on each rounding.
OPTIONS = ("--std=c++17", "--fmad=false")


def _checked(returned: tuple[Any, ...]) -> Any:
    """The bindings return a status, followed by the result if there is one."""
    if returned[0] != 0:
        raise RuntimeError(
            f"the CUDA engine failed with {returned[0].name}; unset XPMETRICS_ENGINE to use the "
            "portable engine"
        )
    return returned[-1]


def compiled(source: str, architecture: str) -> bytes:
    """The machine code of `source` for an architecture such as "sm_90"."""
    options = [option.encode() for option in (*OPTIONS, f"--gpu-architecture={architecture}")]
    program = _checked(nvrtc.nvrtcCreateProgram(source.encode(), b"xpmetrics.cu", 0, [], []))
    try:
        if nvrtc.nvrtcCompileProgram(program, len(options), options)[0] != 0:
            log = bytes(_checked(nvrtc.nvrtcGetProgramLogSize(program)))
            _checked(nvrtc.nvrtcGetProgramLog(program, log))
            raise RuntimeError(f"NVRTC cannot compile for {architecture}: {log[:-1].decode()}")
        image = bytes(_checked(nvrtc.nvrtcGetCUBINSize(program)))
        _checked(nvrtc.nvrtcGetCUBIN(program, image))
        return image
    finally:
        nvrtc.nvrtcDestroyProgram(program)


@cache
def _device(index: int) -> tuple[Any, str]:
    """The primary context, which CuPy and PyTorch use too, and the architecture."""
    _checked(driver.cuInit(0))
    device, attributes = _checked(driver.cuDeviceGet(index)), driver.CUdevice_attribute
    major, minor = (
        _checked(driver.cuDeviceGetAttribute(attribute, device))
        for attribute in (
            attributes.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR,
            attributes.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR,
        )
    )
    return _checked(driver.cuDevicePrimaryCtxRetain(device)), f"sm_{major}{minor}"


# A module is never unloaded, since one of its kernels may be waiting on some stream.
@cache
def _module(source: str, index: int) -> Any:
    return _checked(driver.cuModuleLoadData(compiled(source, _device(index)[1])))


@cache
def _function(source: str, name: str, index: int) -> Any:
    return _checked(driver.cuModuleGetFunction(_module(source, index), name.encode()))


def launch(
    backend: Backend, source: str, name: str, blocks: int, threads: int, words: Iterable[int]
) -> None:
    """Queue a kernel on the caller's stream. Its one argument is a struct of 64-bit `words`."""
    index, stream = backend.cuda_stream()
    argument = array("q", words)
    pointer = ctypes.c_void_p(argument.buffer_info()[0])
    _checked(driver.cuCtxPushCurrent(_device(index)[0]))
    try:
        kernel, arguments = _function(source, name, index), ctypes.addressof(pointer)
        _checked(
            driver.cuLaunchKernel(kernel, blocks, 1, 1, threads, 1, 1, 0, stream, arguments, 0)
        )
    finally:
        driver.cuCtxPopCurrent()
