"""What both modules report of a metric: its score, its limits, and its skill against a baseline."""

import functools
import operator
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from .._analysis.intervals import bootstrap, compare
from .._formula import symbolic as sym
from .._inputs.distributions import place_of
from .._inputs.gate import read_arrays
from .._inputs.repeats import unrepeated
from .._plan.calls import evaluate, public_function
from .._plan.definition import Definition, Recipe
from .._streams.accumulator import Accumulator
from .._typing import Array, Arrays
from .calls import DISTRIBUTION, OF_ORDER, Call, Metric

Results: TypeAlias = dict[str, Arrays]  # By label, then by what follows it in a result's name.

_NOT_OF_ELEMENTS = ("y_train", "group_ids", "average_weights", "sample_weight")


class Inputs(NamedTuple):
    """The arguments of `evaluate` for one prediction, but for the metrics."""

    y_true: Array
    y_pred: Array  # Any members or quantiles lie along its last axis.
    arrays: Arrays
    options: dict[str, Any]
    scorer: Callable[..., Arrays] = evaluate

    def scores(self, metrics: Mapping[str, Metric]) -> Arrays:
        return self.scorer(*self[:2], _bound(metrics), **self.arrays_of(metrics), **self.options)

    def arrays_of(self, metrics: Mapping[str, Metric]) -> Arrays:
        """The arrays that any of `metrics` reads."""
        definitions = [metric.definition for metric in metrics.values()]
        return {n: x for n, x in self.arrays.items() if any(d.takes(n) for d in definitions)}

    def is_scored(self, omits_nan: bool) -> Array:
        """Whether each element is scored, with length 1 along the axes where that cannot vary."""
        arrays = {n: unrepeated(x) for n, x in self.arrays.items() if n not in _NOT_OF_ELEMENTS}
        weights, mask = arrays.pop("weights", True), arrays.pop("mask", True)
        tests = [weights != 0, mask != 0, mask == mask]
        if omits_nan:
            *others, known = (x == x for x in (*arrays.values(), *map(unrepeated, self[:2])))
            tests += [*others, known.all(-1) if known.ndim > self.y_true.ndim else known]
        return functools.reduce(operator.and_, tests)


def paired(call: Call, sides: Sequence[Inputs]) -> Sequence[Inputs]:
    """A model and its baseline, masked where either is. Nothing if `call` has no skill to give."""
    if len(sides) < 2 or not call.skilled.metrics:
        return ()
    if not call.omits_nan and _is_alike(*(side.arrays for side in sides)):
        return sides
    ours, theirs = (side.is_scored(call.omits_nan) for side in sides)
    if isinstance(differs := ours != theirs, bool | np.ndarray) and not np.any(differs):
        return sides
    mask = ours & theirs
    return [side._replace(arrays=side.arrays | {"mask": mask}) for side in sides]


def results(
    call: Call, inputs: Inputs, interval: Mapping[str, Any], pair: Sequence[Inputs] = ()
) -> Results:
    """The results of `inputs`, and the skills of a `pair` of model and baseline, if there is one.

    `interval` holds the options of `bootstrap`, if there are to be limits.
    """
    found = _scores(call.metrics, inputs, interval)
    skilled = call.skilled.metrics
    if not (pair and skilled):
        return found
    model, baseline = pair
    own = {label: x[""] for label, x in found.items()} if model is inputs else model.scores(skilled)
    bases = baseline.scores(skilled)
    if interval and read_arrays(bases, {})[0].is_chunked:
        import dask

        own, bases = dask.compute(own, bases)
    scores = {label: (own[label], base) for label, base in bases.items()}
    with np.errstate(all="ignore"):
        limits = _skill_limits(skilled, pair, scores, interval) if interval else {}
        for label, each in scores.items():
            found[label] |= {"_skill": _skill(*each), **limits.get(label, {})}
    return found


def named(found: Results, labels: Sequence[str]) -> list[tuple[str, Array]]:
    """Each result under its full name, in the order of the metrics' `labels`."""
    order = sorted(found, key=lambda label: labels.index(owner(label, labels)))
    return [(label + end, x) for label in order for end, x in found[label].items()]


def check_has_skill(calls: Sequence[Call]) -> None:
    """Refuse a baseline for signed scores alone, such as the bias, whose ratio does not rank."""
    if not any(call.skilled.metrics for call in calls):
        raise ValueError("baseline needs an error that is best at 0, such as rmse; add one")


def owner(label: str, labels: Any) -> str:
    """The label of the metric that gave a score, which may be one of its several."""
    return label if label in labels else label.rpartition("/")[0]


def _bound(metrics: Mapping[str, Metric]) -> dict[str, Any]:
    return {label: metric.bound() for label, metric in metrics.items()}


def _is_alike(first: Arrays, second: Arrays) -> bool:
    return all(second[name] is array for name, array in first.items())


