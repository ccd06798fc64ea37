"""The compiled CPU engine: terms printed as vectorised LLVM code that accumulates in float64."""

from .counting import count_picks as count_picks
from .summaries import launcher as launcher
from .summaries import summarise as summarise
from .windows import window_sums as window_sums
