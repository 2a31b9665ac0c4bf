import numpy as np
import pytest

N = 40
RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=N).round(2)
SHUFFLED = RANDOM.permutation(N)


def beside_x(name, cells):
    return f"{name},x\n" + "".join(f"{cell},{x}\n" for cell, x in zip(cells, X, strict=True))


@pytest.mark.parametrize(
    ("name", "cells", "reason"),
    [
        ("CustomerID", SHUFFLED * 7, "an ID"),
        ("store_id", SHUFFLED % 3, "an ID"),
        ("Invoice No.", SHUFFLED * 7, "an ID"),
        ("account", [f"{7 * i:05d}" for i in SHUFFLED], "an ID"),
        ("Unnamed: 0", range(0, 2 * N, 2), "an ID"),
        ("", range(N), "numbers the rows"),
        ("case", SHUFFLED + 100, "numbers the rows"),
        ("kind", "ab" * (N // 2), "text"),
        ("day", ["2021-03-04"] * N, "text"),
        ("day", ["04.03.2021"] * N, "text"),
        ("month", ["2021_03"] * N, "text"),
        ("ticket", ["A/5"] * 30 + [7] * 10, "text, and 10 numbers"),
        ("price", ["ask"] * 25 + ["NA"] * 5 + ["US$3"] * 10, "text, and 10 numbers"),
        ("remark", ["late"] * 5 + ["none", "NULL", "n/a", "NaN", ""] * 7, "some text"),
        ("spare", [""] * N, "empty"),
        ("rare", [1.5] * 3 + ["NA"] * 37, "mostly empty: 3 numbers in 40 rows"),
    ],
)
def test_a_column_that_is_no_feature_is_left_out_with_its_reason(read, name, cells, reason):
    features = read(beside_x(name, cells))
    assert features.left_out == {name or "column1": reason}
    np.testing.assert_array_equal(features.X[:, 0], X)


@pytest.mark.parametrize(
    ("name", "cells"),
    [
        ("paid", SHUFFLED * 7),
        ("citric acid", X),
        ("pipe ID", X),
        ("year", 2007 + SHUFFLED % 3),
        ("number of rooms", SHUFFLED * 3),
        ("hour", [f"{i % 24:02d}" for i in SHUFFLED]),
        ("年龄", SHUFFLED * 3),
    ],
)
def test_a_measure_is_not_taken_for_an_id(read, name, cells):
    assert read(beside_x(name, cells)).columns == [name, "x"]


def test_a_count_is_the_feature_when_there_is_no_other(read):
    assert read("x\n" + "\n".join(map(str, range(50)))).X.shape == (50, 1)


def test_rows_with_a_missing_feature_are_counted_and_get_no_label(read):
    features = read("x,y,kind\n1,2,\nNA,3,a\n,,\n4,5,b\n6,n/a,c\n7,8,NA\n")
    np.testing.assert_array_equal(features.X, [[1, 2], [4, 5], [7, 8]])
    assert features.n_missing == 3
    assert features.labels_by_row(np.array([2, 0, 1])).tolist() == [2, -1, -1, 0, -1, 1]


def test_chosen_columns_come_in_the_order_asked_even_if_they_look_like_ids(read):
    features = read("id,Size,z\n1,5,oops\n2,7,3\n", columns=["size ", "id"])
    assert (features.columns, features.left_out) == (["Size", "id"], {"z": "not chosen"})
    np.testing.assert_array_equal(features.X, [[5, 1], [7, 2]])


def test_weights_classes_and_excluded_columns_are_no_features(read):
    content = "w,x,y,class\n2,1,oops,10\n,2,0,9\n0.5,3,0, 9\n1,4,0,\n"
    features = read(content, weights="w", truth="class", exclude=["y"])
    assert features.left_out == {"w": "the weights", "y": "excluded", "class": "the true classes"}
    assert features.X.tolist() == [[1], [3], [4]]
    assert features.weights.tolist() == [2, 0.5, 1]
    assert (features.truth.names, features.truth.codes.tolist()) == (
        ["(empty)", "9", "10"],
        [2, 1, 0],
    )


def test_two_spellings_of_an_accent_are_one_class(read):
    assert read("x,kind\n1,caf\u00e9\n5,cafe\u0301\n", truth="kind").truth.names == ["café"]


def test_a_negative_weight_is_named(read):
    with pytest.raises(ValueError, match="line 3, column 'w': '-1' is a negative weight"):
        read("x,w\n1,2\n3,-1\n", weights="w")


def test_an_unknown_column_is_named_beside_the_known_ones(read):
    with pytest.raises(ValueError, match=r"no column 'z'\. It has 'x', 'y'"):
        read("x,y\n1,2\n", exclude=["z"])


def test_columns_of_one_name_are_told_apart(read):
    assert read("x,x,x_2,X\n1,5,3,4\n").columns == ["x", "x_2_2", "x_2", "X"]


def test_variance_shares_are_weighted_and_ignore_an_offset(read):
    features = read("x,y,w\n1e9,0,1\n1000000003,1,1\n1e9,50,0\n", weights="w")
    np.testing.assert_allclose(features.variance_shares(), [0.9, 0.1])


def test_many_blocks_of_rows_and_columns_are_kept_in_order(read):
    cells = np.random.default_rng(1).integers(0, 50, (60_000, 4)).astype(float)
    cells[::7, 2] = np.nan
    content = "a,b,c,d\n" + "".join(f"{a},t,{c},{d}\n" for a, _, c, d in cells.tolist())
    np.testing.assert_array_equal(read(content).X, cells[~np.isnan(cells[:, 2])][:, [0, 2, 3]])
