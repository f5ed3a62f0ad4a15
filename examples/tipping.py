"""A double well: its potential, its stable states, and how long an escape takes."""

from pathlib import Path

import matplotlib.pyplot as plt
import xarray as xr

import xdiff

paths = xr.load_dataarray(Path(__file__).parent.parent / "datasets" / "double_well.nc")
results = xdiff.fit(paths)

points = results.fixed_points()
print(points.to_pandas().round(2).to_string())
cold, _, warm = points.x.values
escape = results.mean_exit_time(None, warm)
time = escape.interp(x=cold)
print(f"From cold to warm: {time:.1f} days (95%: {time.lower:.1f} to {time.upper:.1f})")

figure, axes = plt.subplots(1, 3, figsize=(10, 3.2), layout="constrained")
for ax, curve in zip(
    axes, (results.potential(), results.stationary_density(), escape), strict=True
):
    curve.plot(ax=ax, color="#0072B2")
    ax.fill_between(curve.x, curve.lower, curve.upper, color="#0072B2", alpha=0.2, linewidth=0)
    ax.axvline(cold, color="0.8", zorder=0)
    ax.axvline(warm, color="0.8", zorder=0)
axes[0].set_ylim(-0.05, 1)
figure.savefig("tipping.png", dpi=90)
