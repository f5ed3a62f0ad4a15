"""Each field's standard forecast: GJR-GARCH for markets, XRO for El Niño, AR(1) for weather."""

import numpy as np
from common import cached, without_warnings
from scipy import stats
from statsmodels.api import GLM, families


def ensemble_crps(members, observed):
    """The CRPS of members along the last axis, without the bias of a finite ensemble."""
    m = members.shape[-1]
    spread = np.sort(members) @ (2 * np.arange(m) - m + 1) / (m * (m - 1))
    return np.abs(members - observed[..., None]).mean(-1) - spread


@cached
def garch(x, split, starts, horizon):
    """GJR-GARCH(1,1)-t on the increments of x, fitted to ``x[: split + 1]``.

    Gives the mean log density of the later values, the share of them under their 1% quantile, and
    the mean CRPS at ``horizon`` steps after ``starts``.
    """
    from arch import arch_model

    moves = np.diff(x)
    params = arch_model(moves[:split], o=1, dist="t", rescale=False).fit(disp="off").params
    mu, omega, alpha, gamma, beta, nu = params
    sd = arch_model(moves, o=1, dist="t", rescale=False).fix(params).conditional_volatility
    unit = np.sqrt(1 - 2 / nu)
    law = stats.t(nu, mu, unit * sd[split:])
    rng, variance, members = np.random.default_rng(0), sd[starts, None] ** 2, x[starts, None]
    for _ in range(horizon):
        shock = np.sqrt(variance) * unit * rng.standard_t(nu, (starts.size, 1000))
        members = members + mu + shock
        variance = omega + (alpha + gamma * (shock < 0)) * shock**2 + beta * variance
    crps = ensemble_crps(members, x[starts + horizon])
    return law.logpdf(moves[split:]).mean(), np.mean(moves[split:] < law.ppf(0.01)), crps.mean()


@cached
def _xro(values, names, dates, split, n_leads):
    import xarray as xr
    from XRO import XRO

    indices = xr.DataArray(values, {"name": names, "time": dates}).to_dataset("name")
    model = XRO(ncycle=12, ac_order=2)
    fit = model.fit_matrix(indices.isel(time=slice(split)), maskb=["IOD"], maskNT=["T2", "TH"])
    later = indices.isel(time=slice(split, None))
    found = model.reforecast(fit_ds=fit, init_ds=later, n_month=n_leads, ncopy=1, noise_type="zero")
    return found.Nino34.squeeze().transpose("init", "lead").values[:, 1:]


@without_warnings
def xro(indices, split, n_leads):
    """Niño3.4 over (init from ``split`` on, lead), by XRO with its cookbook's quadratic terms."""
    return _xro(indices.to_array().values, list(indices), indices.time.values, split, n_leads)


def seasonal_ar1(x, phase, split, starts, n_leads):
    """The CRPS over (start, lead) of a Gaussian AR(1) that is fitted to ``x[:split]``.

    Its mean, coefficient and log variance each have three harmonics of the year's ``phase``.
    """
    angles = 2 * np.pi * np.outer(phase, [1, 2, 3])
    basis = np.column_stack([np.ones(x.size), np.cos(angles), np.sin(angles)])

    def seasonal(y, factor=1.0, family=None):
        """The seasonal coefficient of ``factor`` in a regression for y."""
        design = basis * np.reshape(factor, (-1, 1))
        fit = GLM(y[: split - 1], design[: split - 1], family, missing="drop").fit()
        return fit.predict(basis)

    anomaly = x - seasonal(x)
    following = np.append(anomaly[1:], np.nan)
    phi = seasonal(following, anomaly)
    shock = seasonal((following - phi * anomaly) ** 2, family=families.Gamma(families.links.Log()))
    mean, variance, crps = anomaly[starts], 0.0, []
    for now in starts + np.arange(n_leads)[:, None]:
        mean, variance = phi[now] * mean, phi[now] ** 2 * variance + shock[now]
        z = (following[now] - mean) / np.sqrt(variance)
        standard = z * (2 * stats.norm.cdf(z) - 1) + 2 * stats.norm.pdf(z) - np.pi**-0.5
        crps.append(np.sqrt(variance) * standard)
    return np.transpose(crps)
