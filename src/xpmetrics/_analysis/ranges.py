"""The values that a score can take, which is as far as an unbounded limit reaches."""

import math

from .._plan.request import Request


def range_of(request: Request, label: str) -> tuple[float, float]:
    """Of the result named `label`, which may be one of several that a metric gives."""
    definitions = {item.label: item.definition for item in request}
    owner, _, part = (label, "", "") if label in definitions else label.rpartition("/")
    if (definition := definitions.get(owner)) is None:
        return -math.inf, math.inf
    return (definition.part_bounds or {}).get(part, definition.bounds)
