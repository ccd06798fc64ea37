"""The ways of naming metrics, and where their options go."""

from functools import partial

import numpy as np
import pytest

import xpmetrics as xpm

T, P = np.array([0.0, 0.0]), np.array([1.0, -3.0])


def test_names_and_functions_keep_their_order():
    scores = xpm.evaluate(T, P, ["mse", xpm.bias, "mae"])
    assert list(scores.items()) == [("mse", 5), ("bias", -1), ("mae", 2)]


def test_labels_and_partials():
    metrics = {"size": "mae", "worst": xpm.max_error, "high": partial(xpm.pinball, quantile=0.75)}
    assert xpm.evaluate(T, P, metrics) == {"size": 2, "worst": 3, "high": 1.25}


def test_an_option_goes_to_the_metrics_that_take_it():
    scores = xpm.evaluate(T, P, ["huber", "pinball", "mse"], delta=2.0, quantile=0.25)
    assert scores == {"huber": 2.25, "pinball": 0.75, "mse": 5}


def test_a_partial_keeps_its_own_option():
    metrics = {"own": partial(xpm.huber, delta=4.0), "shared": xpm.huber}
    assert xpm.evaluate(T, P, metrics, delta=2.0) == {"own": 2.5, "shared": 2.25}


def test_a_changed_option_is_never_served_an_earlier_kernel(backend, engine):
    t, p = backend.asarray(T), backend.asarray(P)
    for delta, right in [(1.0, 1.5), (2.0, 2.25), (1.0, 1.5)]:
        backend.assert_close(xpm.huber(t, p, delta=delta), right)


def test_a_label_is_only_text(backend, engine):
    label = '"}\n; %s {0} \\ <b>'
    scores = xpm.evaluate(backend.asarray(T), backend.asarray(P), {label: "mse", "a": "mae"})
    assert list(scores) == [label, "a"]
    backend.assert_close(scores[label], 5)


@pytest.mark.parametrize(
    ("metrics", "options", "message"),
    [
        (["rmes"], {}, "rmes"),
        ([], {}, "metrics"),
        ([np.mean], {}, "metric"),
        ([3], {}, "metric"),
        (["mse", "mae"], {"delta": 1.0}, "delta"),
        (["mse"], {"axes": 0}, "axes"),
        ([partial(xpm.huber, delta=1.0), partial(xpm.huber, delta=2.0)], {}, "huber"),
        ({"a": partial(xpm.mse, delta=1.0)}, {}, "delta"),
    ],
)
def test_refusals(metrics, options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        xpm.evaluate(T, P, metrics, **options)
