"""Score a fitted model on real data with each installed array library, then time a large call.

Needs scikit-learn, for the model and for the diabetes data that ships inside it.
"""

from importlib import import_module
from importlib.util import find_spec
from timeit import repeat

import numpy as np
from sklearn.datasets import load_diabetes
from sklearn.linear_model import LinearRegression
from sklearn.model_selection import train_test_split

import xpmetrics as xpm

METRICS = ["rmse", "mae", "bias", "r2", "mape"]
LIBRARIES = {"numpy": "numpy", "torch": "torch", "jax": "jax.numpy"}

features, progression = load_diabetes(return_X_y=True)
x_train, x_test, y_train, y_true = train_test_split(features, progression, random_state=0)
y_pred = LinearRegression().fit(x_train, y_train).predict(x_test)

print(f"A linear model of diabetes progression, scored on {len(y_true)} held-out patients\n")
print(f"{'':8}" + "".join(f"{name:>10}" for name in METRICS))
for library, namespace in LIBRARIES.items():
    if find_spec(library) is None:
        print(f"{library:8}  not installed")
        continue
    xp = import_module(namespace)
    scores = xpm.evaluate(xp.asarray(y_true), xp.asarray(y_pred), METRICS)
    print(f"{library:8}" + "".join(f"{float(score):10.4f}" for score in scores.values()))

truth, prediction = np.random.default_rng(0).random((2, 2**25), dtype=np.float32)
seconds = min(repeat(lambda: xpm.evaluate(truth, prediction, METRICS), number=1, repeat=3))
engine = "compiled engine" if find_spec("llvmlite") else "portable engine"
print(f"\nThe same metrics on {truth.size:,} values: {seconds * 1e3:.0f} ms ({engine})")
