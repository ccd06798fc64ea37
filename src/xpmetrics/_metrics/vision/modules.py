"""The PyTorch modules that a network runs, and the mode in which they score."""

import importlib
import sys
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from types import FunctionType, MethodType
from typing import Any

_LOCK = threading.Lock()
# By an object's id and an attribute's name: how many callers have set it, and what it was before.
_OVERRIDDEN: dict[tuple[int, str], tuple[int, Any]] = {}


def imported(module: str) -> Any:
    """A package that a ready network needs."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError(
            f"this network needs {error.name}; install xpmetrics[networks]", name=error.name
        ) from error


@contextmanager
def overridden(owners: Iterable[Any], name: str, value: Any) -> Iterator[None]:
    """Sets an attribute of each of `owners`. The last thread to leave restores it."""
    changed = []
    try:
        with _LOCK:
            for owner in owners:
                users, before = _OVERRIDDEN.get((id(owner), name), (0, getattr(owner, name, value)))
                if before != value:
                    _OVERRIDDEN[id(owner), name] = users + 1, before
                    changed.append(owner)
                    setattr(owner, name, value)
        yield
    finally:
        with _LOCK:
            for owner in changed:
                users, before = _OVERRIDDEN.pop((id(owner), name))
                if users > 1:
                    _OVERRIDDEN[id(owner), name] = users - 1, before
                else:
                    setattr(owner, name, before)


def modules_of(network: Any, depth: int = 3) -> list[Any]:
    """The network if it is a module; or else those that it names, as `lambda x: model(x)` does."""
    torch = sys.modules.get("torch")
    if torch is None or isinstance(network, torch.nn.Module):
        return [network] if torch else []
    if not depth or isinstance(network, type) or not callable(network):
        return []
    if isinstance(network, MethodType):
        named = [network.__self__, *getattr(network.__self__, "__dict__", {}).values()]
        named = named[:1] if isinstance(named[0], torch.nn.Module) else named
    elif isinstance(network, partial):
        named = [network.func, *network.args, *network.keywords.values()]
    elif isinstance(network, FunctionType):
        named = [*map(network.__globals__.get, network.__code__.co_names)]
        named += network.__defaults__ or ()
        for cell in network.__closure__ or ():
            with suppress(ValueError):  # A variable that has no value yet.
                named.append(cell.cell_contents)
    else:
        named = [*getattr(network, "__dict__", {}).values()]
    return [module for each in named for module in modules_of(each, depth - 1)]


def run(network: Any, images: Any) -> Any:
    """`network(images)` in evaluation mode, and with no graph unless the images need one."""
    if (torch := sys.modules.get("torch")) is None:
        return network(images)
    needs_graph = torch.is_grad_enabled() and getattr(images, "requires_grad", False)
    layers = [layer for module in modules_of(network) for layer in module.modules()]
    with torch.set_grad_enabled(needs_graph), overridden(layers, "training", False):
        return network(images)
