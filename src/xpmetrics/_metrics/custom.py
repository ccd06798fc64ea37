"""Metrics made from a user's own per-element formula."""

import functools
import inspect
import math
import numbers
import weakref
from collections.abc import Callable, Hashable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, TypeAlias, overload

import numpy as np
from array_api_compat import array_namespace

from .._backends import Backend, backend_of
from .._formula import graph
from .._formula import symbolic as sym
from .._formula.statistics import mean
from .._formula.symbolic import Symbol
from .._inputs.batch import Batch
from .._inputs.families.elementwise import Elementwise
from .._inputs.gate import is_real
from .._inputs.options import check_choice, shown
from .._plan.calls import public_function
from .._plan.definition import Definition, Recipe
from .._plan.identity import described_formulas, described_function
from .._plan.passes import further_operand
from .._typing import Array
from .arithmetic import unless_nan

Formula: TypeAlias = Callable[..., Array]
Metric: TypeAlias = Callable[..., Array]

_DEEPEST = 400
_RULE = (
    "a formula maps y_true and y_pred, flat arrays of any length, to one value per element that "
    "depends on that element alone. The mean is taken for you; branch with xp.where, and pass "
    "other quantities as options, which may be arrays, or as weights"
)
# A formula may name a parameter like one of these, and then does without that option.
_MAY_BE_OWN = frozenset(("member_axis", "quantile_axis", "quantiles"))
_TRUE, _PRED = sym.operand("y_true"), sym.operand("y_pred")
_ACROSS_ELEMENTS = frozenset(("mean", "sum", "prod", "max", "min", "std", "var", "median", "sort"))
_TAKE_NUMBERS = frozenset((*graph.FUNCTIONS, "where", "copysign", "hypot", "logaddexp"))
# Distinct, in no order, and inside (0, 1), where nearly every function is defined.
_FRACTIONS = (np.arange(1, 25) * (math.sqrt(5) - 1) / 2 % 1).reshape(2, 12)
# Some formulas insist on binary labels or on counts, and some change only above a threshold.
_TRIALS = np.array([_FRACTIONS, [_FRACTIONS[0].round(), _FRACTIONS[1]], (100**_FRACTIONS).round()])
_TRIAL_PIECES = (slice(0, 2), slice(2, 5), slice(5, 12))


@overload
def mean_metric(formula: Formula, /, *, greater_is_better: bool | None = ...) -> Metric: ...
@overload
def mean_metric(*, greater_is_better: bool | None = ...) -> Callable[[Formula], Metric]: ...
def mean_metric(
    formula: Formula | None = None, /, *, greater_is_better: bool | None = False
) -> Metric:
    """Make a metric of `formula(xp, y_true, y_pred)`, which gives a value for each element.

    The metric is the mean of those values. It takes the options of `mse`, goes wherever a built-in
    function does, and is NaN if a scored input is. Further parameters of the formula become its
    own options, which take plain values, or arrays shaped like `weights`. `xp` is an array API
    namespace; a formula that stays within its common functions is fused with other metrics, and
    any other element-wise one runs on the inputs' library.

    >>> @xpm.mean_metric(greater_is_better=True)
    ... def within(xp, y_true, y_pred, *, tolerance=1.0):
    ...     return xp.abs(y_pred - y_true) <= tolerance
    >>> float(within([3, 5, 8, 1], [2.5, 5, 10, 1], tolerance=0.1))
    0.5
    """
    check_choice("greater_is_better", greater_is_better, (True, False, None))
    if formula is None:
        return functools.partial(mean_metric, greater_is_better=greater_is_better)
    signature = _signature(formula)
    name = getattr(formula, "__name__", type(formula).__name__)
    held = functools.partial(formula)  # Not every callable can be referred to weakly.

    @functools.wraps(formula)
    def score(y_true: Symbol, y_pred: Symbol, **options: Any) -> Recipe:
        return _recipe(name, held, options, y_true, y_pred)

    vars(score).update(__signature__=signature)
    return public_function(_Custom(name, score, Elementwise, greater_is_better, written=held))


