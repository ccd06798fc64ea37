"""A state as plain values that outlive the process, the backend and the release."""

import json
import math
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from .._backends import NUMPY, backend_of
from .._pipeline.identity import described_formulas, described_metrics
from .._pipeline.plan import Plan
from .._typing import Array, Arrays, Shape
from .states import home_of

VERSION = 1


def saved(plan: Plan, state: Arrays) -> dict[str, Any]:
    home = home_of(plan, state)
    arrays = {key: state[key] for key in sorted(state) if key != plan.marker}
    description = {
        "metrics": described_metrics(plan.request),
        "dtype": home.dtype_name(state[plan.marker]) if state else None,
        "arrays": {
            key: {"shape": list(array.shape), "holds": _holds(plan, key)}
            for key, array in arrays.items()
        },
    }
    values = {key: home.to_saved(array) for key, array in arrays.items()}
    return {"version": VERSION, "description": json.dumps(description), **values}


def loaded(plan: Plan, entries: Mapping[str, Any]) -> Arrays:
    """The state in `entries`, on the host."""
    if not isinstance(entries, Mapping):
        raise TypeError(
            f"the saved state is a {type(entries).__name__}; pass the dict that state_dict returned"
        )
    _require(entries, ["version"])
    version = np.asarray(entries["version"]).tolist()
    if version != VERSION:
        raise ValueError(
            f"the saved state has format version {version!r}, but this xpmetrics reads version "
            f"{VERSION}; upgrade xpmetrics"
        )
    _require(entries, ["description"])
    metrics, dtype, layouts = _description(entries["description"])
    ours = described_metrics(plan.request)
    if list(metrics.items()) != list(ours.items()):
        raise ValueError(
            f"the saved state was made for {_spelled(metrics)}, but this accumulator is for "
            f"{_spelled(ours)}; make it with the same metrics, in the same order, and options"
        )
    if dtype is None:
        return {}
    _require(entries, layouts)
    prefixes = {key.partition("/")[0] + "/" for key in layouts}
    if prefixes != {each.prefix for each in plan.passes} or any(
        holds != _holds(plan, key) for key, (_, holds) in layouts.items()
    ):
        raise ValueError(
            f"the saved state holds other statistics than {_spelled(ours)} needs: a formula has "
            "changed since it was saved; load it with the code that saved it, or score the data "
            "again"
        )
    state = {key: _array(key, entries[key], shape) for key, (shape, _) in layouts.items()}
    return state | {plan.marker: np.zeros((), dtype)}


def _holds(plan: Plan, key: str) -> list[str]:
    return described_formulas(plan.owner(key).meaning(key))


def _require(entries: Mapping[str, Any], keys: Iterable[str]) -> None:
    if missing := [key for key in keys if key not in entries]:
        raise ValueError(
            f"the saved state lacks {', '.join(map(repr, missing))}; pass all that state_dict "
            "returned"
        )


def _description(text: Any) -> tuple[dict[str, Any], Any, dict[str, tuple[Shape, list[str]]]]:
    try:
        parsed = json.loads(str(text))
        _spelled(parsed["metrics"])
        layouts = {key: (tuple(x["shape"]), x["holds"]) for key, x in parsed["arrays"].items()}
        return parsed["metrics"], parsed["dtype"] and np.dtype(parsed["dtype"]), layouts
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        raise ValueError(f"the saved state's description is damaged ({error!r})") from None


def _spelled(metrics: Mapping[str, Any]) -> str:
    spellings = []
    for label, entry in metrics.items():
        name = entry["metric"] if label == entry["metric"] else f"{label}: {entry['metric']}"
        options = ", ".join(f"{option}={value!r}" for option, value in entry["options"].items())
        spellings.append(f"{name}({options})" if options else name)
    return f"[{', '.join(spellings)}]"


def _array(key: str, value: Any, shape: Shape) -> Array:
    array = np.asarray((backend_of(value) or NUMPY).to_numpy(value))
    if array.dtype == np.uint8 and array.shape == (8 * math.prod(shape),):
        array = array.view("<f8").reshape(shape)
    elif array.size == 0 and 0 in shape:  # Nested lists forget the axes after an empty one.
        array = array.reshape(shape)
    if array.shape != shape:
        raise ValueError(
            f"the saved state is damaged: {key!r} has shape {array.shape}, but was saved with "
            f"shape {shape}"
        )
    return array.astype(np.float64, order="C")
