"""Data as users hold it: lists, masked arrays, data frames and labelled arrays."""

import datetime as dt
from importlib import import_module
from itertools import product

import numpy as np
import pytest

import xpmetrics as xpm
from tests.support import BACKENDS

assert_close = BACKENDS["numpy"].assert_close


@pytest.fixture
def pd():
    return import_module("pandas")


@pytest.fixture
def pl():
    return import_module("polars")


@pytest.fixture
def xr():
    return import_module("xarray")


def test_python_sequences():
    assert_close(xpm.mse([1, 2, 3], (1.0, 2.0, 6.0), weights=range(3), mask=[0, 1, 1]), 6)
    assert_close(xpm.mse([[1, 2], [3, 4]], [[1, 2], [3, 6]], axis=0), [0, 2])
    assert_close(xpm.mse(1, 3.0), 4)


@pytest.mark.parametrize("host", [list, np.array])
def test_host_data_follows_the_device_array(backend, engine, host):
    on_device = backend.asarray([1.0, 2.0, 6.0])
    keywords = {"weights": host([0.0, 1.0, 2.0]), "mask": host([True, True, True])}
    backend.assert_close(xpm.mse(host([1.0, 2.0, 3.0]), on_device, **keywords), 6)
    backend.assert_close(xpm.mse(on_device, host([1, 2, 3]), sample_weight=host([0, 1, 2])), 6)


@pytest.mark.parametrize(
    "host",
    [
        np.array([3.0, 2.0, 1.0])[::-1],
        np.array([1, 2, 3], ">f8"),
        np.frombuffer(np.array([1.0, 2.0, 3.0]).tobytes()),
        np.array([(1, 0), (2, 0), (3, 0)], "f8,u1")["f0"],
    ],
    ids=["reversed", "big-endian", "read-only", "field of a record"],
)
@pytest.mark.filterwarnings("error::UserWarning")
def test_odd_host_arrays_follow_too(backend, host):
    backend.assert_close(xpm.mse(host, backend.asarray([1.0, 2.0, 6.0])), 3)


def test_a_list_of_arrays_is_stacked_in_their_library(backend):
    rows = [backend.asarray([1.0, 2.0]), backend.asarray([3.0, 6.0])]
    backend.assert_close(xpm.mae([[0, 0], [0, 0]], rows, axis=1), [1.5, 4.5])
    backend.assert_close(xpm.mae([rows, rows], np.zeros((2, 2, 2))), 3)
    with pytest.raises(ValueError, match="padding"):
        xpm.mae([rows[0], rows[1][:1]], rows)


@pytest.mark.backends("torch")
def test_a_list_of_tensors_keeps_its_gradients(backend):
    rows = [backend.asarray([1.0, 2.0]).bfloat16().requires_grad_() for _ in range(2)]
    xpm.mse(np.zeros((2, 2)), rows).backward()
    assert rows[1].grad.tolist() == [0.5, 1]
    assert xpm.mae([0, 0], [rows[0][0], 4.0]).item() == 2.5
    with pytest.raises(TypeError, match="one library and device"):
        xpm.mae([rows[0], rows[1].to("meta")], rows)


def test_a_list_is_not_rounded_to_the_frameworks_default_dtype(backend):
    backend.assert_close(xpm.mae([0.1], backend.asarray([0.0])), 0.1)


@pytest.mark.backends(int64=False)
def test_a_host_integer_that_does_not_fit_the_device(backend):
    with pytest.raises((TypeError, ValueError), match="y_true"):
        xpm.mae(np.array([2**40]), backend.asarray([0], "int32"))


def test_a_masked_array_is_a_mask(backend, engine):
    t = np.ma.masked_equal([1.0, 2.0, -999.0], -999.0)
    backend.assert_close(xpm.mse(t, backend.asarray([1.0, 2.0, 3.0])), 0)


def test_the_masks_of_all_arguments_combine():
    def without(index, values):
        return np.ma.array(values, mask=np.arange(6) == index)

    score = xpm.sse(
        without(0, np.zeros(6)),
        without(1, np.arange(1.0, 7.0)),
        weights=without(2, np.ones(6)),
        mask=without(3, [True] * 5 + [False]),
    )
    assert_close(score, 25)


def test_a_masked_array_with_nothing_masked():
    assert_close(xpm.mse(np.ma.array([1.0, 2.0]), np.ma.array([1.0, 4.0])), 2)


