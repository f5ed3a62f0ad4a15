"""Threads, clusters and interruptions."""

import _thread
import os
import subprocess
import sys
import time
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numba
import numpy as np
import pytest
from distributed import Client, LocalCluster
from samples import assert_same, labelled, ou

import xdiff
from _xdiff_command import main
from xdiff import _threads
from xdiff._methods.likelihood.solver import LikelihoodSolver

LARGE = labelled(ou((4, 500_000)))


@pytest.mark.parametrize("threads", [1, 7])
def test_the_thread_count_changes_only_rounding(threads, monkeypatch):
    expected = LARGE.diffusion.fit_sigma2()
    monkeypatch.setattr(numba.config, "NUMBA_NUM_THREADS", threads)
    assert_same(LARGE.diffusion.fit_sigma2(), expected, 1e-8)


def test_many_threads_may_fit_at_once():
    with ThreadPoolExecutor(8) as pool:
        found = list(pool.map(lambda _: LARGE.diffusion.fit_sigma2(), range(16)))
    for each in found:
        assert_same(each, LARGE.diffusion.fit_sigma2(), 1e-12)


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("order", ["C", "F"])
def test_the_input_is_not_copied(dtype, order):
    paths = labelled(np.tile(LARGE.values, (8, 1)).astype(dtype, order=order))
    paths[:2].diffusion.fit_sigma2()
    tracemalloc.start()
    paths.diffusion.fit_sigma2()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < paths.nbytes / 3


@pytest.fixture
def cluster():
    settings = {"host": "127.0.0.1", "protocol": "tcp", "dashboard_address": None}
    with LocalCluster(n_workers=2, threads_per_worker=1, processes=False, **settings) as cluster:
        yield cluster


def test_a_worker_may_close_midway(cluster):
    chunked, expected = LARGE.chunk(path=1, time=50_000), LARGE.diffusion.fit_sigma2()

    def slowly(block):
        time.sleep(0.02)
        return block

    with Client(cluster) as client, ThreadPoolExecutor(1) as pool:
        fit = pool.submit(
            xdiff.fit, chunked.copy(data=chunked.data.map_blocks(slowly, dtype=float))
        )
        while not (
            fit.done()
            or any(
                key[0].startswith("scan")
                for key in list(cluster.scheduler.tasks)
                if isinstance(key, tuple)
            )
        ):
            time.sleep(0.002)
        time.sleep(0.1)
        assert not fit.done()
        client.sync(cluster.scheduler.remove_worker, cluster.workers[0].address, stimulus_id="test")
        assert_same(fit.result(60).sigma2, expected, 1e-8)


def test_the_command_runs_on_a_cluster(cluster, grid, tmp_path):
    grid.to_netcdf(tmp_path / "grid.nc")
    arguments = ["fit", tmp_path / "grid.nc", "-o", tmp_path / "fit.nc"]
    assert main([*map(str, arguments), "--scheduler", cluster.scheduler_address]) == 0
    assert_same(xdiff.open_results(tmp_path / "fit.nc").sigma2, grid.diffusion.fit_sigma2())
    assert cluster.scheduler.n_tasks > 0


def test_ctrl_c_leaves_no_work_running(monkeypatch):
    cells = labelled(np.broadcast_to(ou((480,), 0.3), (20_000, 480))).rename(path="cell")
    solve, started = LikelihoodSolver.solve, []

    def interrupted(self, survey, *arguments):
        started.append(len(survey.plans))
        if len(started) == 3:
            _thread.interrupt_main()
        return solve(self, survey, *arguments)

    monkeypatch.setattr(LikelihoodSolver, "solve", interrupted)
    monkeypatch.setattr(_threads, "_pool", pool := ThreadPoolExecutor(2, "xdiff"))
    with pytest.raises(KeyboardInterrupt):
        cells.diffusion.fit_sigma2()
    pool.shutdown()
    assert sum(started) < 5000


def test_no_writable_cache_is_needed(tmp_path):
    # numba may only use a folder that cannot be made, as in a read-only install without a home.
    (tmp_path / "file").touch()
    environment = os.environ | {
        "NUMBA_CACHE_LOCATOR_CLASSES": "UserProvidedCacheLocator",
        "NUMBA_CACHE_DIR": str(tmp_path / "file" / "cache"),
    }
    code = (
        "import xdiff; paths = xdiff.simulate(0, 2, n_paths=20, n_steps=500, rng=0); "
        "print(float(paths.diffusion.fit_sigma2(method='kernel', x=[0])[0]))"
    )
    done = subprocess.run([sys.executable, "-c", code], env=environment, capture_output=True)
    assert float(done.stdout) == pytest.approx(4, rel=0.1), done.stderr


def test_importing_loads_nothing_heavy():
    code = "import sys, xdiff; print(*sys.modules)"
    loaded = subprocess.check_output(
        [sys.executable, "-c", code], cwd=Path(__file__).parent, text=True
    )
    assert not {"numba", "statsmodels", "matplotlib", "dask"} & set(loaded.split())
