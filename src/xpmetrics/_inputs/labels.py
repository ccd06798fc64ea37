"""Refusing labelled inputs that would pair the wrong elements if read by position."""

from collections.abc import Mapping
from itertools import combinations, product
from typing import Any

from .containers import AxisLabels, Contents


def check_labels(contents: Mapping[str, Contents], free_axes: Mapping[str, int]) -> None:
    """`free_axes` gives, per argument, an axis whose labels are its own."""
    labelled = [(name, item.array, item.labels) for name, item in contents.items() if item.labels]
    for (name, array, labels), (other, other_array, other_labels) in combinations(labelled, 2):
        free = {free_axes[key] % array.ndim for key in (name, other) if key in free_axes}
        for axis, other_axis in _facing_axes(labels, other_labels):
            ours, theirs = labels[axis], other_labels[other_axis]
            if (
                None not in (ours.dimension, theirs.dimension)
                and ours.dimension != theirs.dimension
            ):
                raise ValueError(
                    f"{name} has dimension {ours.dimension!r} where {other} has "
                    f"{theirs.dimension!r}; {_mend(name, labels, other, other_labels)}"
                )
            # Lengths that differ either broadcast or are refused with the shapes.
            paired = axis not in free and array.shape[axis] == other_array.shape[other_axis]
            if paired and (difference := _difference(ours, theirs)):
                raise ValueError(
                    f"{name} and {other} differ in their {ours.kind} along axis {axis} "
                    f"({difference}); align them (reindex_like, select), or pass .to_numpy() to "
                    "pair them by position"
                )


def _facing_axes(*labels: Mapping[int, AxisLabels]) -> list[tuple[int, int]]:
    """By position, unless names show that one leaves out an axis, as a mask may the channels."""
    first, second = ([each.dimension for each in axes.values()] for axes in labels)
    shared = [name for name in first if name is not None and name in second]
    in_order = shared == [name for name in second if name in shared]
    if len(shared) > 1 and in_order and shared in (first, second):
        return [(first.index(name), second.index(name)) for name in shared]
    return [(axis, axis) for axis in sorted(labels[0].keys() & labels[1].keys())]


def _mend(
    name: str, labels: Mapping[int, AxisLabels], other: str, other_labels: Mapping[int, AxisLabels]
) -> str:
    ours, theirs = ({each.dimension for each in axes.values()} for axes in (labels, other_labels))
    if ours == theirs:
        return f"match them with {other}.transpose(*{name}.dims)"
    if theirs < ours:
        return f"give it every dimension with {other}.broadcast_like({name})"
    return "rename one, or pass .to_numpy() to pair them by position"


def _difference(first: AxisLabels, second: AxisLabels) -> str | None:
    if first.values is not None and second.values is not None:
        same = _same(first.values, second.values)
        return None if same else f"{_start(first.values)} against {_start(second.values)}"
    for ours, theirs in product(first.coordinates, second.coordinates):
        is_pair = ours.name == theirs.name and ours.shape == theirs.shape
        if is_pair and not ours.variable.equals(theirs.variable):
            return f"in {ours.name!r}"
    return None


def _same(first: Any, second: Any) -> bool:
    if isinstance(first, list) or isinstance(second, list):
        return list(first) == list(second)
    return bool(first.equals(second))


def _start(values: Any) -> str:
    return ", ".join(map(str, values[:3])) + (", ..." if len(values) > 3 else "")