def test_a_masked_column_beside_a_vector():
    assert_close(xpm.mse(np.ma.masked_equal([[1.0], [9.0]], 9.0), [3.0, 3.0]), 4)


def test_masked_arrays_in_lists():
    row = np.ma.masked_equal([1.0, -999.0], -999.0)
    assert_close(xpm.mae([row, np.ones(2)], [[2, 2], [2, 2]]), 1)
    assert_close(xpm.mae([(row,), (row,)], np.zeros((2, 1, 2))), 1)
    assert_close(xpm.mae(list(row), [3, 3]), 2)


def test_masked_and_empty_group_ids():
    ids = np.ma.array([0, 1], "uint64", mask=[False, True])
    assert_close(xpm.mae([0, 0], [1, 2], group_ids=ids, num_groups=2), [1, np.nan])
    assert_close(xpm.count([], [], group_ids=[], num_groups=2), [0, 0])


def test_integers_are_not_rounded_to_fit_a_float():
    with pytest.raises(ValueError, match=r"y_pred.*round"):
        xpm.mae([0, 0], [1, 2**63 + 1])
    with pytest.raises(ValueError, match=r"y_train.*round"):
        xpm.mase([0], [0], y_train=np.ma.masked_equal([0, 2**60 + 1, 2**60], 0))
    assert_close(xpm.mae([0.5, 2**60, 1e30], [1.5, 2**60, 1e30]), 1 / 3)


@pytest.mark.needs("pandas", "polars")
@pytest.mark.parametrize("as_frame", [False, True])
@pytest.mark.parametrize("library", ["pandas", "polars"])
def test_a_missing_mask_or_id_selects_nothing(pd, pl, library, as_frame):
    def column(values):
        series = pd.Series(pd.array(values)) if library == "pandas" else pl.Series(values)
        return series.to_frame() if as_frame else series

    t, p = np.reshape([[0, 0], [1, 5]], (2, 2, 1) if as_frame else (2, 2))
    assert_close(xpm.mae(t, p, mask=column([True, None])), 1)
    assert_close(xpm.mae(t, p, group_ids=column([1, None]), num_groups=2), [np.nan, 1])
    assert_close(xpm.mae(t, p, weights=column([1, None])), np.nan)
    with pytest.raises(ValueError, match=r"y_true.*round"):
        xpm.mae(column([2**60 + 1, None]), p)


@pytest.mark.needs("pandas", "polars")
def test_a_frame_of_long_integers_and_floats(pd, pl):
    for library in (pd, pl):
        with pytest.raises(ValueError, match=r"y_true.*round"):
            xpm.mae(library.DataFrame({"a": [2**60 + 1], "b": [0.5]}), [[0, 0]])
        gaps = library.DataFrame({"a": [1, None], "b": [None, 0.5], "c": [1, 2]})
        assert_close(xpm.sse(gaps, np.zeros((2, 3)), nan_policy="omit"), 6.25)


@pytest.mark.needs("pandas", "polars")
def test_lone_columns_are_series_whatever_their_names(pd, pl):
    for first, second in product((pd, pl), repeat=2):
        t, p = first.DataFrame({"y": [1, 2]}), second.DataFrame({"yhat": [1, 4]})
        assert_close(xpm.mse(t, p, weights=second.DataFrame({"w": [1, 3]})), 3)
    with pytest.raises(ValueError, match="index"):
        xpm.mse(pd.DataFrame({"y": [1]}, ["a"]), pd.DataFrame({"yhat": [1]}, ["b"]))


def test_a_masked_history():
    history = np.ma.masked_equal([1.0, 3.0, -999.0, 4.0, 6.0], -999.0)
    assert_close(xpm.mase([0.0], [4.0], y_train=history), 2)


@pytest.mark.filterwarnings("ignore::PendingDeprecationWarning")
def test_a_matrix_is_not_multiplied_as_one():
    t, p = np.matrix([[0.0, 0.0], [0.0, 0.0]]), np.matrix([[1.0, 2.0], [3.0, 4.0]])
    assert_close(xpm.mse(t, p, axis=0), [5, 10])


