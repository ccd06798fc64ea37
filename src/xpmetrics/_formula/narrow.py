"""The error of a formula in float32: which reductions may use it, and when it has failed them.

A term qualifies if no subtraction follows a rounding and no comparison depends on one. Terms of one
sign then cannot cancel, so only their range is left to doubt, and the totals show that.
"""

import math
from collections.abc import Sequence
from functools import reduce
from typing import NamedTuple

from . import graph
from . import symbolic as sym
from .graph import Node
from .symbolic import Symbol
from .terms import Terms

NARROW_FLOATS = ("float16", "bfloat16", "float32")
NARROW_DTYPES = ("bool", "uint8", "int8", "uint16", "int16", *NARROW_FLOATS)  # float32 holds these.
_MOST_ROUNDINGS = 5  # With as many again in a run of sums, that is 6e-7 at the very worst.
_LEAST_MEAN = 2.0**-45  # What underflow takes from a term, even under a root, is nothing beside it.
_LEAST_SURVIVING_SHARE = 0.8  # Of the squares, after centring.
_MOST_SHARED = 0.99  # Of two variances. Closer to 1, a correlation's gradient cancels.


class Error(NamedTuple):
    """A bound on the relative error of a value in float32, unless it leaves that range."""

    roundings: float  # Infinite if there is no bound.
    is_signed: bool = True
    may_vanish: bool = False  # Whether a product or quotient in it can underflow.


_UNBOUNDED = Error(math.inf)


def error_of(node: Node, args: Sequence[Error]) -> Error:
    """A node's error, from those of its arguments. A variable was rounded once, from float64."""
    most = max((x.roundings for x in args), default=0)
    total, may_vanish = sum(x.roundings for x in args), any(x.may_vanish for x in args)
    is_signed = any(x.is_signed for x in args)
    is_twice = len(args) == 2 and node.args[0] is node.args[1]
    match node.op:
        case "constant":
            return Error(0, node.value < 0)
        case "variable":
            return Error(1)
        case "operand" | "nonzero" | "negative":
            return Error(most, node.op != "nonzero", may_vanish)
        case "abs" | "sqrt":
            return Error(most if node.op == "abs" else most / 2 + 1, False, may_vanish)
        case "where" | "maximum" | "minimum" | "logical_and" | "logical_or" | "logical_not":
            return Error(most, is_signed, may_vanish)
        case "add" if is_twice or not (most and is_signed):
            return Error(most + 1, is_signed, may_vanish)
        case "subtract" if not most:
            return Error(1)
        case "multiply" | "divide":
            return Error(total + 1, is_signed and not is_twice, True)
        case op if op in graph.COMPARISONS:
            keeps_sign = graph.ZERO in node.args and not may_vanish and most < math.inf
            return Error(0, False) if keeps_sign or not most else _UNBOUNDED
    return _UNBOUNDED


def _hides_its_range(node: Node, errors: dict[Node, Error], weight: Node) -> bool:
    """Whether an underflow or an overflow beneath it could leave the totals without a trace."""
    may_vanish = any(errors[arg].may_vanish for arg in node.args)
    if node.op == "multiply":
        return may_vanish and weight not in node.args
    if node.op == "divide":  # A divisor that overflows would give zero.
        return may_vanish or bool(errors[node.args[1]].roundings)
    if node.op not in ("sqrt", "minimum", "maximum"):
        return False
    below = graph.walk(node.args)
    if node.op == "sqrt":  # A second root lifts what was lost above `_LEAST_MEAN`.
        return any(x.op == "sqrt" and errors[x].may_vanish for x in below)
    # These may pass on an infinity where the exact value is small, and would have been chosen.
    shrinking = (x for x in below if x.op in ("sqrt", "multiply", "divide"))
    return any(errors[arg].roundings for x in shrinking for arg in x.args)


def _errors(terms: Terms) -> dict[Node, Error]:
    errors: dict[Node, Error] = {}
    weight = terms.weight.node
    for node in sym.program(*terms.sums, *(x for term in terms.centred for x in term)).nodes:
        error = error_of(node, [errors[arg] for arg in node.args])
        error = error._replace(is_signed=False) if node is weight else error
        errors[node] = _UNBOUNDED if _hides_its_range(node, errors, weight) else error
    return errors


def can_narrow(terms: Terms) -> bool:
    """For a template's terms, whose constants are exact, on operands of NARROW_DTYPES."""
    errors = _errors(terms)
    weight, _, *sums = (errors[each.node] for each in terms.sums)
    return (
        not (terms.reduction.maxima or weight.roundings)
        and all(x.roundings <= _MOST_ROUNDINGS and not x.is_signed for x in sums)
        and all(not errors[x.high.node].roundings for x in terms.centred)
    )


def has_narrow_operands(terms: Terms, dtypes: Sequence[str]) -> bool:
    """Ids are only compared with small numbers, which no rounding of a larger id can equal."""
    pairs = zip(terms.operands, dtypes, strict=True)
    return all(dtype in NARROW_DTYPES or name == "group_ids" for name, dtype in pairs)


def is_doubtful(terms: Terms, totals: Sequence[Symbol]) -> Symbol:
    """From the totals of `terms.summands`: whether they overflowed, underflowed or cancelled."""
    errors, least = _errors(terms), _LEAST_MEAN * sym.maximum(totals[0], 1)
    sums, products = totals[: len(terms.sums)], totals[len(terms.sums) + len(terms.centred) :]
    fragile = [x for x, term in zip(sums, terms.sums, strict=True) if errors[term.node].may_vanish]
    fragile += [x for x, (i, j) in zip(products, terms.reduction.comoments, strict=True) if i == j]
    doubts = [~sym.isfinite(x) for x in totals] + [(totals[0] > 0) & (x < least) for x in fragile]
    moments = dict(zip(terms.reduction.comoments, terms.comoments(totals), strict=True))
    for (i, j), moment in moments.items():
        if i != j and (i, i) in moments and (j, j) in moments:
            doubts.append(moment * moment > _MOST_SHARED * moments[i, i] * moments[j, j])
    return reduce(sym.logical_or, doubts, terms.needs_recentring(totals, _LEAST_SURVIVING_SHARE))
