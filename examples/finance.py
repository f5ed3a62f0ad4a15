"""The VIX index: its own volatility against its level, with jumps set apart.

Data: daily closes of the Cboe Volatility Index, 2014 to 2018, from the arch package.
"""

import matplotlib.pyplot as plt
import numpy as np
from arch.data import vix

import xdiff

level = vix.load().to_xarray().vix.assign_attrs(long_name="VIX")
# Five years hold too few jumps for the automatic test to be sure of them.
results = xdiff.fit(level, time_unit="year", jumps=True)
print(results.summary())
print(results.jumps)

figure, (left, right) = plt.subplots(1, 2, figsize=(10, 4), layout="constrained")
results.plot(ax=left)
sigma2 = results.sigma2
volatility, lower, upper, whole = (
    100 * np.sqrt(rate) / sigma2.x
    for rate in (sigma2, sigma2.lower, sigma2.upper, sigma2 + sigma2.jump_variance)
)
right.fill_between(sigma2.x, lower, upper, color="#0072B2", alpha=0.2, linewidth=0)
right.plot(sigma2.x, volatility, color="#0072B2", label="continuous part")
right.plot(sigma2.x, whole, "--", color="#D55E00", label="with jumps")
right.set(xlabel="VIX", ylabel="annual volatility of the index [%]", ylim=(0, 350))
right.legend(frameon=False)
figure.savefig("finance.png", dpi=90)
