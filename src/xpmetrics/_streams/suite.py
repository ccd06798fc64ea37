"""Streaming as pure functions of a state."""

from collections.abc import Mapping
from typing import Any

from .._backends import NUMPY, Backend, backend_of, enter
from .._pipeline.plan import DTYPE, plan_for
from .._pipeline.request import Metrics, check_options, read_request
from .._typing import ArrayLike, Arrays


class Suite:
    """Metrics over a stream of batches, as pure functions: for `jit`, `scan` and `shard_map`.

    The result is what `evaluate` gives on all the batches joined along axis 0. A state is a dict
    of arrays of fixed size on the data's device. A suite is immutable and hashable, so options
    that are arrays go to `update`.

    >>> suite = xpm.Suite(["mse"])
    >>> state = suite.update(suite.init([0.0], [0.0]), [0.0], [1.0])
    >>> float(suite.compute(suite.update(state, [0.0], [3.0]))["mse"])
    5.0
    """

    def __init__(self, metrics: Metrics, **options: Any) -> None:
        request, arrays = read_request(metrics, options)
        if arrays:
            raise TypeError(
                f"{', '.join(arrays)} must be passed to update: a Suite holds no arrays"
            )
        self._plan = plan_for(request)
        for label, obstacle in self._plan.stream_obstacles.items():
            raise ValueError(f"{label} cannot stream: {obstacle}")

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Suite) and self._plan.request == other._plan.request

    def __hash__(self) -> int:
        return hash(self._plan.request)

    def init(self, y_true: ArrayLike, y_pred: ArrayLike, **arrays: ArrayLike) -> Arrays:
        """The state of no data. Only the shapes, dtypes and device of the batch are read."""
        return enter(Suite._init, self, {"y_true": y_true, "y_pred": y_pred, **arrays})

    def update(
        self, state: Arrays, y_true: ArrayLike, y_pred: ArrayLike, **arrays: ArrayLike
    ) -> Arrays:
        """`state` with a batch added. `arrays` are options such as `mask` and `weights`."""
        return enter(Suite._update, self, state, y_true, y_pred, arrays)

    def merge(self, state: Arrays, other: Arrays) -> Arrays:
        """The state of the data of both."""
        return enter(Suite._merge, self, state, other)

    def compute(self, state: Arrays) -> Arrays:
        """The scores of the data in `state`."""
        return enter(Suite._compute, self, state)

    def _init(self, values: Mapping[str, ArrayLike]) -> Arrays:
        backend, arrays = self._plan.read(values)
        return backend.call(self._plan.empty, arrays)

    def _update(
        self, state: Arrays, y_true: ArrayLike, y_pred: ArrayLike, options: Mapping[str, ArrayLike]
    ) -> Arrays:
        if options:
            check_options({item.label: item.definition for item in self._plan.request}, options)
        home = _home(state) if state else None
        backend, arrays = self._plan.read({"y_true": y_true, "y_pred": y_pred, **options}, home)
        if home is not None and home is not backend:
            raise ValueError(
                f"the state is on {home} but the batch is on {backend}; move the batch"
            )
        arrays = {
            name: backend.detach(x) if backend.is_recorded(x) else x for name, x in arrays.items()
        }
        return backend.call(self._plan.update, state, arrays)

    def _merge(self, state: Arrays, other: Arrays) -> Arrays:
        return _home(state).call(self._plan.merge, state, other)

    def _compute(self, state: Arrays) -> Arrays:
        return self._plan.labelled(_home(state).call(self._plan.compute, state))


def _home(state: Arrays) -> Backend:
    return backend_of(state[DTYPE]) or NUMPY
