import pytest

# For what is the same on every backend, and JAX would spend seconds compiling in each variant.
eager = pytest.mark.backends("numpy", "strict", "torch", "cupy")
