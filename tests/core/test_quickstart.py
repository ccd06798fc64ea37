"""The README's first command."""

from importlib.util import find_spec

import pytest

from tests.support import ROOT, run_python

pytestmark = [pytest.mark.backends("numpy", "torch", "jax"), pytest.mark.needs("sklearn")]

# From scikit-learn's own metrics, on the same split.
SCORES = {"rmse": 56.3929, "mae": 45.1206, "bias": 3.7207, "r2": 0.3594, "mape": 0.3796}


def test_each_installed_library_prints_the_same_scores():
    output = run_python((ROOT / "docs/examples/quickstart.py").read_text())
    rows = {line.split()[0]: line.split()[1:] for line in output.splitlines() if line}
    for library in filter(find_spec, ["numpy", "torch", "jax"]):
        scores = [float(score) for score in rows[library]]
        assert scores == pytest.approx(list(SCORES.values()), abs=1.5e-4)
    assert " ms " in output
