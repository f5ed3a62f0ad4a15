import matplotlib
import pytest
from hypothesis import settings
from samples import smile

import xdiff

matplotlib.use("agg")
settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def paths():
    """20,000 increments of a process with σ² = 0.4 + 0.3 x² and b = −x."""
    return smile(20, 1000)


@pytest.fixture(scope="session")
def results(paths):
    return xdiff.fit(paths)


@pytest.fixture(scope="session")
def grid():
    """Four cells with different scales, and two of land."""
    cells = smile(6, 1500, dt=0.05).rename(path="cell").drop_vars("cell")
    cells = cells * [[1.0], [2], [3], [4], [float("nan")], [float("nan")]]
    grid = cells.coarsen(cell=2).construct(cell=("lat", "lon"))
    return grid.assign_coords(lat=[-10.0, 0, 10], lon=[100, 110]).transpose("time", ...)
