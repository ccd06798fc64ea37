"""What a report's figure holds."""

import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot

import xpmetrics as xpm

pytestmark = [pytest.mark.backends("numpy"), pytest.mark.needs("matplotlib", "pandas")]


@pytest.fixture(autouse=True)
def no_window():
    pyplot.switch_backend("agg")
    yield
    pyplot.close("all")


def drawn(*inputs, **options):
    figure = xpm.describe(*inputs, **options).plot()
    figure.canvas.draw()
    return figure.axes


def test_few_points_are_dots_and_a_name_stays_text():
    truth = pd.Series([10, 200, 7], dtype="uint8", name=r"$\frac$")
    against, residuals, distribution = drawn(truth, [30, 100, np.nan])
    assert against.collections[0].get_offsets().tolist() == [[10, 30], [200, 100]]
    assert residuals.collections[0].get_offsets().tolist() == [[30, 20], [100, -100]]
    assert distribution.patches[0].get_data().values.sum() == 2
    assert "frac$" in against.get_xlabel()


def test_many_points_are_counted_and_none_is_lost(rng):
    truth, error = rng.normal(size=(2, 200_000))
    error[0] = 1e3
    against, residuals, distribution = drawn(truth, truth + error)[:3]
    mesh = against.collections[0]
    x, y = mesh.get_coordinates()[0, :, 0], mesh.get_coordinates()[:, 0, 1]
    expected, *_ = np.histogram2d(truth + error, truth, (y, x))
    # The greatest value of each axis lies on an edge, within rounding.
    assert np.abs(mesh.get_array() - expected).sum() <= 2
    assert mesh.get_array().sum() == residuals.collections[0].get_array().sum() == len(truth)
    beyond = len(truth) - distribution.patches[0].get_data().values.sum()
    assert 0 < beyond < 10 and f"({beyond} out of view)" in distribution.get_title()


@pytest.mark.parametrize("order", [(0, 1, 2), (2, 0, 1)], ids=["HWC", "CHW"])
def test_an_image_gets_an_error_map(rng, order):
    truth, prediction = rng.integers(0, 256, (2, 20, 30, 3), dtype=np.uint8)
    mask = rng.random((20, 30, 1)) < 0.9
    *images, valid = (x.transpose(order) for x in (truth, prediction, mask))
    shown = drawn(*images, mask=valid)[3].images[0].get_array()
    expected = np.sqrt(np.mean((prediction - truth.astype(float)) ** 2, axis=2))
    np.testing.assert_allclose(shown.filled(np.nan), np.where(mask[..., 0], expected, np.nan))


@pytest.mark.parametrize("value", [0.0, 0.1, 1e30])
def test_constant_data_can_be_drawn(value):
    truth = np.full((80, 80), value)
    assert drawn(truth, 2 * truth)[0].collections[0].get_array().sum() == truth.size


def test_nothing_to_plot_is_refused():
    with pytest.raises(ValueError, match="nothing to plot"):
        xpm.describe([np.nan], [1.0]).plot()
