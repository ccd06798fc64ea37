"""Measuring the memory that NumPy and Python allocate."""

import tracemalloc


def peak_bytes(function):
    """The most that one call of `function` holds at a time."""
    tracemalloc.start()
    try:
        function()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
