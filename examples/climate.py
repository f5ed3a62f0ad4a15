"""Sea-surface temperature: a map of noise strength, and El Niño's dynamics by season.

Data: the Met Office's OSTIA analysis, from iris-sample-data (Open Government Licence), and
NOAA's Niño 1+2 temperatures, from statsmodels (public domain).
"""

import iris_sample_data
import matplotlib.pyplot as plt
import numpy as np
import statsmodels.datasets
import xarray as xr

import xdiff

figure = plt.figure(figsize=(10, 6.2), layout="constrained")
top, bottom = figure.subfigures(2, height_ratios=[2, 3.4])

# The equatorial band has 54 months, so its climatology is two harmonics, not twelve means.
sst = xr.load_dataset(f"{iris_sample_data.path}/ostia_monthly.nc").surface_temperature
sst = sst.coarsen(latitude=2, longitude=4).mean()
angle = 2 * np.pi * sst.time.dt.month / 12
waves = xr.concat([0 * angle + 1, *(f(k * angle) for k in (1, 2) for f in (np.sin, np.cos))], "k")
smoother = xr.DataArray(waves.values.T @ np.linalg.pinv(waves.values.T), dims=("time", "other"))
cycle = xr.dot(smoother, sst.rename(time="other"), dim="other")
anomalies = (sst - cycle).assign_attrs(sst.attrs)

# A warning counts the few cells that hold only a climatology, or forget too fast.
sigma2 = anomalies.diffusion.fit_sigma2(time_unit="month", x=[0.0])
strength = np.sqrt(sigma2.sel(x=0, drop=True))
ax = top.subplots(subplot_kw={"facecolor": "0.8"})
strength.plot(ax=ax, robust=True, cbar_kwargs={"label": "σ [K month$^{-1/2}$]"})
ax.set_title("Noise strength at zero anomaly")

table = statsmodels.datasets.elnino.load().data.set_index("YEAR")
months = xr.date_range("1950-01-01", periods=table.size, freq="MS")
nino = xr.DataArray(table.values.ravel(), {"time": months}, name="nino12")
nino = nino.groupby("time.month") - nino.groupby("time.month").mean()
nino.attrs = {"long_name": "Niño 1+2 anomaly", "units": "K", "cell_methods": "time: mean"}

results = xdiff.fit(nino, by="time.season", time_unit="month")
print(results.summary())
print(results.predict([-1, 0, 2], extrapolate=True).sigma2.to_pandas().round(2))
results.plot(ax=bottom.subplots(1, 2))
figure.savefig("climate.png", dpi=90)
