"""Calls that `torch.compile` records whole, so that only their tensor operations are traced.

Dynamo then never reads this package's Python. Importing this module is itself done while tracing.
"""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch
from torch.fx.experimental.symbolic_shapes import guard_scalar

from .._typing import Arrays

_calls: list[tuple[Callable[..., Arrays], Any, Any]] = []
_result_keys: dict[str, tuple[str, ...]] = {}


def call_whole(function: Callable[..., Arrays], owner: Any, *arguments: Any) -> Arrays:
    """`function(owner, *arguments)`, for arguments made of tensors, constants and containers."""
    tensors: list[torch.Tensor] = []
    token = _remember(function, owner, _take_tensors(arguments, tensors))
    results = _run(token, *tensors)
    return dict(zip(_keys(token), results, strict=True))


def _take_tensors(value: Any, tensors: list[torch.Tensor]) -> Any:
    if isinstance(value, torch.Tensor | np.ndarray):
        tensors.append(torch.as_tensor(value))
        return ...
    if isinstance(value, dict):
        return {key: _take_tensors(item, tensors) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return tuple([_take_tensors(item, tensors) for item in value])
    return guard_scalar(value) if isinstance(value, int | float) else value


def _put_tensors(value: Any, tensors: Iterator[torch.Tensor]) -> Any:
    if isinstance(value, dict):
        return {key: _put_tensors(item, tensors) for key, item in value.items()}
    if isinstance(value, tuple):
        return tuple(_put_tensors(item, tensors) for item in value)
    return next(tensors) if value is ... else value


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def _remember(function: Callable[..., Arrays], owner: Any, constants: Any) -> str:
    _calls.append((function, owner, constants))
    return str(len(_calls) - 1)


@torch.compiler.allow_in_graph  # type: ignore[untyped-decorator]
def _run(token: str, *tensors: torch.Tensor) -> tuple[torch.Tensor, ...]:
    function, owner, constants = _calls[int(token)]
    results = function(owner, *_put_tensors(constants, iter(tensors)))
    _result_keys[token] = tuple(results)
    return tuple(results.values())


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def _keys(token: str) -> tuple[str, ...]:
    return _result_keys[token]
