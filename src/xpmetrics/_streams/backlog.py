"""Rows of features that wait to join a state, since each update rewrites all of its matrix."""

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
        plan, (source, *others) = suite._plan, suite._plan.passes
        if others or not source.obstacle:
            return None
        backend, arrays = plan.read(values, home := backend_of_state(plan, state))
        is_alike = (
            backend is home and plan.dtype_marker(backend, state, arrays) is state[plan.marker]
        )
        if not (
            backend.is_host and is_alike and (given := source.waiting_rows(backend, state, arrays))
        ):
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
        for kind in dict.fromkeys((side, rows.dtype) for side, rows in self.waiting):
            parts = [rows for side, rows in self.waiting if (side, rows.dtype) == kind]
            state = enter(_added, suite, state, kind[0], np.concat(parts))
        return state | marker


def _added(suite: Suite, state: Arrays, side: str, rows: Array) -> Arrays:
    return suite._added(state, {side: rows})[0]
