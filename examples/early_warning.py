"""An early warning: variance rises before a break, but is it lost stability, or more noise?

The gap between the prices of WTI and Brent crude broke out of its range in 2011. Simulated controls
of the same length truly lose their stability, under constant noise.

Data: monthly mean spot prices from FRED, through the arch package.
"""

import matplotlib.pyplot as plt
import numpy as np
import xarray as xr
from arch.data import crude

import xdiff

BLUE, RED = "#0072B2", "#D55E00"

prices = crude.load()
whole = (prices.WTI - prices.Brent).to_xarray().rename(Date="time").rename("spread")
spread = whole.sel(time=slice(None, "2010")).assign_attrs(cell_methods="time: mean")

results = xdiff.fit(spread, covariates="time", time_unit="month")
linear = results.linearize()
print(f"No change in time: p = {results.test('time').pvalue:.0e}")
print(linear[["restoring_rate", "sigma2"]].isel(time=[0, -1]).to_pandas().round(2))
for name, part in (("First", spread[:96].to_series()), ("Last", spread[-96:].to_series())):
    print(f"{name} eight years: variance {part.var():.2f}, autocorrelation {part.autocorr():.2f}")

# The controls take exact steps of dX = −λ X dt + dW, while λ falls. Each is fitted alone.
rates = np.linspace(1, 0.02, spread.size)
values = np.random.default_rng(0).normal(size=(20, spread.size))
values *= np.sqrt(-np.expm1(-2 * rates) / (2 * rates))
for k in range(1, spread.size):
    values[:, k] += np.exp(-rates[k]) * values[:, k - 1]
controls = xr.DataArray(values, {"control": range(len(values)), "time": spread.time})
found = xdiff.fit(controls, covariates="time", time_unit="month").linearize()
halved = found.restoring_rate.isel(time=-1) < found.restoring_rate.isel(time=0) / 2
print(f"The fitted rate falls by over half in {halved.sum():d} of {halved.size} controls.")

figure, axes = plt.subplots(3, 2, figsize=(10, 6.4), sharex="col", layout="constrained")
after = whole.sel(time=slice("2010-12", "2012"))
axes[0, 0].plot(spread.time, spread, color="0.15", lw=0.8)
axes[0, 0].plot(after.time, after, color=RED, lw=0.8, label="the break, not fitted")
axes[0, 0].set(title="WTI minus Brent: more noise", ylabel="dollars a barrel")
axes[0, 1].plot(controls.time, controls[0], color="0.15", lw=0.8, label="the first of them")
axes[0, 1].set_title("Simulated controls: less stability")
for (left, right), name, label, truth in (
    (axes[1], "restoring_rate", "restoring rate [1 / month]", rates),
    (axes[2], "sigma2", "σ² [dollars² / month]", np.ones_like(rates)),
):
    band = linear[f"{name}_lower"], linear[f"{name}_upper"]
    left.fill_between(linear.time, *band, color=BLUE, alpha=0.2, linewidth=0)
    left.plot(linear.time, linear[name], color=BLUE, label="fit, with 95% band")
    left.set(ylabel=label, ylim=0)
    fits = right.plot(found.time, found[name].transpose("time", ...), color=BLUE, alpha=0.4, lw=0.8)
    fits[0].set_label("each control's fit")
    right.plot(controls.time, truth, "--", color="0.15", label="truth")
    right.set_ylim(0, 2)
for ax in axes[:2].flat:
    ax.legend(frameon=False)
figure.savefig("early_warning.png", dpi=100)
