"""Out of core: the same answer, two reads, and nothing computed early."""

from collections import Counter

import dask.array as da
import numpy as np
import pytest
import xarray as xr
from samples import assert_same, labelled, ou

import xdiff


def counted(paths, **chunks):
    """The paths in dask, and how often each chunk has been read."""
    reads = Counter()

    def read(block, block_id=None):
        reads[block_id] += 1
        return block

    chunked = paths.chunk(chunks)
    return chunked.copy(data=chunked.data.map_blocks(read, meta=np.empty((0,) * paths.ndim))), reads


@pytest.mark.parametrize("method", ["likelihood", "ridge", "kernel"])
def test_large_input_is_read_twice_and_agrees(method):
    paths = labelled(ou((3, 100_000)))
    lazy, reads = counted(paths, path=2, time=23_456)
    results = xdiff.fit(lazy, method=method)
    results.summary()
    assert_same(results.sigma2, paths.diffusion.fit_sigma2(method=method), 1e-8)
    assert isinstance(results.sigma2.data, np.ndarray)
    assert max(reads.values()) == 2


def test_corrections_agree_too():
    rng = np.random.default_rng(0)
    values = ou((200_000,), 0.01)
    values += 0.04 * rng.standard_normal(values.size)
    values += np.cumsum((rng.random(values.size) < 0.005) * rng.standard_normal(values.size))
    paths = labelled(values, 0.01)
    expected = paths.diffusion.fit_sigma2()
    assert expected.corrections == "jumps noise"
    assert_same(paths.chunk(time=9_999).diffusion.fit_sigma2(), expected, 1e-8)


def test_a_grid_stays_lazy_when_x_is_given(grid):
    lazy, reads = counted(grid, lat=1, time=500)
    results = xdiff.fit(lazy, x=[-0.5, 0, 0.5])
    sigma2 = results.sigma2
    assert isinstance(sigma2.data, da.Array)
    assert "lazy" in repr(results)
    assert not reads
    xr.testing.assert_allclose(sigma2.compute(), grid.diffusion.fit_sigma2(x=[-0.5, 0, 0.5]))
    assert max(reads.values()) <= 2


def test_the_graph_grows_linearly():
    def tasks(chunks):
        values = da.zeros((2, 1000 * chunks), chunks=(2, 1000))
        return len(
            xr.DataArray(values, dims=("cell", "time")).diffusion.fit_sigma2(x=[0]).data.dask
        )

    assert tasks(1500) < 11 * tasks(150)  # Both are sampled, and so take two passes.
