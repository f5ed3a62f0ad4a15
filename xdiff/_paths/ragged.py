"""CF ragged trajectories, unpacked to one row per trajectory."""

import numpy as np
import pandas as pd
import xarray as xr

from xdiff._paths.dims import PATH_NAMES, holds_dates

MOST_PADDED = 2_000_000_000


def layout_variable(dataset: xr.Dataset) -> str | None:
    """The variable that marks a ragged dataset: its row sizes, or its index of trajectories."""
    for name, variable in dataset.variables.items():
        marked = {"sample_dimension", "instance_dimension"} & set(variable.attrs)
        if variable.ndim == 1 and (marked or str(name).lower() in ("rowsize", "row_size")):
            return str(name)
    return None


def unpack_ragged(dataset: xr.Dataset) -> xr.Dataset:
    """Give each trajectory of a CF ragged dataset its own row, padded with NaN.

    Parameters
    ----------
    dataset
        A contiguous ragged dataset (with a variable of row sizes) or an indexed one.

    Returns
    -------
    xarray.Dataset
        The variables over (trajectory, observation), with time as a 2-D coordinate, so that
        ``unpack_ragged(ds)["name"].diffusion.fit()`` pools the trajectories.
    """
    name = layout_variable(dataset)
    if name is None:
        raise ValueError(
            "The dataset is not ragged: no variable has a sample_dimension or an "
            "instance_dimension attribute. Fit its variables as they are."
        )
    layout = dataset[name]
    if "instance_dimension" in layout.attrs:
        sample, instance = layout.dims[0], layout.attrs["instance_dimension"]
        owner = layout.fillna(-1).values.astype(int)
    else:
        instance, sizes = layout.dims[0], layout.values.astype(int)
        fitting = [d for d, n in dataset.sizes.items() if n == sizes.sum() and d != instance]
        declared = layout.attrs.get("sample_dimension")
        if declared not in fitting and len(fitting) != 1:
            raise ValueError(
                f"The row sizes in {name!r} add up to {sizes.sum()}, which singles out none of the "
                f"dimensions {dict(dataset.sizes)}. Unpack the whole dataset, then select."
            )
        sample = declared if declared in fitting else fitting[0]
        owner = np.repeat(np.arange(sizes.size), sizes)

    kept = np.flatnonzero(owner >= 0)
    column = pd.Series(kept).groupby(owner[kept]).cumcount().to_numpy()
    shape = (dataset.sizes.get(instance, owner.max() + 1), column.max() + 1)
    if shape[0] * shape[1] > MOST_PADDED:
        raise ValueError(
            f"Padding would make {shape[0]} by {shape[1]} values, over the limit of "
            f"{MOST_PADDED:,}. Unpack the long and the short trajectories separately."
        )
    source = np.full(shape, -1)
    source[owner[kept], column] = kept
    index = xr.DataArray(source, dims=(instance, sample))
    dataset = dataset.drop_vars(name).drop_indexes(sample, errors="ignore").reset_coords()
    if sample in dataset.variables:
        dataset = dataset.rename_dims({sample: "obs"})
        index, sample = index.rename({sample: "obs"}), "obs"
    along = [key for key, variable in dataset.variables.items() if sample in variable.dims]
    rows = dataset.drop_vars(along).assign(
        {key: dataset[key].isel({sample: index}).where(index >= 0) for key in along}
    )
    rows = rows.set_coords([key for key in along if holds_dates(dataset[key].variable)])
    trajectories = str(dataset.attrs.get("featureType", "trajectory")).lower() == "trajectory"
    if trajectories and str(instance).lower() not in PATH_NAMES and "trajectory" not in rows:
        rows = rows.rename({instance: "trajectory"})
    return rows
