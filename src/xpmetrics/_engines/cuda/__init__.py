"""The CUDA engine: terms printed into CUDA C++ kernels that accumulate in float64."""

from .finishing import finish as finish
from .summaries import summarise as summarise
from .windows import window_sums as window_sums
