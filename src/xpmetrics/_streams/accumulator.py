"""Streaming with an object that holds its own state."""

from typing import Any

from .._pipeline.request import Metrics
from .._typing import ArrayLike, Arrays
from .suite import Suite


class Accumulator:
    """Metrics over a stream of batches: the same scores whatever the batch size."""

    def __init__(self, metrics: Metrics, **options: Any) -> None:
        self._suite = Suite(metrics, **options)
        self._state: Arrays = {}

    def update(self, y_true: ArrayLike, y_pred: ArrayLike, **arrays: ArrayLike) -> None:
        """Add a batch. `arrays` are options such as `mask` and `weights`."""
        self._state = self._suite.update(self._state, y_true, y_pred, **arrays)

    def compute(self) -> Arrays:
        """The scores of every batch so far."""
        return self._suite.compute(self._state)
