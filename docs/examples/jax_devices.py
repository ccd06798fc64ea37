"""Train a linear model on Huber's loss and score it, with jitted steps that run on every device.

Needs JAX, and scikit-learn for the diabetes data. On a CPU, JAX is told to act as four devices.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, PartitionSpec
from sklearn.datasets import load_diabetes

import xpmetrics as xpm
from xpmetrics.jax import merge_devices

jax.config.update("jax_num_cpu_devices", 4)
mesh = Mesh(jax.devices(), ("data",))
rows, everywhere = PartitionSpec("data"), PartitionSpec()
BATCH, TRAINING = 16 * mesh.size, 72 * mesh.size

features, targets = (array.astype(np.float32) for array in load_diabetes(return_X_y=True))
features = np.column_stack([features / features.std(0), np.ones_like(targets)])


@jax.jit
@jax.shard_map(mesh=mesh, in_specs=(everywhere, rows, rows), out_specs=everywhere)
def train(parameters, x, y):
    def loss(parameters):
        return jax.lax.pmean(xpm.huber(y, x @ parameters, delta=50.0), "data")

    def descend(parameters, _):
        return parameters - 0.2 * jax.grad(loss)(parameters), None

    return jax.lax.scan(descend, parameters, length=300)[0]


parameters = train(jnp.zeros(features.shape[1]), features[:TRAINING], targets[:TRAINING])
features, targets = features[TRAINING:], targets[TRAINING:]
suite = xpm.Suite(["rmse", "mae", "r2"])


@jax.jit
@jax.shard_map(mesh=mesh, in_specs=(everywhere, everywhere, rows, rows, rows), out_specs=everywhere)
def step(state, parameters, x, y, is_real):
    prediction = x @ parameters
    here = suite.update(suite.init(y, prediction), y, prediction, mask=is_real)
    return suite.merge(state, merge_devices(suite, here, "data"))


# Padding gives every batch one shape, and the mask keeps the padding out of the scores.
padding = -len(targets) % BATCH
x, y = np.pad(features, [(0, padding), (0, 0)]), np.pad(targets, (0, padding))
is_real = np.arange(len(y)) < len(targets)

state = suite.init(jnp.zeros(BATCH), jnp.zeros(BATCH))
for start in range(0, len(y), BATCH):
    batch = slice(start, start + BATCH)
    state = step(state, parameters, x[batch], y[batch], is_real[batch])

prediction = jnp.asarray(features @ np.asarray(parameters))
in_one_call = xpm.evaluate(targets, prediction, ["rmse", "mae", "r2"])
for name, score in suite.compute(state).items():
    print(f"{name:5} on {mesh.size} devices {score:8.4f}   in one call {in_one_call[name]:8.4f}")
print(xpm.explain(targets, prediction, ["rmse", "mae", "r2"]))