@pytest.mark.needs("pandas")
class TestPandas:
    def test_series_whatever_their_names(self, pd):
        t, p = pd.Series([1, 2], ["a", "b"], name="y"), pd.Series([1.0, 4.0], ["a", "b"], name="p")
        assert_close(xpm.mse(t, p), 2)
        assert_close(xpm.mse(t, np.array([1.0, 4.0])), 2)
        assert_close(xpm.mse(t, p.to_frame()), 2)

    def test_frames_of_mixed_dtypes(self, pd):
        t = pd.DataFrame({"a": [1, 2], "b": [0.5, 1.5], "c": [True, False]})
        assert_close(xpm.mse(t, t + 2, axis=0, sample_weight=t["a"]), [4, 4, 4])

    def test_float32_stays_float32(self, pd):
        t = pd.Series([1, 2], dtype="float32")
        assert_close(xpm.mse(t, t + 2), 4, dtype="float32")

    @pytest.mark.parametrize("dtype", ["Int64", "Float64", "boolean"])
    def test_a_missing_value_is_nan(self, pd, dtype):
        t = pd.Series([1, None, 0], dtype=dtype)
        for holder in (t, t.to_frame(), t.array):
            assert_close(xpm.mse(holder, [3, 3, 2]), np.nan)
            assert_close(xpm.mse(holder, [3, 3, 2], nan_policy="omit"), 4)

    def test_nullable_integers_stay_exact(self, pd):
        t = pd.Series([2**60, 2**60 + 2], dtype="Int64")
        assert_close(xpm.mae(t, t + 1), 1)

    @pytest.mark.parametrize("argument", ["y_pred", "weights", "sample_weight", "mask"])
    def test_rows_in_another_order(self, pd, argument):
        t = pd.Series([1.0, 2.0, 3.0])
        with pytest.raises(ValueError, match=argument):
            xpm.mse(**{"y_true": t, "y_pred": t, argument: t[::-1]})

    def test_columns_in_another_order(self, pd):
        t = pd.DataFrame({"a": [1.0], "b": [2.0]})
        with pytest.raises(ValueError, match="column"):
            xpm.mse(t, t[["b", "a"]])

    def test_a_history_has_its_own_dates(self, pd):
        series = pd.Series([1.0, 3.0, 5.0, 7.0], pd.date_range("2020", periods=4))
        assert_close(xpm.mase(series[3:], series[3:] + 1, y_train=series[:3]), 0.5)

    @pytest.mark.parametrize("option", ["weights", "mask"])
    def test_a_series_lines_up_by_its_index(self, backend, pd, option):
        t = pd.DataFrame([[1.0, 2], [3, 4]], ["x", "y"], ["a", "b"])
        p = backend.asarray(np.zeros((2, 2)))
        for values, expected in [
            ({"x": 1, "y": 0}, 1.5),
            ({"y": 1, "x": 0}, 3.5),
            ({"b": 1, "a": 0}, 3),
            ({"z": 1, "y": 0, "x": 1}, 1.5),
        ]:
            backend.assert_close(xpm.mae(t, p, **{option: pd.Series(values)}), expected)
        assert_close(xpm.mae(t.a, [0, 0], **{option: pd.Series({"y": 1, "x": 0})}), 3)
        rows = pd.Series([0, 1])
        assert_close(xpm.mae(t.reset_index(drop=True), 0 * t.to_numpy(), **{option: rows}), 3.5)

    def test_weights_of_a_whole_table_serve_a_split(self, pd):
        table = pd.DataFrame({"y": [1.0, 2, 3, 4], "w": pd.array([1, None, 5, 3])})
        assert_close(xpm.mae(table.y[[3, 0]], [0, 0], weights=table.w), 3.25)
        assert_close(xpm.mae(table.y[[3, 1]], [0, 0], mask=table.w), 4)

    def test_a_series_that_might_mean_two_things(self, pd):
        square, shuffled = pd.DataFrame(np.eye(2)), pd.Series([1.0, 2], [1, 0])
        for t, weights in [
            (square, pd.Series([1, 0])),
            (shuffled, pd.Series([1, 0])),
            (pd.DataFrame(np.ones((3, 2)), [2, 0, 1], [1, 2]), pd.Series([1, 0, 2])),
            (shuffled.reset_index(drop=True), pd.Series([1, 0, 2])),
            (shuffled, pd.Series([1, 0], [0, 0])),
        ]:
            with pytest.raises(ValueError, match="weights"):
                xpm.mae(t, t, weights=weights)

    def test_text_and_dates(self, pd):
        for column in (pd.Series(["1", "2"]), pd.Series(pd.date_range("2020", periods=2))):
            with pytest.raises((TypeError, ValueError), match="y_true"):
                xpm.mse(column, [1.0, 2.0])


