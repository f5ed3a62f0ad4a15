"""El Niño by season: when the sea off Peru is noisiest, and forecasts of years the fit never saw.

Data: NOAA's monthly Niño 1+2 temperatures, 1950 to 2010, from statsmodels (public domain).
"""

import matplotlib.pyplot as plt
import numpy as np
import statsmodels.datasets
import xarray as xr

import xdiff

BLUE, RED = "#0072B2", "#D55E00"

table = statsmodels.datasets.elnino.load().data.set_index("YEAR")
months = xr.date_range("1950-01-01", periods=table.size, freq="MS")
sst = xr.DataArray(table.values.ravel(), {"time": months}, name="sst")
sst.attrs = {"long_name": "Niño 1+2 temperature", "units": "degC", "cell_methods": "time: mean"}

# The raw temperatures go in: the seasonal cycle is part of the model.
past = sst.sel(time=slice(None, "1996"))
results = xdiff.fit(past, covariates="season", time_unit="month")
seasons = results.linearize()
forecast = results.forecast(sst, n_steps=9, init=slice("1997", "2009"), rng=0)
print(results.summary())

# The forecasts' errors, beside those of the usual cycle and of an anomaly that persists.
normal = past.groupby("time.month").mean()
anomaly = sst.groupby("time.month") - normal
observed, later = sst.sel(time=forecast.valid_time), anomaly.sel(time=forecast.valid_time)
errors = {
    "xdiff": forecast.mean("member") - observed,
    "persistence": anomaly.sel(time=forecast.init).reset_coords(drop=True) - later,
    "usual cycle": later,
}
rms = {name: np.sqrt((error**2).mean("init")) for name, error in errors.items()}
low, high = forecast.quantile([0.05, 0.95], "member")
print(xr.Dataset(rms).to_pandas().round(2))
print(f"Within the 90% band: {((low < observed) & (observed < high)).mean():.0%}")

figure, axes = plt.subplot_mosaic(
    [["fan", "fan"], ["noise", "skill"]], figsize=(9, 5.8), layout="constrained"
)
ax = axes["fan"]
julys = forecast.sel(init=["1997-07-01", "1998-07-01", "1999-07-01"])
shown = sst.sel(time=slice("1996", "2000-04"))
results.plot_forecast(julys, shown, ax=ax)
ax.plot(shown.time, normal.sel(month=shown.time.dt.month), ":", color=RED, label="usual cycle")
ax.legend(frameon=False, ncols=2, loc="upper left")
ax.set(title="The sea off Peru: forecasts by a fit that ends in 1996", ylabel="Niño 1+2 [°C]")

# A plain check: the changes of monthly means have two thirds of the variance of the noise.
plain = 1.5 * anomaly.sel(time=past.time).diff("time").groupby("time.month").var()
ax = axes["noise"]
band = seasons.sigma2_lower, seasons.sigma2_upper
ax.fill_between(seasons.season, *band, color=BLUE, alpha=0.2, linewidth=0)
ax.plot(seasons.season, seasons.sigma2, color=BLUE, label="xdiff, with 95% band")
ax.plot((plain.month - 1) / 12, plain, "o", color="0.15", ms=4, label="month by month")
ax.set_xticks((np.arange(12) + 0.5) / 12, list("JFMAMJJASOND"))
ax.set(title="The noise follows the season", ylabel="σ² [K² / month]", ylim=0)
ax.legend(frameon=False)

ax = axes["skill"]
for (name, error), color, style in zip(
    rms.items(), (BLUE, "0.15", RED), ("-", "--", ":"), strict=True
):
    ax.plot(error.lead, error, style, color=color, label=name)
ax.set(title="Forecast error, 1997 to 2010", xlabel="lead [months]", ylabel="rms error [K]", ylim=0)
ax.legend(frameon=False)
figure.savefig("el_nino.png", dpi=110)
