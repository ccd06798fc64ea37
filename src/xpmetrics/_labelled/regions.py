"""The regions of a scorecard, stacked along a dimension of their own."""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any, NamedTuple

import xarray as xr


class Regions(NamedTuple):
    """Masks that may overlap."""

    dim: Hashable
    coords: Any  # The result's coordinates along `dim`.
    masks: dict[str, Any]  # By their names in messages. A DataArray may hold all, along `dim`.

    @classmethod
    def of(cls, given: Any, scored: Sequence[Hashable]) -> "Regions":
        """`given` maps names to masks, or has a dimension beside those that are `scored`."""
        if isinstance(given, Mapping) and given and not isinstance(given, xr.Dataset):
            masks = {f"regions[{name!r}]": True if x is None else x for name, x in given.items()}
            return cls("region", {"region": [*given]}, masks)
        if isinstance(given, xr.Dataset) and given:
            return cls.of(dict(given.data_vars), scored)
        if not isinstance(given, xr.DataArray):
            raise TypeError(
                "regions must map names to masks or None, or be a DataArray of masks, got a "
                f"{type(given).__name__}"
            )
        own = [dim for dim in given.dims if dim not in scored]
        if len(own) != 1 or not given.sizes[own[0]]:
            raise ValueError(
                f"regions has the dimensions {given.dims}, but needs just one of its own, along "
                "which its masks lie; pass one mask as mask, and a map of region numbers as by"
            )
        coords = {name: x.variable for name, x in given.coords.items() if x.dims == (*own,)}
        return cls(own[0], coords, {"regions": given})

    def stacks(self, masks: Sequence[Any]) -> tuple[list[Any], list[int] | slice]:
        """The `masks` in as few DataArrays as fit, and the indexer that restores their order.

        One joins a stack that has all of its dimensions, so that no stack outgrows its largest.
        """
        if self.dim in masks[0].dims:
            return [*masks], slice(None)
        stacks: dict[tuple[Any, ...], list[int]] = {}
        for at in sorted(range(len(masks)), key=lambda at: -masks[at].ndim):
            own = masks[at].dims
            stacks.setdefault(next((x for x in stacks if {*own} <= {*x}), own), []).append(at)
        found = []
        for dims, places in stacks.items():
            sizes = {dim: masks[places[0]].sizes[dim] for dim in dims}
            parts = [inside(masks[at].variable).set_dims(sizes) for at in places]
            found.append(xr.DataArray(parts[0].concat(parts, self.dim)))
        order = [at for places in stacks.values() for at in places]
        return found, sorted(range(len(order)), key=order.__getitem__)


def inside(mask: Any) -> Any:
    """A mask as truth values: false where it is zero or NaN."""
    return mask if mask.dtype == bool else (mask != 0) & (mask == mask)
