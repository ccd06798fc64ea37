"""The states in `version_1.json`, which `python -m tests.streams.stored` wrote.

Users hold such states. If they stop loading, convert them in a new format version; writing the file
again would only hide that.
"""

import json
from pathlib import Path

import numpy as np

import xpmetrics as xpm

FILE = Path(__file__).with_name("version_1.json")

# Metrics, options, and the shape of a batch.
CASES = {
    "columns": (["rmse", "r2", "max_error", "pearson", "mape"], {"axis": 0}, (6, 2)),
    "mean of columns": (["mae", "nrmse"], {"average_over": 1}, (6, 2)),
    "mean of rows": (["rmse"], {"average_over": 0}, (6, 2)),
    "groups": (["mse", "bias"], {"num_groups": 2}, (6,)),
    "quantile": (["approx_error_quantile"], {"quantile": 0.75}, (6,)),
    "images": (["psnr", "ssim"], {"layout": "NHW", "data_range": 8}, (2, 12, 12)),
    "features": (["fid"], {}, (6, 3)),
}


def case(name):
    """The metrics, their options, the batch that was saved, and a later one."""
    metrics, options, shape = CASES[name]
    steps = np.arange(2 * np.prod(shape)).reshape(2, *shape)
    arrays = {"y_true": 1 + steps**2 % 23 / 4, "y_pred": 1 + steps**3 % 19 / 4}
    if "num_groups" in options:
        arrays["group_ids"] = steps % 2
    return metrics, options, *({key: x[half] for key, x in arrays.items()} for half in (0, 1))


def tolerance(backend, name):
    """The promised one, which for these two is their own."""
    own = {"images": 1e-5, "features": 1e-8 if backend.float64 else 2e-4}
    return max(own.get(name, 0), backend.tolerance())


if __name__ == "__main__":
    states = {}
    for name in CASES:
        metrics, options, first, _ = case(name)
        accumulator = xpm.Accumulator(metrics, **options)
        accumulator.update(**first)
        states[name] = accumulator.state_dict()
    FILE.write_text(json.dumps(states, separators=(",", ":")) + "\n")
