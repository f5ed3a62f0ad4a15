"""A linear inverse model of the tropical ocean: its oscillation, and what grows into El Niño.

Data: the Met Office's HadISST on a 5° grid, 1991 to 2021, from sacpy (Crown copyright).
"""

import matplotlib.pyplot as plt
import numpy as np
import sacpy
import xarray as xr
from scipy.linalg import expm

import xdiff

MODES, LEAD = 6, 7  # The leading EOFs that are kept, and the months over which a pattern grows.

sst = sacpy.load_sst().sst
anomaly = sst.groupby("time.month") - sst.groupby("time.month").mean()
field = anomaly.stack(cell=["lat", "lon"]).dropna("cell")
eofs = np.linalg.svd(field, full_matrices=False).Vh[:MODES]
eofs = xr.DataArray(eofs, field.cell.coords, ("mode", "cell"))
pcs = xr.dot(field, eofs).rename("pc").assign_attrs(cell_methods="time: mean")
print(f"{MODES} EOFs hold {(pcs**2).sum() / (field**2).sum():.0%} of the variance.")

results = xdiff.fit(pcs, variable_dim="mode", model="linear", time_unit="month")
linear = results.linearize()
print(linear.drop_dims(["variable", "variable_2"]).to_pandas().round(3).to_string())

# The classical estimate is log(G) / τ, where G regresses the state on that of τ months before.
tau = 3
G = np.linalg.lstsq(pcs.values[:-tau], pcs.values[tau:])[0].T
classical = np.log(np.linalg.eigvals(G).astype(complex)) / tau
print(f"Eigenvalues by regression at {tau} months: {np.sort(classical).round(3)}")

# The start that grows most is the propagator's leading singular vector.
ends, gains, starts = np.linalg.svd(expm(LEAD * linear.jacobian.values))
start, end = xr.DataArray([starts[0], gains[0] * ends[:, 0]], dims=("when", "mode")).dot(eofs)
peak = end.sel(lat=0, lon=240).item()  # The maps end 1 K warm on the equator at 120°W.
print(f"The optimal start grows {gains[0]:.1f}-fold in {LEAD} months.")
match = np.corrcoef(pcs.values[:-LEAD] @ starts[0], pcs.values[LEAD:] @ ends[:, 0])[0, 1]
print(f"In the record, the first pattern and the second, later, correlate at {match:.2f}.")

figure, axes = plt.subplot_mosaic(
    [["start", "modes"], ["end", "modes"]],
    figsize=(10, 4.4),
    width_ratios=[2, 1],
    layout="constrained",
)
for name, pattern, title in (
    ("start", start, "The pattern that grows most"),
    ("end", end, f"{LEAD} months later"),
):
    image = (
        (pattern / peak)
        .unstack()
        .sortby(["lat", "lon"])
        .plot(ax=axes[name], vmax=1.2, add_colorbar=False, center=0, cmap="RdBu_r")
    )
    axes[name].set(title=title, xlabel="", ylabel="latitude", facecolor="0.75")
axes["end"].set_xlabel("longitude [°E]")
figure.colorbar(image, ax=[axes["start"], axes["end"]], label="temperature anomaly [K]")

ax = axes["modes"]
rate, frequency = linear.restoring_rate, 12 / linear.period
ax.hlines(frequency, linear.restoring_rate_lower, linear.restoring_rate_upper, alpha=0.4)
ax.vlines(rate, 12 / linear.period_upper, 12 / linear.period_lower, alpha=0.4)
ax.plot(rate, frequency, "o", label="xdiff, with 95% intervals")
ax.plot(-classical.real, 12 * abs(classical.imag) / (2 * np.pi), "kx", label="lagged regression")
ax.set(title="Eigenmodes", xlabel="damping [1 / month]", ylabel="frequency [1 / year]")
ax.set_ylim(-0.03, 0.56)
ax.legend(frameon=False, loc="upper right")
figure.savefig("inverse_model.png", dpi=100)
