"""The two ways to score whole arrays: a metric's own function, and `evaluate`."""

import functools
import inspect
import math
from collections.abc import Callable, Hashable, Mapping
from types import FunctionType
from typing import Any, TypeVar, cast

from .._backends import Backend, enter, is_compiling, name_for_compile
from .._bridges import run_fused
from .._inputs.families import Family
from .._inputs.families.elementwise import Elementwise
from .._stages.lowering import EXECUTABLES, keep, signature
from .._typing import Array, ArrayLike, Arrays
from .definition import BUILT_IN, Definition
from .help import help_for
from .plan import Plan, plan_for
from .request import Metrics, Request, read_request
from .spelling import ARRAY_OPTIONS, BUILT_IN_FUNCTIONS, spelling

Formula = TypeVar("Formula", bound=Callable[..., Any])


def evaluate(y_true: ArrayLike, y_pred: ArrayLike, metrics: Metrics, **options: Any) -> Arrays:
    """Score several metrics from one pass over the data.

    `metrics` holds names or metric functions, or maps labels to either or to a
    `functools.partial` of a function. A metric's own option, such as `delta`, goes to those that
    take it. One that selects, converts or averages the data, such as `mask`, must suit them all.
    A metric that returns a dict gives `"label/key"` entries.

    >>> scores = xpm.evaluate([3, 5, 8], [2.5, 5, 10], ["mae", "bias"])
    >>> {name: round(float(score), 4) for name, score in scores.items()}
    {'mae': 0.8333, 'bias': 0.5}
    """
    return _call(metrics, y_true, y_pred, options)


def _call(metrics: Metrics, y_true: ArrayLike, y_pred: ArrayLike, options: Arrays) -> Arrays:
    """Score a call, by the cached executable of one with the same `spelling` and signature.

    If there is none, `_evaluate` reads and checks the call in full.
    """
    if is_compiling():
        return enter(_evaluate, metrics, y_true, y_pred, options, None)
    values = {"y_true": y_true, "y_pred": y_pred}
    purpose = spelling(metrics, options, values)
    if purpose and (run := EXECUTABLES.get(signature(purpose, values))):
        return run(*values.values())
    return _evaluate(metrics, y_true, y_pred, options, purpose)


def _evaluate(
    metrics: Metrics, y_true: ArrayLike, y_pred: ArrayLike, options: Arrays, purpose: Hashable
) -> Arrays:
    """The slow path of a call. `purpose` is its `spelling`, or None if it has none."""
    request, arrays = read_request(metrics, options)
    return score_request(request, {"y_true": y_true, "y_pred": y_pred, **arrays}, purpose)


def score_request(
    request: Request, values: Mapping[str, ArrayLike], purpose: Hashable = None
) -> Arrays:
    """The scores of a request, by label. The whole call is one executable if it can be.

    Otherwise it is a Dask graph, one operator of a compiler's graph, or run a stage at a time. An
    executable is cached under `purpose`, the call's `spelling`, so that `_call` finds it.
    """
    plan = plan_for(request)
    backend, arrays = plan.read(values)
    if backend.is_chunked:
        from . import dask

        return plan.labelled(dask.score(plan, backend, arrays))
    key = signature(purpose if purpose and not plan.reads_values else plan.token, arrays)
    types, work = functools.partial(plan.result_types, backend, arrays), plan.bare.labelled_scores
    if not plan.obstacles and (found := run_fused(key, plan.token, backend, work, arrays, types)):
        return found
    # Later calls can still skip the checks.
    if key and (plan.obstacles or key in EXECUTABLES) and not plan.calls_user_code:
        keep(key, functools.partial(_in_stages, backend, plan.bare, [*arrays]))
    return _in_stages(backend, plan.bare, [*arrays], *arrays.values())


def _in_stages(backend: Backend, plan: Plan, names: list[str], *arrays: Array) -> Arrays:
    """Takes an executable's place in the cache, for work that cannot be fused whole."""
    return plan.labelled(backend.call(plan.score, dict(zip(names, arrays, strict=True))))


def public_function(definition: Definition) -> Callable[..., Any]:
    """The function through which users call a definition."""
    name = definition.name

    @functools.wraps(definition.formula)
    def function(y_true: ArrayLike, y_pred: ArrayLike, **options: Any) -> Any:
        run = None
        if not (options or is_compiling()):  # The commonest call has no options to spell.
            run = EXECUTABLES.get(signature(function, {"y_true": y_true, "y_pred": y_pred}))
        scores = run(y_true, y_pred) if run else _call(function, y_true, y_pred, options)
        if name in scores:
            return scores[name]
        return {label[len(name) + 1 :]: score for label, score in scores.items()}

    written = inspect.signature(definition.formula)
    parameters = [p for p in written.parameters.values() if p.kind is not p.VAR_KEYWORD]
    parameters += [
        inspect.Parameter(option, inspect.Parameter.KEYWORD_ONLY, default=default)
        for option, default in definition.shared_options.items()
    ]
    vars(function).update(
        __signature__=written.replace(parameters=parameters), _xpmetrics=(function, definition)
    )
    # torch.compile allows each code object only a few graphs, and profilers show its name.
    plain = cast(FunctionType, function)
    plain.__code__ = plain.__code__.replace(co_name=name, co_qualname=name)
    name_for_compile(function)
    return function


def metric(
    family: type[Family] = Elementwise,
    *,
    greater_is_better: bool | None = False,
    centres_on_target: bool = False,
    arrays: tuple[str, ...] = (),
    **traits: Any,
) -> Callable[[Formula], Formula]:
    """Make a metric of a formula.

    The formula runs once for each set of its own options, on symbols in place of `y_true` and
    `y_pred`, and returns the score or a `recipe`. It never receives the family's options: its
    `**options` shows them to editors and type checkers. Those of its own options that are named in
    `arrays` are shaped like the weights, and reach it as symbols too.

    `traits` are further fields of its `Definition`. By default a loss is at least 0, and a score
    for which more is better is at most 1.
    """
    usual = {False: (0, math.inf), True: (-math.inf, 1), None: (-math.inf, math.inf)}
    traits.setdefault("bounds", usual[greater_is_better])

    def define(formula: Formula) -> Formula:
        definition = Definition(
            formula.__name__,
            formula,
            family,
            greater_is_better,
            centres_on_target,
            arrays,
            **traits,
        )
        BUILT_IN[definition.name] = definition
        BUILT_IN_FUNCTIONS.add(function := public_function(definition))
        function.__doc__ = help_for(definition)
        ARRAY_OPTIONS.update(family.arrays, arrays)
        return function  # type: ignore[return-value]

    return define