def _signature(formula: Formula) -> inspect.Signature:
    """That of the metric: truth and prediction, then the formula's own options."""
    written = list(inspect.signature(formula).parameters.values()) if callable(formula) else []
    if sum(p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD) for p in written) < 3:
        raise TypeError(
            f"mean_metric decorates a function of (xp, y_true, y_pred), got {shown(formula)}"
            + (str(inspect.signature(formula)) if written else "")
        )
    own = [p for p in written[3:] if p.kind in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY)]
    shared = {*Elementwise.arrays, *inspect.signature(Elementwise).parameters} - _MAY_BE_OWN
    if taken := shared.intersection(p.name for p in own):
        raise TypeError(
            f"the formula has the parameter {min(taken)!r}, which every metric already takes and "
            "applies itself; remove or rename it"
        )
    inputs = inspect.signature(lambda y_true, y_pred: None).parameters.values()
    return inspect.Signature([*inputs, *(p.replace(kind=p.KEYWORD_ONLY) for p in own)])


@dataclass(frozen=True, eq=False)
class _Custom(Definition):
    written: Formula = field(kw_only=True)

    def is_array(self, option: str, value: Any) -> bool:
        if option not in self.own_options:
            return super().is_array(option, value)
        is_number = isinstance(value, np.ndarray | np.generic) and not value.ndim
        return hasattr(value, "shape") and not is_number

    def further_arrays(self, options: Mapping[str, Any]) -> tuple[str, ...]:
        """One with no default and no setting may yet come with each batch of a stream."""
        own = self.own_options.items()
        return tuple(
            [
                name
                for name, p in own
                if any(options.get(name, p.default) is x for x in (..., p.empty))
            ]
        )

    def family_options(self, given: Mapping[str, Any]) -> dict[str, Any]:
        return super().family_options({n: x for n, x in given.items() if n not in self.own_options})

    def spelled(self, options: Mapping[str, Any]) -> Hashable:
        """The expression itself. Running the formula is the only way to see all that it reads."""
        own = {name: options[name] for name in self.own_options if name in options}
        for name, value in own.items():
            if self.is_array(name, value):
                own[name] = further_operand(name)
            elif type(value) not in (bool, int, float, str):
                return None
        try:
            return (
                self.name,
                *self.own_options,
                sym.asarray(self.written(sym, _TRUE, _PRED, **own)).node,
            )
        except Exception:  # It needs real arrays, or is faulty, as `configure` will find.
            return None

    def fingerprint(self, options: Iterable[tuple[str, Any]]) -> str:
        """A digest of the expression, which holds the present values that the formula read."""
        score = self.configure(dict(options))[1].score
        assert isinstance(score, Symbol)
        return described_formulas([score.node])[0]


def _is_too_deep(term: Symbol) -> bool:
    """Formulas are rewritten by recursion, which Python limits."""
    level = {term.node}
    for _ in range(_DEEPEST):
        level = {arg for node in level for arg in node.args}
    return bool(level)


def _recipe(
    name: str, held: Formula, options: dict[str, Any], y_true: Symbol, y_pred: Symbol
) -> Recipe:
    arrays = {option: x for option, x in options.items() if isinstance(x, Symbol)}
    settings = {option: x for option, x in options.items() if option not in arrays}
    formula = functools.partial(held, **settings)

    def score(term: Symbol) -> Symbol:
        for array in arrays.values():
            term = sym.where(sym.isnan(array), sym.nan, term)
        return mean(unless_nan(y_true, y_pred, term))

    try:
        term = sym.asarray(formula(sym, y_true, y_pred, **arrays))
    except Exception as error:  # It needs real arrays. If it is simply faulty, a trial shows how.
        if isinstance(error, AttributeError) and error.name in _ACROSS_ELEMENTS:
            raise ValueError(f"{name} uses {error.name}, but {_RULE}") from None
    else:
        if _is_too_deep(term):
            raise ValueError(
                f"{name} chains over {_DEEPEST} operations, which is more than a formula may; add "
                "long sums up in groups, or compute the term first and pass it as an array"
            )
        return Recipe(score(term))
    untraced = _Untraced(
        name, described_function(formula), weakref.proxy(held), settings, (*arrays,)
    )
    term = sym.apply(untraced, y_true, y_pred, *arrays.values()) * sym.operand("trial")
    return Recipe(score(term), (untraced.tried,), calls_user_code=True)


