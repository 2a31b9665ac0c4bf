import io

import dask.array as da
import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot
from matplotlib.colors import to_rgb
from matplotlib.figure import Figure
from sklearn.datasets import load_iris
from sklearn.decomposition import PCA

from kmeans_accel.estimators.kmeans import KMeans
from kmeans_accel.estimators.sweep import sweep
from kmeans_accel.plots import plot_clusters
from tests.backends.test_streamed import Counting, blobs, peak_bytes

IRIS = load_iris()
GROUPS = np.arange(30) // 10
LINE = np.column_stack([GROUPS * 100 + np.arange(30), np.arange(30) % 7])


@pytest.fixture
def ax():
    return Figure().subplots()


@pytest.fixture
def pair():
    return Figure().subplots(1, 2)


def fitted(X, k=3):
    return KMeans(k, random_state=0).fit(X)


def dots(ax, layer=0):
    return np.asarray(ax.collections[layer].get_offsets())


def colours(ax):
    return ax.collections[0].get_facecolors()[:, :3]


def legend(ax):
    return [text.get_text() for text in ax.get_legend().get_texts()]


def test_the_elbow_plot_draws_the_curve_and_marks_the_chosen_k(ax):
    result = sweep(IRIS.data, range(1, 11), random_state=0)
    assert result.plot(ax) is ax
    curve, mark = ax.lines
    np.testing.assert_array_equal(curve.get_xydata(), np.column_stack([result.ks, result.sse]))
    assert mark.get_xdata()[0] == 3
    assert legend(ax) == ["best k = 3", "elbow at k = 3"]


def test_the_elbow_plot_says_when_no_k_is_clear(ax):
    assert "no k is clear" in sweep(LINE, [1]).plot(ax).get_title()


def test_two_columns_are_drawn_as_they_are_with_the_centres(ax):
    model = fitted(LINE)
    assert plot_clusters(LINE, model, ax=ax) is ax
    assert sorted(dots(ax).tolist()) == LINE.tolist()
    np.testing.assert_array_equal(dots(ax, 1), model.cluster_centers_)
    centre_colours = ax.collections[1].get_facecolors()[:, :3]
    np.testing.assert_array_equal(colours(ax), centre_colours[model.predict(dots(ax))])


def test_one_column_runs_along_the_x_axis(ax):
    plot_clusters(LINE[:, :1], fitted(LINE[:, :1]), ax=ax)
    assert sorted(dots(ax)[:, 0]) == LINE[:, 0].tolist()
    assert not len(ax.get_yticks())


def test_more_columns_are_drawn_on_their_principal_components(ax):
    model, pca = fitted(IRIS.data), PCA(2).fit(IRIS.data)
    plot_clusters(IRIS.data, model, ax=ax)
    np.testing.assert_allclose(np.sort(abs(dots(ax)), 0), np.sort(abs(pca.transform(IRIS.data)), 0))
    np.testing.assert_allclose(abs(dots(ax, 1)), abs(pca.transform(model.cluster_centers_)))
    assert "92%" in ax.get_xlabel()


def test_classes_take_the_colours_of_their_clusters(pair):
    truth = np.array(["z", None, "a"])[GROUPS]
    left, right = plot_clusters(LINE, fitted(LINE), truth, pair)
    np.testing.assert_array_equal(colours(left), colours(right))
    assert legend(right) == ["None", "a", "z"]
    z_colour = to_rgb(right.get_legend().legend_handles[2].get_color())
    assert (colours(right)[dots(right)[:, 0] < 100] == z_colour).all()


def test_spare_classes_get_colours_of_their_own(pair):
    _, right = plot_clusters(LINE, fitted(LINE), np.arange(30), pair)
    assert len(np.unique(colours(right), axis=0)) == 30


def test_names_are_drawn_as_typed(pair):
    table, names = pd.DataFrame(LINE, columns=[r"$\oops{$", "$a_$"]), ["$^$", "_hidden", "b"]
    left, right = plot_clusters(table, fitted(table), np.array(names)[GROUPS], pair)
    left.figure.savefig(io.BytesIO())
    assert [left.get_xlabel(), left.get_ylabel()] == list(table.columns)
    assert legend(right) == names


def test_many_rows_are_thinned_but_keep_their_outliers(ax):
    X = np.random.default_rng(0).normal(size=(300_000, 2)).astype(np.float32)
    X[123] = 9, -9
    plot_clusters(X, KMeans.from_centers(X[:3]), ax=ax)
    assert 5_000 < len(dots(ax)) < 90_000
    assert [9, -9] in dots(ax).tolist()


@pytest.mark.parametrize("shape", [(1, 1), (1, 5), (30_000, 3)])
def test_equal_rows_can_be_drawn(ax, shape):
    plot_clusters(np.ones(shape), fitted(np.ones(shape), 1), ax=ax)
    assert np.isfinite(dots(ax)).all()


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
@pytest.mark.parametrize("d", [1, 2, 5])
@pytest.mark.parametrize("in_pieces", [Counting, lambda X: da.from_array(X, ((9, 0, 291), 2))])
def test_rows_in_pieces_are_drawn_as_those_in_memory(pair, in_pieces, d, metric):
    X = blobs(300, d)
    model = KMeans(2, metric=metric, random_state=0).fit(X)
    whole, pieces = (
        plot_clusters(X, model, ax=pair[0]),
        plot_clusters(in_pieces(X), model, ax=pair[1]),
    )
    np.testing.assert_allclose(dots(pieces), dots(whole), atol=1e-12)
    np.testing.assert_array_equal(colours(pieces), colours(whole))


def test_stored_rows_are_never_all_in_memory(ax):
    X = np.random.default_rng(0).random((200_000, 100), np.float32)
    model = KMeans.from_centers(X[:3], metric="cosine", memory_limit="20MB")
    plot_clusters(X[:30_000], model, ax=ax)
    assert peak_bytes(lambda: plot_clusters(Counting(X), model, ax=ax))[1] < X.nbytes * 0.6


def test_new_axes_are_made_when_none_are_given():
    left, right = plot_clusters(LINE, fitted(LINE), GROUPS)
    assert left.figure.axes == [left, right]
    pyplot.close(left.figure)


def test_truth_or_axes_that_do_not_fit_are_refused(ax):
    with pytest.raises(ValueError, match="one class per row"):
        plot_clusters(LINE, fitted(LINE), GROUPS[1:])
    with pytest.raises(ValueError, match="two if truth is given"):
        plot_clusters(LINE, fitted(LINE), GROUPS, ax)
