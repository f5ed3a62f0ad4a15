"""An ensemble of 20 million values in Zarr, fitted one chunk at a time."""

import tempfile

import numpy as np
import xarray as xr

import xdiff

with tempfile.TemporaryDirectory() as store:
    for batch in range(10):
        members = xdiff.simulate(
            lambda x: -x, lambda x: np.sqrt(0.5 + 0.2 * x**2),
            n_paths=2000, n_steps=1000, T=20, substeps=4, rng=batch,
        )  # fmt: skip
        members = members.drop_vars("path").rename(path="member").astype("f4").chunk(member=1000)
        members.to_zarr(
            store, consolidated=False, **{"append_dim": "member"} if batch else {"mode": "w"}
        )

    ensemble = xr.open_zarr(store, consolidated=False).X
    results = ensemble.diffusion.fit()

print(results)
found = results.predict([-1.0, 0.0, 1.0])
print(found.assign(true_sigma2=0.5 + 0.2 * found.x**2, true_drift=-found.x).to_pandas().round(3))