@pytest.mark.needs("polars")
class TestPolars:
    def test_series_and_frames(self, pl):
        assert_close(xpm.mse(pl.Series("y", [1, 2]), pl.Series("p", [1.0, 4.0])), 2)
        t = pl.DataFrame({"a": [1, 2], "b": [0.5, 1.5]})
        assert_close(xpm.mse(t, t + 2, axis=0), [4, 4])
        assert_close(xpm.mse(pl.Series(np.ones((3, 2))), np.zeros((3, 2)), axis=0), [1, 1])

    @pytest.mark.parametrize("values", [[1, None, 0], [1.0, None, 0.0], [True, None, False]])
    def test_a_missing_value_is_nan(self, pl, values):
        assert_close(xpm.mse(pl.Series(values), [3.0, 3.0, 2.0]), np.nan)
        assert_close(xpm.mse(pl.Series(values), [3.0, 3.0, 2.0], nan_policy="omit"), 4)

    def test_columns_in_another_order(self, pl):
        t = pl.DataFrame({"a": [1.0], "b": [2.0]})
        with pytest.raises(ValueError, match="column"):
            xpm.mse(t, t.select("b", "a"))

    @pytest.mark.parametrize("beside", [1, 0.5, True, None])
    def test_columns_that_hold_no_numbers(self, pl, beside):
        times = [dt.date(2020, 1, 1), dt.datetime(2020, 1, 1), dt.timedelta(1), dt.time(1)]
        texts = [pl.Series(["1"], dtype=d) for d in (pl.String, pl.Categorical, pl.Enum(["1"]))]
        for column in (*(pl.Series([x]) for x in times), *texts):
            frame = pl.DataFrame({"d": column} | ({"y": [beside]} if beside else {}))
            zeros = np.zeros(frame.shape)
            for t, p in [
                (frame, zeros),
                ([frame], [zeros]),
                (frame.to_struct(), zeros),
                (frame.to_struct("s").to_frame(), zeros),
                (column, [0]),
            ]:
                with pytest.raises(TypeError, match=r"y_true.*only real numbers"):
                    xpm.mae(t, p)

    def test_text(self, pl):
        with pytest.raises((TypeError, ValueError), match="y_true"):
            xpm.mse(pl.Series(["1", "2"]), [1.0, 2.0])


@pytest.mark.needs("pyarrow")
class TestArrow:
    @pytest.fixture
    def pa(self):
        return import_module("pyarrow")

    def test_columns_go_by_name(self, pa):
        table = pa.table({"a": [1, 2], "b": [10.5, 20]})
        assert_close(xpm.mae(table, np.zeros((2, 2)), axis=0), [1.5, 15.25])
        assert_close(xpm.mae(table.select(["a"]), table.select(["b"])), 13.75)
        for t in (table, table.to_batches()[0]):
            with pytest.raises(ValueError, match="differ in their column_names"):
                xpm.mae(t, t.select(["b", "a"]))

    @pytest.mark.parametrize("values", [[1, None, 0], [1.0, None, 0.0], [True, None, False]])
    def test_a_missing_value_is_nan(self, pa, values):
        for t in (pa.array(values), pa.chunked_array([values]), pa.table({"y": values})):
            assert_close(xpm.mse(t, [3, 3, 2]), np.nan)
            assert_close(xpm.mse(t, [3, 3, 2], nan_policy="omit"), 4)
        assert_close(xpm.mae([0, 0, 0], [1, 2, 4], mask=pa.array(values)), 1)

    def test_a_stream_whose_columns_change_order(self, pa):
        table, stream = pa.table({"a": [1], "b": [2]}), xpm.Accumulator("mae", axis=0)
        stream.update(table, table)
        with pytest.raises(ValueError, match="differ in their column_names"):
            stream.update(*[table.select(["b", "a"])] * 2)

    def test_columns_that_one_array_cannot_hold(self, pa):
        with pytest.raises(TypeError, match="y_true has the column 'd'"):
            xpm.mae(pa.table({"y": [1], "d": [dt.date(2020, 1, 1)]}), [[0, 0]])
        with pytest.raises(ValueError, match=r"y_true.*round"):
            xpm.mae(pa.table({"a": [2**60 + 1], "b": [0.5]}), [[0, 0]])


