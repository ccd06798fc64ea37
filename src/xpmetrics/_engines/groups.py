"""Which group each element belongs to."""

import math

from .._inputs.batch import Batch
from .._typing import Array


def slots(batch: Batch) -> Array:
    """The operand "group_ids" as indices, with `num_groups` for those that name no group."""
    assert batch.num_groups is not None
    xp = batch.backend.xp
    # An unsigned id too large for an index turns negative, and so still names no group.
    ids = xp.astype(batch.operands["group_ids"], batch.backend.index_dtype, copy=False)
    named = (ids >= 0) & (ids < batch.num_groups)
    return xp.where(named, ids, batch.backend.index(batch.num_groups))


def with_group_mask(batch: Batch) -> Batch:
    """`batch`, with a mask of the elements whose id names no group."""
    return batch._replace(operands=batch.operands | {"group_mask": slots(batch) < batch.num_groups})


def splits_slices(batch: Batch) -> bool:
    """Whether a slice may hold elements of several groups."""
    ids = batch.operands.get("group_ids")
    return ids is not None and any(ids.shape[axis] != 1 for axis in batch.reduced)


def without_groups(batch: Batch) -> Batch:
    """`batch` with its groups pooled. Elements that are in none stay masked."""
    if batch.num_groups is None:
        return batch
    operands = with_group_mask(batch).operands
    del operands["group_ids"]
    return batch._replace(operands=operands, num_groups=None)


def spread(batch: Batch, values: Array) -> Array:
    """The operand that gives each element the one of `values` for its slice and group.

    `values` has `batch.summary_shape`.
    """
    backend, xp = batch.backend, batch.backend.xp
    shape = tuple([1 if axis in batch.reduced else n for axis, n in enumerate(batch.shape)])
    if batch.num_groups is None:
        return xp.reshape(values, shape)
    count = math.prod(shape)
    cells = (slots(batch) % batch.num_groups) * count + xp.reshape(backend.arange(count), shape)
    found = xp.take(xp.reshape(values, (-1,)), xp.reshape(cells, (-1,)))
    return xp.reshape(found, cells.shape)
