"""Refusing group ids that are too large, where the host can read them."""

import numpy as np

from .._typing import Array
from .threads import map_in_threads

_RUN = 2**20  # The ids that one thread checks at a time.


def check_ids(ids: Array, num_groups: int) -> None:
    if ids.size > _RUN:
        runs = np.array_split(ids, min(len(ids), ids.size // _RUN))
        ids = np.array(map_in_threads(np.max, runs))
    # For a few ids, `max` takes three times as long.
    if (
        ids.size
        and (largest := ids.item(ids.argmax()) if ids.size < 2**10 else ids.max()) >= num_groups
    ):
        raise ValueError(
            f"group_ids holds {largest}, but num_groups={num_groups} allows 0 to {num_groups - 1}; "
            f"number the groups from 0, pass num_groups={int(largest) + 1}, or give -1 to what is "
            "in no group"
        )
