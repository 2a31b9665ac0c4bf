import csv
import gzip

import numpy as np
import openpyxl
import polars as pl
import pytest

from kmeans_accel.files import open_table, write_labels

TYPED = ',id,x,x,note\n0,0001,1.50,1e3,"a, ""b""\nc"\n1,0002,NA, 2 ,=1+1\n2,0003,3,,café\n'
LABELS = np.array([1, -1, 0], np.int32)


def labelled(source, name, **options):
    target = source.with_name(name)
    with open_table(source) as table:
        write_labels(table, LABELS, target, **options)
    return target


def cells_of(path):
    with path.open(newline="", encoding="utf-8") as file:
        return list(csv.reader(file))


def test_csv_output_has_every_cell_as_typed_and_a_label(put):
    source = put(TYPED)
    rows = zip(cells_of(source), ["cluster", "1", "", "0"], strict=True)
    assert cells_of(labelled(source, "it's [a]*.csv")) == [[*row, label] for row, label in rows]


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("out.csv", "x;y;cluster\n1,5;2;1\n3;4;\n5;6;0\n"),
        ("out.TSV", "x\ty\tcluster\n1,5\t2\t1\n3\t4\t\n5\t6\t0\n"),
        ("out.csv.gz", "x;y;cluster\n1,5;2;1\n3;4;\n5;6;0\n"),
    ],
)
def test_text_output_keeps_semicolons_and_drops_notes(put, name, expected):
    content = labelled(put("Title\n\nx;y\n1,5;2\n3;4\n \n5;6\n\nA note\n"), name).read_bytes()
    assert (gzip.decompress(content) if name.endswith("gz") else content).decode() == expected


def test_parquet_output_keeps_cells_and_has_null_for_no_label(put):
    frame = pl.read_parquet(labelled(put(TYPED), "out.parquet"))
    assert frame.columns == ["column1", "id", "x", "x_4", "note", "cluster"]
    assert frame["id"].to_list() == ["0001", "0002", "0003"]
    assert frame["cluster"].to_list() == [1, None, 0]


def test_parquet_keeps_its_types(tmp_path):
    frame = pl.DataFrame({'a"b': pl.Series([1, 2, 3], dtype=pl.Int8), "list": [[1.5]] * 3})
    frame.write_parquet(tmp_path / "data.parquet")
    written = pl.read_parquet(labelled(tmp_path / "data.parquet", "out.parquet"))
    assert written.drop("cluster").equals(frame) and written['a"b'].dtype == pl.Int8


def test_npy_output_is_the_labels_alone(put):
    np.testing.assert_array_equal(np.load(labelled(put(TYPED), "out.npy")), LABELS, strict=True)


@pytest.mark.parametrize("dtype", [">f8", "f2", "f4"])
def test_an_array_can_be_written_as_a_table(tmp_path, dtype):
    np.save(tmp_path / "data.npy", np.array([[1.5, 2], [3, 4], [5, 6]], dtype))
    rows = cells_of(labelled(tmp_path / "data.npy", "out.csv"))
    assert rows[:2] == [["column1", "column2", "cluster"], ["1.5", "2.0", "1"]]


@pytest.mark.parametrize("name", ["data.parquet", "data.xlsx"])
def test_text_from_a_typed_file_never_becomes_a_formula(tmp_path, name):
    columns = {"=name": ["=1+1", "@SUM(A1)", "-2+3"], "x": [-1, -2, -4], "text": ["-5", "a=b", "-"]}
    pl.DataFrame(columns).write_parquet(tmp_path / "data.parquet")
    book = openpyxl.Workbook()
    for row in [list(columns), *zip(*columns.values(), strict=True)]:
        book.active.append(row)
    for cell in book.active["A"]:
        cell.data_type = "s"
    book.save(tmp_path / "data.xlsx")
    assert cells_of(labelled(tmp_path / name, "out.csv")) == [
        ["'=name", "x", "text", "cluster"],
        ["'=1+1", "-1", "-5", "1"],
        ["'@SUM(A1)", "-2", "a=b", ""],
        ["'-2+3", "-4", "-", "0"],
    ]


def test_an_existing_cluster_column_is_never_replaced(put):
    source = put("x,Cluster\n1,a\n2,b\n5,c\n")
    with pytest.raises(ValueError, match="already has a column 'cluster'"):
        labelled(source, "out.csv")
    assert cells_of(labelled(source, "out.csv", label="k3"))[0] == ["x", "Cluster", "k3"]


def test_the_input_is_never_written_over(put):
    source = put(TYPED)
    with pytest.raises(ValueError, match="input"):
        labelled(source, source.name)
    assert source.read_text(encoding="utf-8") == TYPED


@pytest.mark.parametrize("n", [2, 4])
def test_a_failed_write_leaves_the_old_file_and_no_other(put, tmp_path, n):
    old = put("old", "out.csv")
    with pytest.raises(ValueError, match="labels"):
        labelled(put("x\n" + "1\n" * n), "out.csv")
    assert old.read_text() == "old"
    assert sorted(path.name for path in tmp_path.iterdir()) == ["data.csv", "out.csv"]


def test_labels_stay_with_their_rows_in_a_file_that_is_read_in_parallel(put, tmp_path):
    n = 400_000
    source = put("x,pad\n" + "".join(f'{i},"{"." * 80}\n{i},"\n' for i in range(n)))
    with open_table(source) as table:
        np.testing.assert_array_equal(table.numbers([0])[:, 0], np.arange(n))
        write_labels(table, np.arange(n, dtype=np.int32), tmp_path / "out.csv")
    frame = pl.read_csv(tmp_path / "out.csv")
    assert frame["x"].to_list() == frame["cluster"].to_list() == list(range(n))


@pytest.mark.parametrize(
    "content",
    [
        'x,note\n1,50%b\n2,\n3,"a,b"',
        '\ufeffx,note\r\n1,50%b\r\n2,\r\n3,"a,b"\r\n',
        'x,note\n1,50%b,\n2,,\n3,"a,b",""\n',
        'x,note\n1,50%b\n\n2,\n3,"a,b"\n',
        'x,note\n1,50%b,\n2,\n3,"a,b"\n',
        'Title\n\nx,note\n1,50%b\n2,\n3,"a,b"\n\n',
    ],
)
def test_labels_land_in_their_own_column_however_the_lines_end(put, content):
    expected = 'x,note,cluster\n1,50%b,1\n2,,\n3,"a,b",0\n'
    assert labelled(put(content), "out.csv").read_bytes().decode() == expected


@pytest.mark.parametrize("block", [1, 7, 1000])
@pytest.mark.parametrize(
    "body",
    [
        '1,"a\nb,\n"\n2,\n3,"""c""\n\nd"',
        '1,5" wide\n2,"a\nb"\n3,7" wide\n',
        '1,5" wide\n2,\n3,7" wide\n',
        '1,"a\nb",\n2,""\n3,c\n',
    ],
)
def test_labels_follow_rows_whose_cells_hold_line_feeds_and_quotes(put, monkeypatch, block, body):
    monkeypatch.setattr("kmeans_accel.files.lines._BLOCK", block)
    source = put("x,note\n" + body)
    rows = zip(cells_of(source), ["cluster", "1", "", "0"], strict=True)
    assert cells_of(labelled(source, "out.csv")) == [[*row[:2], label] for row, label in rows]
