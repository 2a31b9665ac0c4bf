import datetime
import decimal

import numpy as np
import polars as pl
import pytest

from kmeans_accel.files.table import connect


def test_parquet_columns_are_chosen_by_type_and_content(read, tmp_path):
    path = tmp_path / "data.parquet"
    pl.DataFrame(
        {
            "id": [1, 2, 3],
            "x": pl.Series([0.5, None, 2.5], dtype=pl.Float32),
            "price": [decimal.Decimal("1.25")] * 3,
            "spelled": ["1,5", "2", "3,25"],
            "kind": ["a", "b", "c"],
            "day": [datetime.date(2021, 1, 1)] * 3,
        }
    ).write_parquet(path)
    features = read(path)
    assert features.X.tolist() == [[0.5, 1.25, 1.5], [2.5, 1.25, 3.25]]
    assert features.left_out == {"id": "an ID", "kind": "text", "day": "holds DATE"}


def test_a_file_name_is_no_pattern_and_a_folder_name_no_column(read, tmp_path):
    folder = tmp_path / "year=2021"
    folder.mkdir()
    for name, x in ("it's [a]*?$1", 1.5), ("it's aXY$1", 9.5):
        with (folder / f"{name}.parquet").open("wb") as file:
            pl.DataFrame({"a\"b'; --": [x]}).write_parquet(file)
    features = read(folder / "it's [a]*?$1.parquet")
    assert (features.columns, features.X.tolist()) == (["a\"b'; --"], [[1.5]])


def test_an_infinite_value_is_named_with_its_row(read, tmp_path):
    pl.DataFrame({"x": [1.0, np.inf, 2.0]}).write_parquet(tmp_path / "data.parquet")
    np.save(tmp_path / "data.npy", [1.0, np.inf, 2.0])
    for name in "data.parquet", "data.npy":
        with pytest.raises(ValueError, match=r"row 2, column .*'inf'"):
            read(tmp_path / name)


def test_duckdb_downloads_no_extension(tmp_path):
    settings = "current_setting('autoinstall_known_extensions'), "
    settings += "current_setting('autoload_known_extensions')"
    assert connect(tmp_path, None).sql(f"SELECT {settings}").fetchall() == [(False, False)]


@pytest.mark.parametrize("dtype", ["f4", ">f8", "u1"])
def test_an_array_stays_mapped_in_its_own_dtype_with_every_column(read, tmp_path, dtype):
    X = np.arange(40).reshape(2, 20).T.astype(dtype)
    np.save(tmp_path / "data.npy", X)
    features = read(tmp_path / "data.npy")
    np.testing.assert_array_equal(features.X, X, strict=True)
    assert not features.X.flags.owndata and not features.X.flags.writeable


def test_rows_of_an_array_with_nan_are_set_aside(read, tmp_path):
    np.save(tmp_path / "data.npy", [[1, 2], [np.nan, 3], [4, 5]])
    features = read(tmp_path / "data.npy", columns=["column2", "column1"])
    assert (features.X.tolist(), features.n_missing) == ([[2, 1], [5, 4]], 1)


@pytest.mark.parametrize("array", [np.zeros((2, 2, 2)), np.zeros((0, 2)), ["a"], [None], [1j]])
def test_an_array_that_is_not_rows_of_numbers_is_refused(read, tmp_path, array):
    np.save(tmp_path / "data.npy", array)
    with pytest.raises(ValueError, match="of numbers"):
        read(tmp_path / "data.npy")


@pytest.mark.parametrize("name", ["data.npy", "data.parquet"])
@pytest.mark.parametrize("keep", [0, 20, -9])
def test_a_cut_off_file_is_refused(read, put, tmp_path, name, keep):
    np.save(tmp_path / "data.npy", np.ones((9, 2)))
    pl.DataFrame({"x": [1.5]}).write_parquet(tmp_path / "data.parquet")
    with pytest.raises(ValueError, match="cut off"):
        read(put((tmp_path / name).read_bytes()[:keep], name))
