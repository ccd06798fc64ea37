"""Rows that a stream keeps, set aside so that an update need not copy those before it."""

from typing import Any, NamedTuple

from .._backends import NUMPY, backend_of
from .._inputs.gate import result_dtype
from .._plan.plan import Plan
from .._typing import Array, Arrays
from .states import backend_of_state, placed


class SetAside(NamedTuple):
    """The rows that come before those in a state. Nothing writes to them, so copies share them."""

    # By the state's keys: None, or a pair of the same for the earlier rows, and the latest rows.
    chains: dict[str, Any] = {}  # noqa: RUF012

    def taking(self, plan: Plan, state: Arrays) -> tuple[Arrays, "SetAside"]:
        """`state` without its rows, and this with them."""
        if not plan.keeps_rows:
            return state, self
        home, chains, emptied = backend_of_state(plan, state), dict(self.chains), {}
        for key, rows in state.items():
            if plan.grows(key) and rows.shape[0]:
                if not home.has_values(rows) or (home.gpu and home.gpu.is_capturing()):
                    raise ValueError(
                        f"{plan.owner(key).outputs[0].label} keeps each batch's features, which "
                        "jit, vmap and a CUDA graph do not leave; update outside them"
                    )
                chains[key] = chains.get(key), rows
                with home.selected():  # A view would keep the rows alive once they are joined.
                    emptied[key] = home.xp.asarray(rows[:0, ...], copy=True)
        return state | emptied, SetAside(chains)

    def returning(self, plan: Plan, state: Arrays, key: str) -> tuple[Arrays, "SetAside"]:
        """`state` with all the rows of one of its arrays, and this without them."""
        home, chains = backend_of_state(plan, state), dict(self.chains)
        chain, parts = chains.pop(key), list[Array]([state[key]] if state[key].shape[0] else [])
        while chain:
            chain, rows = chain
            parts += placed(plan, {key: rows}, backend_of(rows) or NUMPY, home).values()
        with home.selected():
            dtype = result_dtype(home.work_name, *{home.dtype_name(part) for part in parts})
            parts = [home.cast(part, dtype) for part in reversed(parts)]
            whole = home.xp.concat(parts) if len(parts) > 1 else parts[0]
        return state | {key: whole}, SetAside(chains)
