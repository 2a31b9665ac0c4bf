import csv
import gzip
import io
import tracemalloc

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from kmeans_accel.files.lines import MAX_LINE
from kmeans_accel.files.table import MAX_COLUMNS

COLUMNS = ["length", "width", "mass"]


def saved(rows, delimiter=",", end="\n", **options):
    text = io.StringIO()
    csv.writer(text, delimiter=delimiter, lineterminator=end, **options).writerows(rows)
    return text.getvalue()


def respelled(rows, spell):
    return [rows[0], *([row[0], *(spell(float(c)) for c in row[1:4]), row[4]] for row in rows[1:])]


def european(value):
    return f"{value:,.2f}".translate(str.maketrans(",.", ".,"))


def total(rows, label):
    return [label, *(f"{sum(float(row[i]) for row in rows[1:]):.2f}" for i in (1, 2, 3)), ""]


FORMS = {
    "clean": saved,
    "bom": lambda rows: "\ufeff" + saved(rows),
    "crlf": lambda rows: saved(rows, end="\r\n"),
    "cr": lambda rows: saved(rows, end="\r"),
    "doubled line ends": lambda rows: saved(rows, end="\r\r\n"),
    "mixed line ends": lambda rows: saved(rows[:9], end="\r\n") + saved(rows[9:]),
    "no last line end": lambda rows: saved(rows).rstrip(),
    "semicolons": lambda rows: saved(rows, ";"),
    "tabs": lambda rows: saved(rows, "\t"),
    "bars": lambda rows: saved(rows, "|"),
    "all quoted": lambda rows: saved(rows, quoting=csv.QUOTE_ALL),
    "spaces around cells": lambda rows: saved(rows).replace(",", " , "),
    "spaces before quotes": lambda rows: saved(rows, quoting=csv.QUOTE_ALL).replace(",", ", "),
    "trailing delimiter": lambda rows: saved([[*row, ""] for row in rows]),
    "trailing delimiter in data": lambda rows: saved([rows[0], *([*r, ""] for r in rows[1:])]),
    "trailing delimiter in header": lambda rows: saved([[*rows[0], ""], *rows[1:]]),
    "leading empty column": lambda rows: saved([["", *row] for row in rows]),
    "dropped empty ends": lambda rows: saved([r[: 4 + (i % 2 == 0)] for i, r in enumerate(rows)]),
    "blank lines inside": lambda rows: saved(rows[:9]) + "\n  \n" + saved(rows[9:]),
    "blank line near the end": lambda rows: saved(rows[:-1]) + "\n" + saved(rows[-1:]),
    "separator rows": lambda rows: saved(rows) + ",,,,\n" * 500,
    "title": lambda rows: "Plants\n" + saved(rows),
    "title with commas": lambda rows: "Plants, measured, 2021\n\n" + saved(rows),
    "title as wide as the table": lambda rows: "a, b, c, d, e, f\n\n" + saved(rows),
    "padded title": lambda rows: "Plants,,,,\n,,,,\n" + saved(rows),
    "export details": lambda rows: "Year,2021\nRows,30\nBy,Ana\n\n" + saved(rows),
    "comments": lambda rows: "# plants\n# v2\n" + saved(rows),
    "sep line": lambda rows: "sep=;\n" + saved(rows, ";"),
    "group names": lambda rows: ",size,,weight,\n" + saved(rows),
    "code fence": lambda rows: "```csv\n" + saved(rows) + "```\n",
    "note": lambda rows: saved(rows) + "Measured in spring\n",
    "note apart": lambda rows: saved(rows) + "\nSource: a garden, 2021, and a, b, c, d",
    "note on two lines": lambda rows: saved(rows) + ',,,,\n"Measured\nin spring",,,,\n',
    "note beside": lambda rows: saved([[*r, "see 2" * (i == 5)] for i, r in enumerate(rows)]),
    "total": lambda rows: saved([*rows, total(rows, "Total")]),
    "total in another language": lambda rows: saved([*rows, total(rows, "Yhteensä")]),
    "unlabelled total": lambda rows: saved([*rows, total(rows, "")]),
    "total on top": lambda rows: saved([rows[0], total(rows, "All"), *rows[1:]]),
    "statistics": lambda rows: saved(rows) + "Average,1,2,3,\nMin,0,0,0,\nMax,4,5,6,\n",
    "decimal commas": lambda rows: saved(rows, ";").replace(".", ","),
    "quoted decimal commas": lambda rows: saved(respelled(rows, european)),
    "thousands commas": lambda rows: saved(respelled(rows, "{:,.2f}".format)),
    "thousands points": lambda rows: saved(respelled(rows, european), ";"),
    "thousands spaces": lambda rows: saved(respelled(rows, european), ";").replace(".", "\u202f"),
    "exponents": lambda rows: saved(respelled(rows, "{:.8E}".format)),
    "dollars": lambda rows: saved(respelled(rows, "${:,.2f}".format)),
    "euros": lambda rows: saved(respelled(rows, lambda v: european(v) + " €"), ";"),
    "accounting": lambda rows: saved(respelled(rows, lambda v: f"({-v})" if v < 0 else v)),
    "typographic minus": lambda rows: saved(rows).replace("-", "−"),
    "line break in a cell": lambda rows: saved([[*r[:4], r[4] + "\nx, y"] for r in rows]),
}