@pytest.mark.needs("dask", "pandas", "pyarrow")
def test_columns_of_a_dask_frame_in_another_order(pd):
    t = import_module("dask.dataframe").from_pandas(pd.DataFrame({"a": [1.0], "b": [2.0]}))
    with pytest.raises(ValueError, match="differ in their columns"):
        xpm.mae(t, t[["b", "a"]])


@pytest.mark.needs("netCDF4")
@pytest.mark.filterwarnings("ignore:numpy.ndarray size changed")
def test_a_netcdf_variable_is_unpacked_and_masked(tmp_path):
    values = np.ma.masked_equal([280.5, 0, 281.25], 0)
    with import_module("netCDF4").Dataset(tmp_path / "packed.nc", "w") as file:
        file.createDimension("x", 3)
        variable = file.createVariable("t", "i2", "x", fill_value=-32767)
        variable.setncatts({"scale_factor": 0.25, "add_offset": 270.0})
        variable[:] = values
        assert xpm.evaluate(variable, values.data, ["mae", "count"]) == {"mae": 0, "count": 2}
        assert xpm.mae([variable, variable], [values.data] * 2) == 0


@pytest.mark.needs("PIL")
class TestPillow:
    @pytest.fixture
    def grey(self):
        return import_module("PIL.Image").fromarray(np.uint8([[255, 0, 255, 255]]))

    @pytest.mark.parametrize("mode", ["P", "PA", "HSV", "LAB", "RGBX"])
    def test_modes_whose_numbers_are_no_intensities(self, grey, mode):
        image = grey.convert("RGB").convert(mode)
        for t in (image, [image], [[image]]):
            with pytest.raises(ValueError, match=rf"y_true.*mode '{mode}'.*convert\('RGB'\)"):
                xpm.mae(t, t)

    @pytest.mark.parametrize("modes", [("1", "L"), ("RGB", "YCbCr"), ("RGBA", "CMYK")], ids=str)
    def test_modes_that_differ(self, grey, modes):
        first, second = map(grey.convert, modes)
        for t, p in ((first, second), ([first], [second]), ([first, second], [first, second])):
            with pytest.raises(ValueError, match="one mode"):
                xpm.mae(t, p)

    def test_modes_that_compare(self, grey):
        for mode in ("L", "I", "F", "I;16"):
            assert xpm.mae(grey, grey.convert(mode)) == 0
        assert xpm.psnr([grey.convert("RGB")], [grey.convert("RGB")], layout="NHWC") == np.inf

    def test_a_palette_may_name_groups(self, grey):
        ids = grey.point(lambda x: x > 0).convert("P")
        assert_close(xpm.mae(grey, np.zeros((1, 4)), group_ids=ids, num_groups=2), [0, 255])

    def test_one_bit(self, backend, engine, grey):
        bits, ones = grey.convert("1"), backend.asarray(np.ones((1, 4)))
        backend.assert_close(xpm.mae(bits, ones), 0.25)
        for option in ("mask", "weights"):
            backend.assert_close(xpm.mae([[2.0, 9, 3, 7]], ones, **{option: bits}), 3)


