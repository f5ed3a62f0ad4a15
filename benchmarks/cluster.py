"""10⁹ increments on two 1 GB workers: generated, from Zarr, and from many NetCDF files.

``speed.py`` runs this. It writes 8 GB to the temporary folder.
"""

import os
import tempfile
import threading
import time
from contextlib import contextmanager
from pathlib import Path

import dask.array as da
import numpy as np
import xarray as xr
from common import row
from distributed import Client, LocalCluster
from models import CAM, simulate

STEPS, PATHS = 10**5, 100


def _block(block_id=None):
    return simulate(CAM, PATHS, STEPS - 1, 0.01, block_id, substeps=1).values.astype("f4")


def _ensemble(chunks):
    values = da.map_blocks(
        _block, chunks=((PATHS,) * chunks, (STEPS,)), meta=np.empty((0, 0), "f4")
    )
    coords = {"path": np.arange(chunks * PATHS), "time": 0.01 * np.arange(STEPS)}
    return xr.DataArray(values, coords, name="X")


def watched(function, pids):
    """The time of a call, and the greatest resident memory of a worker during it, in MB."""
    import psutil

    done, most = threading.Event(), [0]

    def watch():
        workers = [psutil.Process(pid) for pid in pids]
        while not done.wait(0.05):
            most[0] = max(most[0], *(worker.memory_info().rss for worker in workers))

    thread = threading.Thread(target=watch)
    thread.start()
    start = time.perf_counter()
    function()
    elapsed = time.perf_counter() - start
    done.set()
    thread.join()
    return elapsed, most[0] / 1e6


@contextmanager
def local_cluster():
    """Compute on two workers of 1 GB, and give their process ids."""
    workers = LocalCluster(
        n_workers=2,
        threads_per_worker=1,
        memory_limit="1GB",
        host="127.0.0.1",
        dashboard_address=None,
    )
    with workers, Client(workers) as client:
        yield list(client.run(os.getpid).values())


def cluster():
    with local_cluster() as pids, tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        generated = _ensemble(100)
        generated.to_zarr(folder / "all.zarr", consolidated=False)
        stored = xr.open_zarr(folder / "all.zarr", consolidated=False).X
        for k in range(100):
            stored[k * PATHS : (k + 1) * PATHS].compute(scheduler="sync").drop_encoding().to_netcdf(
                folder / f"{k:03}.nc"
            )
        files = xr.open_mfdataset(sorted(folder.glob("*.nc"))).X
        for source, paths in (
            ("generated", generated),
            ("Zarr", stored),
            ("100 NetCDF files", files),
        ):
            tenth = paths[: 10 * PATHS]
            tenth.diffusion.fit_sigma2()
            small = watched(tenth.diffusion.fit_sigma2, pids)[1]
            theirs = watched(paths.data.sum().compute, pids)[0]
            ours, large = watched(paths.diffusion.fit_sigma2, pids)
            work = f"10⁹, cluster, {source}; a worker holds {large:.0f} MB ({small:.0f} at 10⁸)"
            row(
                work,
                f"{ours:.3g} s",
                f"dask's sum: {theirs:.3g} s",
                f"{ours / theirs:.1f}× its time",
                "≤ 3×",
            )