@pytest.mark.parametrize("form", FORMS)
def test_a_table_as_people_save_it_gives_the_clean_numbers(read, rows, values, form):
    features = read(FORMS[form](rows))
    assert features.columns == COLUMNS
    np.testing.assert_array_equal(features.X, values)
    assert features.n_missing == 0


@pytest.mark.parametrize("form", ["title", "note", "total", "unlabelled total", "statistics"])
def test_what_is_skipped_is_reported(read, rows, form):
    assert len(read(FORMS[form](rows)).notes) == 1


def test_without_a_header_the_first_row_is_data(read, rows, values):
    features = read(saved(rows[1:]))
    assert features.columns == ["column2", "column3", "column4"]
    np.testing.assert_array_equal(features.X, values)


@pytest.mark.parametrize(
    "header", [["0", "1", "2"], ["", "0", "1", "2"], ["place", "2019", "2020", "2021"]]
)
def test_counting_numbers_and_years_can_be_column_names(read, values, header):
    body = [[i, *row][-len(header) :] for i, row in enumerate(values / 10)]
    features = read(saved([header, *body]))
    assert features.columns == header[-3:]
    np.testing.assert_array_equal(features.X, values / 10)


@pytest.mark.parametrize("first", ["400,410,420,430", "2020,1990,2001,1950", "5.1,oops,1.4,0.2"])
def test_a_first_row_that_could_be_names_or_data_needs_an_option(read, first):
    content = first + "\n" + "3.5,1.5,2.5,0.5\n7.5,2.5,4.5,1.5\n" * 3
    with pytest.raises(ValueError, match=r"line 1 .*--header or --no-header"):
        read(content)
    assert read(content, header=True).columns == first.split(",")


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("1,2\n3,4\n", [[1, 2], [3, 4]]),
        ("1,2,3\n4,5,6\n7,8,9\n", [[1, 2, 3], [4, 5, 6], [7, 8, 9]]),
        ("0,1\n5,5\n9,2\n", [[0, 1], [5, 5], [9, 2]]),
        ("x\n1\n\n5\n", [[1], [5]]),
        ("7\n", [[7]]),
        ("Rows,3\n\nname,kind,x\na,b,1\nc,d,5\ne,,9\nf,g,2\n", [[1], [5], [9], [2]]),
        ("1,2\n1.5,1.8\n5,8\n1,0.6\n", [[1, 2], [1.5, 1.8], [5, 8], [1, 0.6]]),
        ("1950,2000\n1960,1990\n", [[1950, 2000], [1960, 1990]]),
        ("x,y\n1,2", [[1, 2]]),
        ("5,1;3,5\n4,9;3\n", [[5.1, 3.5], [4.9, 3]]),
        ("x,y\nNA,NA\n1,2\n", [[1, 2]]),
        ("NA,NA\n1,2\n", [[1, 2]]),
        ("name,x\nAna,30\nBo,41\nMax,25\n", [[30], [41], [25]]),
        ("grade,x\nAverage,3\nGood,9\nAverage,4\n", [[3], [9], [4]]),
        ("tags,x\na;b,1\nc;d,5\n", [[1], [5]]),
        ("x,y\n50%,1'200\n7.5 %,3-\n", [[0.5, 1200], [0.075, -3]]),
    ],
)
def test_tiny_tables_are_read(read, content, expected):
    np.testing.assert_array_equal(read(content).X, expected)