@pytest.mark.needs("xarray")
class TestXarray:
    @pytest.fixture
    def field(self, xr):
        return xr.DataArray([[1.0, 2.0], [3.0, 4.0]], {"lat": [0, 30], "lon": [10, 20]})

    def test_matching_labels(self, field):
        assert_close(xpm.mse(field, (2 * field).rename("forecast"), axis=0), [5, 10])

    def test_dimensions_in_another_order(self, field):
        with pytest.raises(ValueError, match="y_pred"):
            xpm.mse(field, field.T)
        assert_close(xpm.mae(field, 2 * field, weights=field.T), 3)
        assert_close(xpm.mae(field, 2 * field, mask=(field == 2).T), 2)

    def test_variables_have_dimensions_too(self, field):
        with pytest.raises(ValueError, match="transpose"):
            xpm.mse(field.variable, field.variable.T)

    @pytest.mark.parametrize("option", ["weights", "mask"])
    def test_options_line_up_by_name(self, backend, field, option):
        for dimension, expected in (("lat", 2.5), ("lon", 5)):
            first = field[dimension].copy(data=[1.0, 0.0])
            for given in (first, first.variable, first.broadcast_like(field), first.to_series()):
                found = xpm.mse(field, backend.asarray(2 * field), **{option: given})
                backend.assert_close(found, expected)
        assert_close(xpm.mse(np.zeros((2, 2)), field, **{option: first.sum()}), 7.5)

    def test_lined_up_options_must_still_agree(self, field):
        for weights in (field.lon[::-1], field.lon.rename(lon="x"), field.expand_dims("member")):
            with pytest.raises(ValueError, match="weights"):
                xpm.mse(field, field, weights=weights)

    def test_a_mask_of_images_and_a_scale(self, xr, field):
        images, mask = field.expand_dims(channel=3), (field == 1).T
        assert_close(xpm.psnr(images, 2 * images, layout="CHW", data_range=10, mask=mask), 20)
        assert_close(xpm.mase(field, 2 * field, time_axis=0, scale=field.lon), 0.175)

    def test_other_coordinates(self, field):
        with pytest.raises(ValueError, match="y_pred"):
            xpm.mse(field, field.sortby("lat", ascending=False))

    def test_coordinates_that_are_no_index(self, xr):
        latitudes = (("y", "x"), [[50.0, 51], [60, np.nan]])
        grid = xr.DataArray(np.eye(2), {"lat": latitudes, "member": 0}, ("y", "x"))
        assert_close(xpm.mse(grid, (grid + 2).assign_coords(member=1)), 4)
        assert_close(xpm.mse(grid, grid + 2, weights=grid[:1]), 4)
        with pytest.raises(ValueError, match=r"y_pred.*'lat'"):
            xpm.mse(grid, grid[::-1])

    def test_an_index_outranks_other_coordinates(self, field):
        issued = [field.assign_coords(issued=("lat", [day, day])) for day in (1, 2)]
        assert_close(xpm.mse(*issued), 0)

    def test_attributes_that_change_nothing(self, field):
        attrs = {"scale_factor": 1.0, "add_offset": 0.0, "_FillValue": -999, "units": "kelvin"}
        assert_close(xpm.mse(field.assign_attrs(attrs), field.assign_attrs(units="K")), 0)
        with pytest.raises(ValueError, match=r"y_true\[i\] is not decoded"):
            xpm.mse([field.assign_attrs(add_offset=1)], [field])

    def test_a_climatology_in_other_units(self, field):
        kelvin, normal = field.assign_attrs(units="K"), field.lat.assign_attrs(units="degree_C")
        with pytest.raises(ValueError, match="climatology has 'degree_C'"):
            xpm.anomaly_correlation(kelvin, kelvin, climatology=normal, axis=0)

    @pytest.mark.parametrize("labels", [[0.1, 0.5, 0.9], ["low", "middle", "high"]])
    def test_a_stream_whose_levels_change_order(self, xr, labels):
        bands = xr.DataArray([[1.0, 2, 9]], {"q": labels}, ("x", "q"))
        options = {"quantile_axis": 1, "quantiles": [0.1, 0.5, 0.9]}
        first, second = (xpm.Accumulator("pinball", **options) for _ in range(2))
        first.update([0.0], bands)
        second.load_state_dict(first.state_dict())
        for stream in (first, second):
            with pytest.raises(ValueError, match=r"labels its quantiles|differ in their coord"):
                stream.update([0.0], bands[:, ::-1])
            stream.update([0.0], bands)
            assert_close(stream.compute()["pinball"], 2.8 / 3)

    def test_levels_that_contradict_their_labels(self, xr):
        bands = xr.DataArray([[4.0, 0, -4]], {"q": [0.9, 0.5, 0.1]}, ("x", "q"))
        options = {"quantile_axis": -1, "level": 0.8}
        for each in (bands, bands.to_pandas()):
            with pytest.raises(ValueError, match="levels of those labels, in their order"):
                xpm.interval_width([0], each, quantiles=[0.1, 0.5, 0.9], **options)
            assert xpm.interval_width([0], each, quantiles=[0.9, 0.5, 0.1], **options) == 8

    def test_weights_that_broadcast(self, field):
        weights = field.lat.copy(data=[1.0, 0.0]).expand_dims("lon", axis=1)
        assert_close(xpm.mse(field, 2 * field, weights=weights), 2.5)
