"""A metric for each function that a formula may use."""

import xpmetrics as xpm
from xpmetrics._formula import graph


def _metric(name):
    def formula(xp, y_true, y_pred):
        binary = name in ("pow", "atan2", "maximum", "minimum")
        return getattr(xp, name)(*(y_true, y_pred)[: 1 + binary])

    return xpm.mean_metric(formula)


FUNCTIONS = {name: _metric(name) for name in graph.FUNCTIONS}