@dataclass(frozen=True, eq=False)
class _Untraced:
    """A formula as one step on real arrays, which an engine may hand over in any blocks."""

    name: str
    identity: str  # Taken once, so that a state is not saved under a later value of a global.
    # Weak, since caches of graphs outlive a metric. Whoever runs this holds the metric's plan.
    formula: Formula = field(compare=False)
    options: dict[str, Any] = field(compare=False)
    arrays: tuple[str, ...] = field(compare=False)  # The options that follow y_true and y_pred.
    # Reading the outcome of a trial waits for the device, so it is done once.
    _passed: set[Backend] = field(default_factory=set, compare=False)

    def __call__(self, backend: Backend, *operands: Array) -> Array:
        inputs = backend.xp.broadcast_arrays(*operands)
        # Copies, since these may be views of the user's arrays and the formula may work in place.
        flat = [backend.xp.reshape(array, (-1,)) * 1.0 for array in inputs]
        options = self.options | dict(zip(self.arrays, flat[2:], strict=True))
        try:
            values = self.formula(
                _Namespace(backend, array_namespace(flat[0])), *flat[:2], **options
            )
        except Exception as error:
            error.add_note(f"Raised by {self.name} on arrays of {backend}; {_RULE}.")
            raise
        if getattr(values, "shape", None) != flat[0].shape:
            found = f"shape {tuple(values.shape)}" if hasattr(values, "shape") else type(values)
            raise ValueError(
                f"{self.name} returned {found} for inputs of shape {tuple(flat[0].shape)}, but "
                f"{_RULE}"
            )
        values = values if backend_of(values) is backend else backend.xp.asarray(values)
        if not is_real(backend.dtype_name(values)):
            raise TypeError(f"{self.name} returned {values.dtype}; return real numbers")
        return backend.xp.reshape(backend.widen(values), inputs[0].shape)

    def tried(self, batch: Batch) -> Batch:
        """`batch`, once the formula is seen to give the same values whole and in pieces.

        Under a transformation the outcome cannot be read, so it also joins the batch as the factor
        "trial": 1, or NaN.
        """
        backend = batch.backend
        factor = backend.full((1,) * len(batch.shape), 1.0)
        if backend not in self._passed:
            outcome = backend.detach(backend.where(self._passes_trials(backend), 1.0, math.nan))
            if backend.has_values(outcome):
                if math.isnan(outcome):
                    raise ValueError(
                        f"{self.name} changes with the elements beside it, but {_RULE}"
                    )
                self._passed.add(backend)
            factor = factor * outcome
        return batch.with_operands({"trial": factor})

    def _passes_trials(self, backend: Backend) -> Array:
        """Those whose values the formula takes. One that takes none is faulty."""
        outcomes, errors = [], []
        for trial in _TRIALS.astype(backend.work_name):
            try:
                outcomes.append(self._is_same_in_pieces(backend, *map(backend.from_numpy, trial)))
            except Exception as error:
                errors.append(error)
        if not outcomes:
            raise errors[0]
        return functools.reduce(backend.xp.logical_and, outcomes)

    def _is_same_in_pieces(self, backend: Backend, y_true: Array, y_pred: Array) -> Array:
        real = backend.xp
        given = y_true, y_pred, *[real.flip(y_pred)] * len(self.arrays)
        whole = self(backend, *given)
        pieces = real.concat([self(backend, *(x[each] for x in given)) for each in _TRIAL_PIECES])
        # Vectorised and scalar loops may round differently.
        close = real.abs(whole - pieces) <= 1e-4 * real.abs(whole)
        return real.all(close | (whole == pieces) | (real.isnan(whole) & real.isnan(pieces)))


@dataclass(frozen=True)
class _Namespace:
    """A backend's namespace, which takes plain numbers wherever the symbolic one does."""

    _backend: Backend
    _standard: Any  # It has the functions that an older library lacks.

    def __getattr__(self, name: str) -> Any:
        backend = self._backend
        if name not in _TAKE_NUMBERS:
            return getattr(self._standard, name)
        function = backend.functions.get(name) or getattr(self._standard, name)
        return lambda *values: function(
            *(backend.full((), float(v)) if isinstance(v, numbers.Real) else v for v in values)
        )
