"""The sizes that kernels and their launches must agree on."""

import math

THREADS = 256  # In a block, at most.
WARP = 32


def power_of_two(least: float, most: int) -> int:
    """The first power of two from `least` on, or `most` if that is smaller."""
    return min(most, 1 << (math.ceil(least) - 1).bit_length())
