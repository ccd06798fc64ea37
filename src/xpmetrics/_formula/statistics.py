"""The reductions a formula can ask for. Beneath them are its terms; above them, its finish."""

from . import symbolic as xp
from .symbolic import Symbol

# In the order of their rows in a summary. The additive kinds merge by plain addition.
ADDITIVE = ("weight", "negative_weight", "sum", "tally", "overall")
KINDS = (*ADDITIVE, "comoment", "centre", "max")

WEIGHT = xp.leaf("weight")
NEGATIVE_WEIGHT = xp.leaf("negative_weight")


def total(term: Symbol) -> Symbol:
    """The weighted sum over the scored elements."""
    return xp.operation("sum")(term)


def tally(term: Symbol) -> Symbol:
    """The sum over the scored elements, whatever their weights."""
    return xp.operation("tally")(term)


def overall(term: Symbol) -> Symbol:
    """The sum over every element, scored or not."""
    return xp.operation("overall")(term)


def mean(term: Symbol) -> Symbol:
    return total(term) / WEIGHT


def covariance(first: Symbol, second: Symbol) -> Symbol:
    return xp.operation("comoment")(first, second) / WEIGHT


def variance(term: Symbol) -> Symbol:
    """The population variance: exactly zero for a constant, at any offset."""
    return xp.maximum(covariance(term, term), 0)


def largest(term: Symbol) -> Symbol:
    return xp.operation("max")(term)


def smallest(term: Symbol) -> Symbol:
    return -largest(-term)
