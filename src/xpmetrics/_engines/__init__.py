"""The code that runs stages: array operations in `portable`, and kernels in `llvm` and `cuda`.

Engines know terms and statistics, never a metric's name.
"""
