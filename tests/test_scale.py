"""Threads, clusters and interruptions."""

import _thread
import io
import os
import signal
import subprocess
import sys
import threading
import time
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import numba
import numpy as np
import pandas as pd
import pytest
from distributed import Client, LocalCluster
from samples import assert_same, labelled, ou
from threadpoolctl import threadpool_info

import xdiff
from _xdiff_command import main
from xdiff import _progress, _threads
from xdiff._methods.likelihood.solver import LikelihoodSolver
from xdiff._moments import blocks
from xdiff._moments.sums import Sums

LARGE = labelled(ou((4, 500_000)))


@pytest.mark.parametrize("threads", [1, 7])
def test_the_thread_count_changes_only_rounding(threads, monkeypatch):
    expected = LARGE.diffusion.fit_sigma2()
    monkeypatch.setattr(numba.config, "NUMBA_NUM_THREADS", threads)
    assert_same(LARGE.diffusion.fit_sigma2(), expected, 1e-10)


def test_many_threads_may_fit_at_once():
    LARGE.diffusion.fit_sigma2()  # It may load a library.
    threads = threadpool_info()
    with ThreadPoolExecutor(8) as pool:
        found = list(pool.map(lambda _: LARGE.diffusion.fit_sigma2(), range(16)))
    assert threadpool_info() == threads
    for each in found:
        assert_same(each, LARGE.diffusion.fit_sigma2(), 1e-12)


def test_blas_has_one_thread_in_every_task_and_is_given_back_to_any_thread():
    algebra, counts = _threads._algebra(), []

    def count(_=None):
        counts.append({library["num_threads"] for library in algebra.info()})

    def limit_elsewhere():
        with algebra.limit(limits=1):
            count()

    with algebra.limit(limits=2):
        _threads.map_threads(count, range(500))
        count()
    _threads.map_threads(abs, range(2))
    with ThreadPoolExecutor(1) as pool:
        pool.submit(limit_elsewhere).result()
    assert counts == [{1}] * 500 + [{2}, {1}]


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("order", ["C", "F"])
def test_the_input_is_not_copied(dtype, order, monkeypatch):
    monkeypatch.setattr(numba.config, "NUMBA_NUM_THREADS", 1)  # Each thread holds one block.
    paths = labelled(np.tile(LARGE.values, (12, 1)).astype(dtype, order=order))
    paths[:2].diffusion.fit_sigma2()
    tracemalloc.start()
    paths.diffusion.fit_sigma2()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < paths.nbytes / 3


@pytest.mark.filterwarnings("ignore::xdiff.ModelWarning")
@pytest.mark.parametrize(("variables", "model"), [(2, None), (6, "linear")])
def test_memory_is_flat_in_the_length_of_the_record(variables, model, monkeypatch):
    monkeypatch.setattr(numba.config, "NUMBA_NUM_THREADS", 1)
    values, peaks = labelled(ou((variables, 1_200_000))).drop_vars("time").rename(path="part"), []
    fit = partial(xdiff.fit, variable_dim="part", model=model)
    fit(values[:, :1000])
    for length in (300_000, 1_200_000):
        tracemalloc.start()
        fit(values[:, :length])
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] < 1.3 * peaks[0]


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


@pytest.mark.filterwarnings("ignore::xdiff.ModelWarning")
def test_a_seasonal_grid_and_an_ensemble_of_two_variables_run_on_a_cluster(cluster):
    months = pd.date_range("1950", periods=600, freq="MS")
    seasonal = labelled(ou((4, 600), 0.2) * (1.5 + np.cos(months.month.values / 2)), time=months)
    two = labelled(ou((6, 3000))).to_dataset(name="u").assign(v=labelled(ou((6, 3000), seed=1)))
    for data, chunks, options in (
        (seasonal.rename(path="cell"), {"cell": 2, "time": 250}, {"covariates": "season"}),
        (two, {"path": 4, "time": 1100}, {}),
    ):
        expected = xdiff.fit(data, **options)
        with Client(cluster):
            found = xdiff.fit(data.chunk(chunks), **options)
        for name in ("sigma2", "drift"):
            np.testing.assert_allclose(getattr(found, name), getattr(expected, name), 1e-6, 1e-8)


@pytest.mark.parametrize("lazy", [False, True])
@pytest.mark.parametrize("terminal", [False, True])
def test_long_work_shows_progress_only_to_a_person(terminal, lazy, monkeypatch):
    monkeypatch.setattr(sys, "stderr", stream := io.StringIO())
    monkeypatch.setattr(stream, "isatty", lambda: terminal)
    monkeypatch.setattr(_progress, "PATIENCE", 0)
    xdiff.fit(LARGE.chunk(path=1) if lazy else LARGE)
    shown = stream.getvalue()
    assert ("%" in shown and shown.endswith(" \r")) if terminal else not shown


def test_too_many_states_are_refused_before_they_are_listed():
    with pytest.raises(ValueError, match="10,000,000,000 states"):
        xdiff.fit(LARGE, x=range(10**10))


def test_ctrl_c_stops_a_pass_at_its_next_block(monkeypatch, request):
    # A shell's background jobs ignore the signal.
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    request.addfinalizer(partial(signal.signal, signal.SIGINT, before))
    add, sizes, stopped = Sums.add, [], threading.Event()

    def interrupted(self, increments, *arguments):
        if not increments.ends:
            sizes.append(increments.size)
            if len(sizes) == 1:
                signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
            stopped.wait(10)
        return add(self, increments, *arguments)

    monkeypatch.setattr(Sums, "add", interrupted)
    monkeypatch.setattr(blocks, "_BLOCK", 5000)
    monkeypatch.setattr(numba.config, "NUMBA_NUM_THREADS", 2)
    monkeypatch.setattr(_threads, "_pool", pool := ThreadPoolExecutor(1, "xdiff"))
    with pytest.raises(KeyboardInterrupt):
        xdiff.fit(LARGE)
    stopped.set()
    pool.shutdown()
    assert len(sizes) == 1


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


@pytest.mark.parametrize("covariates", [None, ["time", "memory"]])
def test_a_fit_runs_without_the_compiler(covariates, tmp_path):
    paths = labelled(ou((400,), 0.1))
    paths.to_netcdf(tmp_path / "paths.nc")
    code = (
        "import sys, xarray, xdiff; paths = xarray.open_dataarray(sys.argv[1]); "
        f"print(float(paths.diffusion.fit_sigma2(x=[0], covariates={covariates}).mean()))"
    )
    command = [sys.executable, "-c", code, tmp_path / "paths.nc"]
    found = subprocess.check_output(command, env=os.environ | {"NUMBA_DISABLE_JIT": "1"})
    expected = paths.diffusion.fit_sigma2(x=[0], covariates=covariates)
    assert float(found) == pytest.approx(expected.mean().item(), rel=1e-6)


def test_importing_loads_nothing_heavy():
    code = "import sys, xdiff; print(*sys.modules)"
    loaded = subprocess.check_output(
        [sys.executable, "-c", code], cwd=Path(__file__).parent, text=True
    )
    assert not {"numba", "statsmodels", "matplotlib", "dask", "scipy.special"} & set(loaded.split())
