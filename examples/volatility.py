"""The S&P 500's volatility with memory, beside GARCH, on six years that no fit saw.

Data: daily closes, 1999 to 2018, from the arch package.
"""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from arch import arch_model
from arch.data import sp500
from matplotlib.dates import ConciseDateFormatter

import xdiff

log_price = 100 * np.log(sp500.load()["Adj Close"]).rename("log_price")
returns = log_price.diff().dropna()

results = xdiff.fit(log_price[:"2012"], covariates="memory")
print(results.summary())
scores = {"xdiff": results.loglikeobs(log_price).to_series()}
forecast = results.forecast(log_price, n_steps=1, init=slice("2012-12", None), rng=0)
volatility = {"xdiff": forecast.std("member").squeeze("lead").to_series().shift()}

# The rivals have skewed t shocks. In GJR and EGARCH, a fall raises volatility more than a rise.
for name, kind, asymmetry in (("GARCH", "GARCH", 0), ("GJR", "GARCH", 1), ("EGARCH", "EGARCH", 1)):
    model = arch_model(returns, vol=kind, o=asymmetry, dist="skewt")
    fit = model.fix(model.fit(last_obs="2013", disp="off").params)
    volatility[name] = fit.conditional_volatility
    density = model.distribution.loglikelihood(
        fit.params[["eta", "lambda"]].values, fit.resid, volatility[name] ** 2, individual=True
    )
    scores[name] = pd.Series(density, returns.index)

scores = pd.DataFrame(scores)["2013":]
gain = scores.sub(scores.GARCH, axis=0).drop(columns="GARCH")
print("Log density a day, over GARCH's:", gain.agg(["mean", "sem"]).round(3), sep="\n")

# A check that needs no density: the QLIKE loss of each forecast of the variance. Lower is better.
variance = pd.DataFrame(volatility)["2013":] ** 2
loss = np.log(variance) + variance.rdiv(returns["2013":] ** 2, axis=0)
print("QLIKE:", loss.mean().round(3).to_dict())

figure, (left, right) = plt.subplots(1, 2, figsize=(10, 3.8), layout="constrained")
colors = {"xdiff": "#0072B2", "GARCH": "0.15", "GJR": "#D55E00", "EGARCH": "#009E73"}
left.plot(returns["2018":].abs(), ".", color="0.7", ms=4, label="size of the return")
for name in ("GARCH", "xdiff"):
    left.plot(volatility[name]["2018":], color=colors[name], lw=1.2, label=name)
left.set(title="Volatility, forecast a day ahead", ylabel="% a day", ylim=0)
right.axhline(0, color=colors["GARCH"], lw=0.8)
for name in gain:
    right.plot(gain[name].cumsum(), color=colors[name], lw=1.2, label=name)
right.set(title="Gain over GARCH, out of sample", ylabel="cumulative log density")
for ax in (left, right):
    ax.xaxis.set_major_formatter(ConciseDateFormatter(ax.xaxis.get_major_locator()))
    ax.legend(frameon=False)
figure.savefig("volatility.png", dpi=100)
