"""Helpers shared by every area's tests. The fixtures and markers are in `tests/conftest.py`."""

import pytest

pytest.register_assert_rewrite("tests.support.backends", "tests.support.processes")

from tests.support.backends import BACKENDS, Backend  # noqa: E402
from tests.support.processes import ROOT, run_python  # noqa: E402

__all__ = ["BACKENDS", "ROOT", "Backend", "run_python"]
