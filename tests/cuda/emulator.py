"""The CUDA engine with no GPU: NumPy's memory is the device's, and g++ builds the kernels.

The generated source, the launch geometry, the packed arguments and the calls into NVIDIA's
bindings are those that a GPU gets. `driver.c` stands in for the driver behind the bindings.
"""

import ctypes
import re
import subprocess
import tempfile
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from unittest import mock

HERE = Path(__file__).parent
STREAM = 0x7F00_0000_1230  # A handle that does not fit 32 bits.

_KERNEL = re.compile(r"__global__ .* (\w+)\(const (\w+) job\)")
# A misaligned load stops the process, as it would fault on a GPU.
_CHECKS = ["-fsanitize=alignment", "-fno-sanitize-recover"]


@cache
def _folder():
    return tempfile.TemporaryDirectory(prefix="xpmetrics-cuda-")


def _built(command, source):
    library = Path(tempfile.mkdtemp(dir=_folder().name)) / "library.so"
    subprocess.run([*command, "-shared", "-fPIC", "-o", library, "-"], input=source, check=True)
    return str(library)


@cache
def fake_driver():
    """Once it is loaded, the bindings take it for the real one, whose name it has."""
    command = ["gcc", "-xc", "-O2", "-U_FORTIFY_SOURCE", "-Wl,-soname,libcuda.so.1"]
    library = _built(command, (HERE / "driver.c").read_bytes())
    return ctypes.CDLL(library, ctypes.RTLD_GLOBAL)


def compiled_for_host(source, architecture):
    assert architecture == "sm_90"
    for name, job in _KERNEL.findall(source):
        source += f'\nextern "C" void launch_{name}({job}* job) {{ {name}(*job); }}'
    command = ["g++", "-xc++", "-std=c++17", "-O0", "-ffp-contract=off", "-fno-gnu-unique"]
    command += [*_CHECKS, "-Wl,-Bsymbolic", "-include", HERE / "device.h"]
    return _built(command, source.encode()).encode() + b"\0"


@contextmanager
def emulated_gpu():
    from xpmetrics._backends import NUMPY
    from xpmetrics._engines.cuda import driver

    fake_driver()
    with (
        mock.patch.multiple(NUMPY, fused_engine="cuda", cuda_stream=lambda: (0, STREAM)),
        mock.patch.object(driver, "compiled", compiled_for_host),
    ):
        yield
