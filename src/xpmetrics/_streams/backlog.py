"""Rows of features that wait to join a state, since each update rewrites all of its matrix."""

from itertools import groupby
from typing import NamedTuple

import numpy as np

from .._backends import enter
from .._typing import Array, Arrays
from .states import backend_of_state
from .suite import Suite

# With so many rows for each feature, they take at most as much memory as the state does.
_ROWS_PER_FEATURE = 2


class Backlog(NamedTuple):
    """Only on the host. A CUDA graph or a compiled function must see every update."""

    waiting: tuple[tuple[str, Array], ...] = ()  # Each argument's name, and some of its rows.
    fullness: dict[str, float] = {}  # noqa: RUF012

    @property
    def is_full(self) -> bool:
        return max(self.fullness.values()) >= 1

    def taking(self, suite: Suite, state: Arrays, values: Arrays) -> "Backlog | None":
        """This with a copy of a batch, if that is small and plain and meets an update's checks."""
        plan, first = suite._plan, suite._plan.passes[0]
        if not all(each.obstacle and each.reading == first.reading for each in plan.passes):
            return None
        backend, arrays = plan.read(values, home := backend_of_state(plan, state))
        is_alike = (
            backend is home and plan.dtype_marker(backend, state, arrays) is state[plan.marker]
        )
        if not (backend.is_host and is_alike):
            return None
        found = [each.waiting_rows(backend, state, arrays) for each in plan.passes]
        if not (all(found) and (given := found[0])):
            return None
        waiting, fullness = [*self.waiting], dict(self.fullness)
        for side, x in given.items():
            rows, most = backend.host_view(backend.without_graph(x)), _ROWS_PER_FEATURE * x.shape[1]
            if rows is None or x.shape[0] >= most:
                return None
            waiting.append((side, rows.copy()))
            fullness[side] = fullness.get(side, 0) + max(x.shape[0], 1) / most
        return Backlog(tuple(waiting), fullness)

    def added_to(self, suite: Suite, state: Arrays) -> Arrays:
        """`state` with all that was waiting, and the dtype that it had."""
        marker = {suite._plan.marker: state[suite._plan.marker]}
        for name in dict.fromkeys(side for side, _ in self.waiting):
            own = (rows for side, rows in self.waiting if side == name)
            for _, parts in groupby(own, lambda rows: rows.dtype):  # Kept rows stay in order.
                state = enter(_added, suite, state, name, np.concat([*parts]))
        return state | marker


def _added(suite: Suite, state: Arrays, side: str, rows: Array) -> Arrays:
    return suite._added(state, {side: rows})[0]