@pytest.mark.parametrize(
    ("content", "mark", "first"),
    [
        ("x;y\n1.234;7\n56;8\n", ",", 1234),
        ("x;y\n1.234;7\n56;8\n", ".", 1.234),
        ('x,y\n"1,234",7\n56,8\n', ".", 1234),
        ("x\ty\n1,234\t7\n56\t8\n", ",", 1.234),
        ("x\ty\n1.234\t7\n56\t8\n", ",", 1234),
    ],
)
def test_a_mark_that_could_be_decimal_or_thousands_needs_an_option(read, content, mark, first):
    with pytest.raises(ValueError, match=r"line 2, column 'x': '1.234' .*--decimal"):
        read(content)
    assert read(content, decimal=mark).X[0, 0] == first


def test_a_decimal_mark_is_found_far_down_the_file(read):
    features = read("x;y\n" + "3;4\n" * 30_000 + "1.234;2,5\n")
    np.testing.assert_array_equal(features.X[-1], [1234, 2.5])


@pytest.mark.parametrize(
    "cell", ["oops", "1.2.3", "12 cm", "#DIV/0!", "inf", "1_000", "1e999", "2,5"]
)
@pytest.mark.parametrize("row", [1, 17, 30])
def test_one_bad_cell_is_named_with_its_line_column_and_text(read, rows, cell, row):
    rows[row][2] = cell
    with pytest.raises(ValueError, match=f"line {row + 3}, column 'width': '{cell}'"):
        read("Plants\n\n" + saved(rows))


def test_line_numbers_count_blank_lines_and_line_breaks_in_cells(read):
    with pytest.raises(ValueError, match="line 7, column 'x': 'oops'"):
        read('x,note\n1,"a\nb"\n\n2,c\n  \noops,d\n4,e\n')


def test_a_bad_cell_is_found_far_down_the_file(read):
    with pytest.raises(ValueError, match="line 50002, column 'y': 'oops'"):
        read("x,y\n" + "1.5,2\n" * 50_000 + "1,oops\n3,4\n")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda text: "", "is empty"),
        (lambda text: text.splitlines()[0], "no rows"),
        (lambda text: "name,kind\na,b\nc,d\n", "no column of numbers"),
        (lambda text: text[:-12], "line 31 has 4 cells .* cut off"),
        (lambda text: text + "00", "line 32 has 1 cell .* cut off"),
        (lambda text: text + '0031,1,2,3,"te', "line 32 has a quoted cell"),
        (lambda text: text.replace("0009,", '0009,"'), "line 10 has a quoted cell"),
        (lambda text: text.replace("0009,", "0009,1,"), "line 10 has 6 cells"),
        (lambda text: text + text, "line 32, column 'length': 'length'"),
        (lambda text: text.replace("kind\n", "kind\n,cm,cm,g,\n"), "line 2, column 'length': 'cm'"),
        (lambda text: "x\n5,1\n4,9\n3,3\n", "line 2 has 2 cells"),
        (lambda text: "x,y\n5,1,3,5\n4,9,3,2\n", "line 2 has 4 cells"),
        (lambda text: text.encode("cp1252"), "--encoding"),
        (lambda text: text.encode("utf-16"), "--encoding"),
        (lambda text: text.encode("utf-16-le").replace(b"\xe9", b"e"), "--encoding"),
    ],
)
def test_a_faulty_file_gets_a_message_that_names_the_cause(read, rows, change, message):
    with pytest.raises(ValueError, match=message):
        read(change(saved(rows)))


def test_a_file_cut_off_in_its_first_text_cells_is_not_taken_to_end_in_a_note(read):
    with pytest.raises(ValueError, match="cut off"):
        read("kind,place,x,y\na,north,1,2\nb,south,3,4\nb,sou")


def test_subtotals_are_refused(read, rows):
    with pytest.raises(ValueError, match="line 12 is the sum of the rows above"):
        read(saved([*rows[:11], total(rows[:11], "North"), *rows[11:]]))


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_another_encoding_is_read_when_named(read, rows, encoding):
    assert "café" in read(saved(rows).encode(encoding), encoding=encoding, truth="kind").truth.names


def test_options_settle_the_delimiter_and_the_header(read):
    content = "1 2\n3 4\n  x   y\n  5   6\n 70  80\n"
    np.testing.assert_array_equal(read(content, delimiter=" ", skip_rows=2).X, [[5, 6], [70, 80]])