def _scores(metrics: Mapping[str, Metric], inputs: Inputs, interval: Mapping[str, Any]) -> Results:
    if not interval:
        return {label: {"": score} for label, score in inputs.scores(metrics).items()}
    found = {}
    options = {**inputs.arrays_of(metrics), **inputs.options, **interval}
    for label, x in bootstrap(*inputs[:2], _bound(metrics), **options).items():
        metric, limits = metrics[owner(label, metrics)], {"_low": x.low, "_high": x.high}
        if metric.mean_of:
            limits = {end: limit.clip(*metric.range) for end, limit in limits.items()}
        found[label] = {"": x.estimate, **limits}
    return found


def _skill(score: Array, base: Array) -> Array:
    """NaN for a negative `base`, as a custom metric may give: its ratio ranks the wrong way."""
    xp = read_arrays({"score": score}, {})[0].xp
    # Dask would warn of a division by zero long after this call.
    ratio = score / xp.where(base > 0, base, xp.nan)
    return xp.where((base == 0) & (score > 0), -xp.inf, 1 - ratio)


def _skill_limits(
    metrics: Mapping[str, Metric],
    sides: Sequence[Inputs],
    scores: Mapping[str, tuple[Array, Array]],
    interval: Mapping[str, Any],
) -> Results:
    """The limits of each skill and the p-value of none, from `compare`.

    The logarithms of two scores differ by that of their ratio. Where they have none, the plain
    difference stands in, as a share of the larger score, which errs on the wide side.
    """
    xp = read_arrays({label: x for label, (x, _) in scores.items()}, {})[0].xp
    logs = {
        label: metric._replace(function=_logarithm(metric.definition))
        for label, metric in metrics.items()
        if label in scores and _has_logarithm(metric, sides[0].options)
    }
    found = {
        label: [-xp.expm1(x.high), -xp.expm1(x.low), x.p_value]
        for label, x in _compared(logs, sides, interval).items()
    }
    lacks = {label: (a <= 0) | (b <= 0) | (label not in logs) for label, (a, b) in scores.items()}
    rest = {n: metrics[n] for n in (owner(at, metrics) for at, x in lacks.items() if x.any())}
    for label, x in _compared(rest, sides, interval).items():
        score, base = scores[label]
        plain = []
        for end in (x.high, x.low):
            ratio = xp.where(score > base, score / (score - end).clip(min=0), 1 + end / base)
            plain.append(xp.where(xp.isnan(_skill(score, base)), xp.nan, 1 - ratio.clip(min=0)))
        pairs = zip([*plain, x.p_value], found.get(label, [xp.nan] * 3), strict=True)
        found[label] = [xp.where(lacks[label], *pair) for pair in pairs]
    ends = "_skill_low", "_skill_high", "_p_value"
    return {label: dict(zip(ends, x, strict=True)) for label, x in found.items()}


def _compared(
    metrics: Mapping[str, Metric], sides: Sequence[Inputs], interval: Mapping[str, Any]
) -> dict[str, Any]:
    """The model's scores less the baseline's."""
    if not metrics:
        return {}
    model, baseline = (side._replace(arrays=side.arrays_of(metrics)) for side in sides)
    if model.options != baseline.options:
        model, baseline = (_at_median(side, metrics) for side in (model, baseline))
    if _is_alike(model.arrays, baseline.arrays):
        options = {**model.arrays, **model.options, **interval}
        return compare(model.y_true, baseline.y_pred, model.y_pred, _bound(metrics), **options)
    streams = []  # Only accumulators can each have arrays of their own, such as a `std`.
    for side in (baseline, model):
        streams.append(Accumulator(_bound(metrics), keep_samples=True, **side.options))
        streams[-1].update(*side[:2], **side.arrays)
    return compare(streams[0], streams[1], **interval)


def _at_median(side: Inputs, metrics: Mapping[str, Metric]) -> Inputs:
    """The point that a forecast of quantiles is scored by, to pair it with one of other levels."""
    if any(x.definition.own_options.keys() & {"quantile", "quantiles"} for x in metrics.values()):
        raise ValueError(
            "the interval of a skill pairs each model's quantiles with the baseline's, but they "
            "have different levels; map the same levels to columns for all models"
        )
    options = {name: x for name, x in side.options.items() if name not in DISTRIBUTION}
    if "quantiles" not in side.options:
        return side
    at = place_of(0.5, side.options["quantiles"], "a metric of points")
    return side._replace(y_pred=side.y_pred[..., at], options=options)


def _has_logarithm(metric: Metric, options: Mapping[str, Any]) -> bool:
    """Not if slices' scores are averaged afterwards, or if `compare` must know it as a quantile."""
    has_series = "time_axis" in options and np.ravel(options["axis"]).tolist() != [
        options["time_axis"]
    ]
    return not ("average_over" in options or has_series or metric.uses((*OF_ORDER, "max"), options))


@functools.lru_cache(maxsize=64)
def _logarithm(definition: Definition) -> Callable[..., Any]:
    """The metric whose score is the logarithm of this one's."""

    @functools.wraps(definition.formula)
    def formula(*sides: Any, **options: Any) -> Recipe:
        made = definition.formula(*sides, **options)
        recipe: Any = made if isinstance(made, Recipe) else Recipe(made)
        return replace(recipe, score=sym.log(recipe.score))  # type: ignore[no-any-return]

    return public_function(replace(definition, name=f"log_{definition.name}", formula=formula))
