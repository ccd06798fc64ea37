"""JAX. Arrays may be traced or sharded, so placement is left to JAX and no device is named."""

from collections.abc import Callable
from functools import cache, partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from .._typing import Array, Shape
from .base import STANDARD_DTYPES, Backend, Result, Uncached


# Unused arguments are kept because they decide the device of a result that is all zeros.
@partial(jax.jit, static_argnums=(0, 1), keep_unused=True)
def _jitted(function: Callable[..., Result], backend: Backend, *trees: Any) -> Result:
    return function(backend, *trees)


@jax.custom_jvp
def _abs(array: Array) -> Array:
    return jnp.abs(array)


_abs.defjvps(lambda tangent, _, array: tangent * jnp.sign(array))  # JAX's own is 1 at zero.


class JaxBackend(Backend):
    name = "JAX"

    def __init__(self, x64: bool) -> None:
        super().__init__(jnp, None, [name for name in STANDARD_DTYPES if x64 or "64" not in name])

    def call(self, function: Callable[..., Result], *trees: Any) -> Result:
        if isinstance(function, Uncached):
            return super().call(function, *trees)
        return _jitted(function, self, *trees)  # type: ignore[no-any-return]

    def is_recorded(self, array: Array) -> bool:
        return True

    def has_values(self, array: Array) -> bool:
        return not isinstance(array, jax.core.Tracer)

    def to_numpy(self, array: Array) -> Array:
        return np.asarray(array)

    def detach(self, array: Array) -> Array:
        return jax.lax.stop_gradient(array)

    def zeros(self, shape: Shape, like: Array) -> Array:
        # Inside shard_map these vary over the mesh as `like` does, which a scan's carry needs.
        return jnp.broadcast_to(jnp.zeros_like(like, self.work_dtype, shape=()), shape)

    def max(self, array: Array, axes: int) -> Array:
        # On the CPU, the maximum of a long array drops NaN.
        has_nan = jnp.any(self._flatten(jnp.isnan(array), axes), axis=-1)
        return jnp.where(has_nan, jnp.nan, super().max(array, axes))

    def abs(self, array: Array) -> Array:
        return _abs(array)


_with_precision = cache(JaxBackend)


def backend_of(array: Any) -> Backend:
    return _with_precision(jax.dtypes.canonicalize_dtype(np.float64) == np.float64)
