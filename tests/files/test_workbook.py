import zipfile

import numpy as np
import openpyxl
import pytest


@pytest.fixture
def workbook(tmp_path):
    def workbook(**sheets):
        book = openpyxl.Workbook()
        book.remove(book.active)
        for title, rows in sheets.items():
            sheet = book.create_sheet(title)
            for row in rows:
                sheet.append(row)
        book.save(tmp_path / "data.xlsx")
        return tmp_path / "data.xlsx"

    return workbook


@pytest.fixture
def cells(rows, values):
    body = zip(rows[1:], values.tolist(), strict=True)
    return [rows[0], *([row[0], *numbers, row[4]] for row, numbers in body)]


def test_a_sheet_with_a_title_a_margin_and_a_total_gives_the_clean_numbers(
    read, workbook, cells, values
):
    sheet = [
        ["Plants"],
        [],
        *([None, *row] for row in cells),
        [None, "Total", 1, 2, 3],
        [],
        ["end"],
    ]
    features = read(workbook(plants=sheet))
    assert features.columns == ["length", "width", "mass"]
    np.testing.assert_array_equal(features.X, values)


def test_numbers_stored_as_text_are_numbers(read, workbook, rows, values):
    np.testing.assert_array_equal(read(workbook(plants=rows)).X, values)


def test_a_cover_sheet_is_passed_over_and_the_choice_reported(read, workbook, cells):
    path = workbook(cover=[["Report", 2021]], plants=cells, other=[["z"], [1.5]])
    assert read(path).notes == ["Read the sheet 'plants'; --sheet chooses from 'cover', 'other'."]
    assert read(path, sheet="other").X.tolist() == [[1.5]]
    with pytest.raises(ValueError, match=r"no sheet 'third'\. It has 'cover', 'plants', 'other'"):
        read(path, sheet="third")


def test_a_bad_cell_is_named_by_the_row_of_the_sheet(read, workbook, cells):
    cells[2][4], cells[9][2] = "two\nlines", "#DIV/0!"
    with pytest.raises(ValueError, match="row 12, column 'width': '#DIV/0!'"):
        read(workbook(plants=[["Plants"], [], *cells]))


def test_real_numbers_keep_their_value_whatever_the_mark_of_text(read, workbook):
    path = workbook(data=[["x", "y"], [1.125, "1,125"], [2, "7"]])
    assert read(path, decimal=",").X.tolist() == [[1.125, 1.125], [2, 7]]


def test_a_damaged_workbook_is_refused(read, put, workbook, cells):
    with pytest.raises(ValueError, match=r"cannot be read as an \.xlsx"):
        read(put(workbook(plants=cells).read_bytes()[:-300], "cut.xlsx"))


def test_a_workbook_that_unpacks_past_the_limit_is_refused(read, workbook, cells):
    path = workbook(plants=cells)
    with zipfile.ZipFile(path, "a", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("xl/worksheets/sheet9.xml", b" " * (20 << 20))
    with pytest.raises(ValueError, match="past the limit"):
        read(path)


def test_a_small_workbook_that_spans_a_huge_table_is_refused(read, workbook):
    with pytest.raises(ValueError, match="stray cell"):
        read(workbook(data=[{"XFD": 1}, *[[1.5]] * 8000]))
