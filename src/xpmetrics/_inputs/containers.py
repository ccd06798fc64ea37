"""Unwrapping pandas, polars, xarray and NumPy's subclasses into plain arrays and their labels."""

import sys
from typing import Any, NamedTuple

import numpy as np

from .._backends import backend_of
from .._typing import Array, ArrayLike


class AxisLabels(NamedTuple):
    kind: str  # What the container calls them.
    values: Any  # None where the axis has a name and no labels.
    dimension: Any = None


class Contents(NamedTuple):
    array: Array
    labels: dict[int, AxisLabels] | None = None
    hidden: Array | None = None  # A masked array's mask.


def _is(value: Any, module: str, *classes: str) -> bool:
    library = sys.modules.get(module)
    return library is not None and isinstance(value, tuple(getattr(library, c) for c in classes))


def unwrap(name: str, value: ArrayLike) -> Contents:
    if _is(value, "numpy.ma", "MaskedArray"):
        hidden = None if value.mask is np.ma.nomask else np.asarray(value.mask)
        return Contents(np.asarray(value.data), hidden=hidden)
    if isinstance(value, np.ndarray | np.generic):
        return Contents(np.asarray(value))
    if _is(value, "pandas", "Series", "DataFrame"):
        kinds = zip(("index", "columns"), value.axes, strict=False)
        return Contents(_from_pandas(value), dict(enumerate(AxisLabels(*k) for k in kinds)))
    if _is(value, "pandas", "Index") or _is(value, "pandas.api.extensions", "ExtensionArray"):
        return Contents(_from_pandas(sys.modules["pandas"].Series(value)))
    if _is(value, "polars", "DataFrame"):
        return Contents(_from_polars(value), {1: AxisLabels("columns", value.columns)})
    if _is(value, "polars", "Series"):
        return Contents(_from_polars(value.to_frame())[:, 0])
    if _is(value, "xarray", "DataArray"):
        labels = {
            axis: AxisLabels("coordinates", value.indexes.get(dimension), dimension)
            for axis, dimension in enumerate(value.dims)
        }
        return unwrap(name, value.data)._replace(labels=labels)
    if backend_of(value) is not None:
        return Contents(value)
    try:
        return Contents(np.asarray(value))
    except (ValueError, TypeError, RuntimeError) as error:
        raise ValueError(
            f"{name}, a {type(value).__name__}, cannot be read as one array ({error}); stack "
            "its items, padding short ones and masking the padding"
        ) from None


def _from_pandas(table: Any) -> Array:
    dtypes = [table.dtype] if table.ndim == 1 else list(table.dtypes)
    plain = [getattr(dtype, "numpy_dtype", getattr(dtype, "subtype", dtype)) for dtype in dtypes]
    if not plain or not all(isinstance(d, np.dtype) and d.kind in "biuf" for d in plain):
        return table.to_numpy()
    common = np.result_type(*plain)
    if all(isinstance(d, np.dtype) for d in dtypes) or not table.isna().to_numpy().any():
        return table.to_numpy(dtype=common)
    return table.to_numpy(dtype=common if common.kind == "f" else np.float64, na_value=np.nan)


def _from_polars(table: Any) -> Array:
    # NumPy has no missing truth value, so polars would give objects.
    polars = sys.modules["polars"]
    gaps = any(c.dtype == polars.Boolean and c.null_count() for c in table)
    return (table.cast({polars.Boolean: polars.Float64}) if gaps else table).to_numpy()
