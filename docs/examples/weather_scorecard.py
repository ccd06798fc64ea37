"""Draw a scorecard of a simple forecast of winters: its skill by variable, region and lead.

The data is the sample of the eofs package, by Andrew Dawson: the Pacific's sea temperature and the
North Atlantic's 500 hPa height, for each winter to 2012. It needs `eofs`, `netCDF4` and Matplotlib.
"""

import matplotlib.pyplot as plt
import numpy as np
import xarray as xr
from eofs.examples import example_data_path

from xpmetrics.xarray import evaluate


def winters(file, name):
    """One variable by year, on a grid of its own."""
    field = xr.load_dataset(example_data_path(file))[name].squeeze(drop=True)
    field = field.assign_coords(time=field.time.dt.year).sel(time=slice(1963, None))
    return field.rename(latitude=f"{name}_lat", longitude=f"{name}_lon")


truth = xr.Dataset({"sst": winters("sst_ndjfm_anom.nc", "sst"), "z500": winters("hgt_djf.nc", "z")})
lat = xr.Dataset({"sst": truth.sst_lat, "z500": truth.z_lat})

# The baseline is the mean of the last 10 winters. Does it help to add a share of the last one?
last = truth.rename(time="start")
normal = last.rolling(start=10).mean()
last, normal = (x.sel(start=slice(1972, 2011)) for x in (last, normal))
lead = xr.DataArray(range(1, 6), {"lead": range(1, 6)})
forecast = normal + 0.6 / np.sqrt(lead) * (last - normal)

card = evaluate(
    truth,
    forecast,
    ["rmse"],
    valid_time=("start", "lead"),
    keep="lead",
    weights=np.cos(np.deg2rad(lat)),
    regions={"all": None, "north of 40 N": lat > 40, "south of 40 N": lat <= 40},
    nan_policy="omit",  # Land is NaN, and the last forecasts reach beyond the truth.
    baseline=normal,
    confidence=0.95,
    resample="start",
    block_size=3,
)
rows = card.stack(row=["variable", "region"]).transpose("row", "lead")
print(rows[["rmse", "rmse_skill", "rmse_p_value"]].to_dataframe().iloc[:, :3].round(3))

percent, is_significant = 100 * rows.rmse_skill.values, rows.rmse_p_value.values < 0.05
reach = abs(percent).max()
figure, axes = plt.subplots(figsize=(6.4, 3.4), layout="constrained")
cells = axes.imshow(percent, cmap="RdBu", vmin=-1.6 * reach, vmax=1.6 * reach, aspect="auto")
for (row, column), value in np.ndenumerate(percent):
    mark = {"weight": "bold", "bbox": {"fill": False}} if is_significant[row, column] else {}
    axes.text(column, row, f"{value:+.1f}", ha="center", va="center", **mark)
axes.set_xticks(range(lead.size), lead.values)
axes.set_yticks(range(len(percent)), [", ".join(row) for row in rows.row.values])
axes.set(xlabel="Lead (years)", title="Against the 10-year mean; boxed where p < 0.05")
figure.colorbar(cells, label="RMSE skill (%), blue is better")
figure.savefig("weather_scorecard.png", dpi=110)
