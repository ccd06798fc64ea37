"""What a Dask worker does with chunks and their summaries."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial, reduce
from typing import Any

from ... import _engines
from ..._backends import NUMPY, Backend, backend_of
from ..._backends.base import Result
from ..._engines.summaries import merge
from ..._inputs.batch import Batch
from ..._inputs.gate import read_arrays
from ..._typing import Array, Arrays
from ..passes import Pass, StatisticsPass, count_nans
from ..plan import Plan, plan_for, refuse_nans
from ..request import Request
from ..scoring import Scorer


@dataclass(frozen=True)
class Tasks:
    """The steps of one pass. Only the request travels, and each worker makes its own plan.

    `axes` is a batch without its backend and operands.
    """

    request: Request
    index: int
    dtype: str
    in_loop: bool

    @property
    def plan(self) -> Plan:
        return plan_for(self.request)

    @property
    def owner(self) -> Pass:
        return self.plan.passes[self.index]

    @property
    def statistics(self) -> StatisticsPass:
        assert isinstance(self.owner, StatisticsPass)
        return self.owner

    @property
    def scorer(self) -> Scorer:
        return self.statistics.scorer

    # From the chunks of a batch

    def score(self, axes: Batch, chunks: Arrays) -> list[Array]:
        return self._read(axes, chunks, lambda b: self.scorer.score(b, self.dtype, self.in_loop))

    def summarise(self, axes: Batch, chunks: Arrays) -> Array:
        step = partial(_engines.summarise, self.scorer.reduction, in_loop=self.in_loop)
        return self._read(axes, chunks, step)

    def summarise_scores(self, axes: Batch, chunks: Arrays) -> Array:
        step = partial(self.scorer.summarise_scores, onto=None, in_loop=self.in_loop)
        return self._read(axes, chunks, step)

    def _read(self, axes: Batch, chunks: Arrays, step: Callable[[Batch], Result]) -> Result:
        backend, operands = read_arrays(chunks, {})
        shape = tuple(operands["y_true"].shape)
        batch = axes._replace(backend=backend, operands=operands, shape=shape)
        self._check(backend, lambda: batch)
        return backend.call(lambda _: step(self.statistics.prepared(batch)))

    def _check(self, backend: Backend, batch: Callable[[], Batch]) -> None:
        if self.owner.reading.family.raises_on_nan:
            refuse_nans(backend, backend.call(lambda _: count_nans(batch())))

    # From summaries

    def summarise_slices(self, axes: Batch, blocks: Arrays) -> Array:
        backend, later = read_arrays(blocks, {})
        summary, groups = later.pop("summary"), self.owner.reading.family.num_groups
        inner = axes._replace(backend=backend)
        return backend.call(
            lambda _: self.scorer.summarise_slices(
                summary, inner, later, groups, None, self.in_loop
            )
        )

    def merge(self, *summaries: Array) -> Array:
        return _merged(self.scorer, summaries)

    def merge_averages(self, *summaries: Array) -> Array:
        return _merged(self.scorer.average, summaries)

    def finish(self, blocks: Arrays) -> list[Array]:
        return self._cast(_home(blocks["summary"]), self.scorer.finished, blocks["summary"])

    def finish_average(self, blocks: Arrays) -> list[Array]:
        return self._cast(_home(blocks["summary"]), self.scorer.average.finished, blocks["summary"])

    def _cast(self, backend: Backend, step: Callable[..., list[Array]], source: Any) -> list[Array]:
        return backend.call(lambda _: [backend.cast(x, self.dtype) for x in step(backend, source)])

    # As a stream

    def update(self, chunks: Arrays) -> Arrays:
        backend, arrays = read_arrays(chunks, {})
        self._check(backend, lambda: self.statistics.arranged(backend, arrays))
        return backend.call(self.owner.update, {}, arrays)

    def merge_states(self, *states: Arrays) -> Arrays:
        return reduce(partial(_home(*states[0].values()).call, self.owner.merge), states)

    def compute(self, states: dict[str, Arrays]) -> list[Array]:
        state = self.merge_states(*states.values())
        return self._cast(_home(*state.values()), self.owner.compute, state)


def _home(array: Array, *_: Array) -> Backend:
    return backend_of(array) or NUMPY


def _merged(scorer: Scorer, summaries: tuple[Array, ...]) -> Array:
    backend = _home(*summaries)
    return backend.call(lambda _: reduce(partial(merge, backend, scorer.reduction), summaries))
