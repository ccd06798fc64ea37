"""Merging the states of several JAX devices, and LPIPS's networks."""

from collections.abc import Hashable

import jax
import jax.numpy as jnp

from ._metrics.vision.jax_networks import lpips_network
from ._streams.suite import Suite
from ._typing import Array, Arrays

__all__ = ["lpips_network", "merge_devices"]


def merge_devices(suite: Suite, state: Arrays, axis_name: Hashable) -> Arrays:
    """The merge of every device's state along a named axis, or a tuple of them, on every device.

    For use inside `shard_map` and `pmap`. The result holds the data of all devices, so it must not
    be merged across them again: call this once at the end, or on each batch's own state.
    """
    place, devices = jax.lax.axis_index(axis_name), jax.lax.axis_size(axis_name)

    def gathered(array: Array) -> Array:
        # Adding zeros is exact, and shard_map knows a sum to be replicated, but not a gather.
        alone = jnp.zeros_like(array, shape=(devices, *array.shape)).at[place].set(array)
        return jax.lax.psum(alone, axis_name)  # type: ignore[no-untyped-call]

    states = jax.tree.map(gathered, state)
    nothing = jax.tree.map(lambda stack: jnp.zeros_like(stack[0]), states)
    merged: Arrays = jax.lax.scan(lambda a, b: (suite.merge(a, b), None), nothing, states)[0]
    return merged
