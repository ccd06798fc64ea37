"""Score global forecasts per lead time, weighting each grid cell by its area.

Runs on CuPy if it is installed and finds a GPU, and otherwise on NumPy. The weather is simulated.
"""

from importlib import import_module
from importlib.util import find_spec

import xpmetrics as xpm

has_gpu = find_spec("cupy") is not None and import_module("cupy").is_available()
xp = import_module("cupy" if has_gpu else "numpy")
rng = xp.random.default_rng(0)

LEAD_HOURS = [24, 48, 72, 120, 240]
latitude = xp.deg2rad(xp.linspace(-90, 90, 181, dtype=xp.float32)).reshape(1, 1, -1, 1)
lead_days = xp.asarray(LEAD_HOURS, dtype=xp.float32).reshape(1, -1, 1, 1) / 24


def forecasts(starts):
    """Temperatures in kelvin, by start time, lead time, latitude and longitude."""
    shape = (starts, len(LEAD_HOURS), 181, 360)
    observed = 250 + 50 * xp.cos(latitude) + 3 * rng.standard_normal(shape, dtype=xp.float32)
    # Errors grow with the lead time and towards the poles, where the cells are smallest.
    spread = xp.sqrt(lead_days) * (0.5 + xp.sin(latitude) ** 2)
    error = 0.05 * lead_days + spread * rng.standard_normal(shape, dtype=xp.float32)
    return observed, observed + error


by_area = xpm.Accumulator(["rmse", "bias"], axis=(0, 2, 3), weights=xp.cos(latitude))
by_cell = xpm.Accumulator(["rmse"], axis=(0, 2, 3))
for starts in (4, 4, 3):
    observed, predicted = forecasts(starts)
    by_area.update(observed, predicted)
    by_cell.update(observed, predicted)

scores, unweighted = by_area.compute(), by_cell.compute()
print(f"On {xp.__name__}\n lead   RMSE   bias   RMSE without weights")
columns = (scores["rmse"].tolist(), scores["bias"].tolist(), unweighted["rmse"].tolist())
for hours, rmse, bias, plain in zip(LEAD_HOURS, *columns, strict=True):
    print(f"{hours:3} h {rmse:6.2f} {bias:6.2f} {plain:6.2f}")