def test_gzip_is_read_and_a_cut_off_one_refused(read, put, rows, values):
    packed = gzip.compress(saved(rows).encode())
    np.testing.assert_array_equal(read(put(packed, "data.csv.gz")).X, values)
    with pytest.raises(ValueError, match="cut off"):
        read(put(packed[:-20], "data.csv.gz"))


@pytest.mark.parametrize("before", ["", "x\n" + "1\n" * 1000])
def test_an_endless_line_is_refused_in_little_memory(read, put, before):
    path = put(gzip.compress(before.encode()) + gzip.compress(b"1" * 2**20) * 2000, "data.csv.gz")
    tracemalloc.start()
    with pytest.raises(ValueError, match="line longer than"):
        read(path)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 5 * MAX_LINE


def test_too_many_columns_are_refused(read):
    with pytest.raises(ValueError, match="limit"):
        read((";".join("1" * (MAX_COLUMNS + 1)) + "\n") * 12)


def test_a_wide_table_is_read(read):
    X = np.random.default_rng(0).normal(size=(4, 3000))
    np.testing.assert_array_equal(read(saved(X.tolist())).X, X)


@settings(
    max_examples=25,
    deadline=None,
    derandomize=True,
    suppress_health_check=[HealthCheck.function_scoped_fixture],
)
@given(
    st.lists(
        st.tuples(st.floats(-1e30, 1e30), st.text('ab ,;"\n\t'), st.floats(-1e3, 1e3)),
        min_size=2,
        max_size=5,
    ),
    st.sampled_from(",;\t"),
)
def test_any_numbers_beside_any_text_come_back_exactly(read, body, delimiter):
    features = read(saved([["x", "text", "y"], *body], delimiter), columns=["x", "y"], decimal=".")
    np.testing.assert_array_equal(features.X, [[x, y] for x, _, y in body])


def test_dressed_numbers_are_read_far_down_and_in_many_columns(read):
    np.testing.assert_array_equal(
        read("x,y\n" + "1.5,2\n" * 9000 + "$3,NA\n4%,5\n").X[-1], [0.04, 5]
    )
    assert read(saved([["$1", "2_1"] * 60, ["$3", "2_2"] * 60]), header=False).X.tolist() == [
        [1] * 60,
        [3] * 60,
    ]


def test_a_text_files_name_is_no_pattern(read, put):
    put("x\n9\n", "it's aXY.csv")
    assert read(put("\ufeff1.5\n2.5\n", "it's [a]*?.csv")).X.tolist() == [[1.5], [2.5]]


def test_sparse_and_empty_first_rows_do_not_hide_the_header(read):
    features = read("x,y,z\n,,1\n,,\n1,2,4\n7,5,6\n")
    assert (features.columns, features.n_missing, features.notes) == (["x", "y", "z"], 2, [])


def test_one_year_over_a_column_could_be_its_name(read):
    with pytest.raises(ValueError, match="--header"):
        read("place,2019\na,5.5\nb,7.5\n")


@pytest.mark.parametrize("d", [1, 2])
def test_small_signed_numbers_are_not_taken_for_totals(read, d):
    for seed in range(10):
        X = np.random.default_rng(seed).integers(-2, 3, (300, d))
        X[-1] = X[:-1].sum(axis=0).clip(-4, 4)
        np.testing.assert_array_equal(read(saved(X.tolist()), header=False).X, X)


@pytest.mark.parametrize("cell", ["", "NA", "n/a", " ", "nan", '""'])
def test_a_missing_cell_far_down_a_plain_column_is_missing(read, cell):
    features = read("x,y\n" + "1.5,2\n" * 40_000 + f"{cell},3\n4,5\n")
    assert (features.n_missing, features.X[-1].tolist()) == (1, [4, 5])


@pytest.mark.parametrize("cell", ["oops", "inf", "-inf", "1e999", "0x10", "1.5.2", "true", "1e"])
def test_a_bad_cell_far_down_a_plain_column_is_named(read, cell):
    with pytest.raises(ValueError, match=f"line 40002, column 'x': '{cell}' is not a finite"):
        read("x,y\n" + "1.5,2\n" * 40_000 + f"{cell},3\n4,5\n")


def test_short_rows_far_down_a_plain_table_have_missing_cells(read):
    features = read("x,y\n" + "1.5,2\n" * 40_000 + "3\n7\n4,5\n")
    assert (features.n_missing, features.X[-1].tolist()) == (2, [4, 5])
