"""Many scans' results as one lazy Dataset, read in blocks wherever Dask runs."""

from collections.abc import Hashable, Sequence
from functools import partial

import dask.array as da
import numpy as np
import xarray as xr
from numpy.typing import NDArray

from cohort_engine.store.results import Record, Results

_BYTES_IN_A_BLOCK = 8 * 2**20


def stack_results(
    results: Results, records: Sequence[tuple[str, Record]], dims: tuple[str, ...] | None = None
) -> xr.Dataset:
    """Stacks the variables, or those with exactly `dims`, along a new dimension `scan`."""
    stacked = xr.Dataset(coords={"scan": [scan_id for scan_id, _ in records]})
    if not records:
        return stacked
    held = np.fromiter((record for _, record in records), object)
    # A result can lack a variable, so open one example of each set of variables.
    examples = {frozenset(record.variables): record for record in held}.values()
    for name, like in {
        name: one for record in examples for name, one in results.load(record).data_vars.items()
    }.items():
        if dims in (None, like.dims):
            token = f"{name}-{da.core.tokenize([record.key for record in held], results.root.address())}"
            blocks = da.from_array(
                held, chunks=max(_BYTES_IN_A_BLOCK // max(like.nbytes, 1), 1), name=f"records-{token}"
            )
            array = blocks.map_blocks(
                partial(_read, results, name, like.shape, like.dtype),
                chunks=(blocks.chunks[0], *like.shape),
                new_axis=list(range(1, like.ndim + 1)),
                meta=np.empty((0,) * (like.ndim + 1), like.dtype),
                name=token,
            )
            stacked[name] = xr.Variable(("scan", *like.dims), array, like.attrs)
            stacked.coords.update(like.coords)
    return stacked


def _read(results: Results, name: Hashable, shape: tuple[int, ...], dtype: np.dtype, records: NDArray) -> NDArray:
    datasets = map(results.load, records.ravel())
    return np.stack([one[name].to_numpy() if name in one else np.full(shape, np.nan, dtype) for one in datasets])
