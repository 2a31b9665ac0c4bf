"""The screens and bounds: always right, and right without leaning on the float64 stage."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from kmeans_accel.backends.gpu.device import Table
from kmeans_accel.backends.gpu.rows import GpuRows
from kmeans_accel.backends.gpu.screens import Halves, Points
from kmeans_accel.backends.gpu.search import Search
from kmeans_accel.backends.gpu.source import BOX_ROWS, WARP
from kmeans_accel.backends.gpu.survey import Frame, take
from tests.reference import distances, nearest


def far_apart(random, shape, reach):
    return random.normal(size=shape) + reach * random.choice([-1, 1], (shape[0], 1))


DATA = {
    "noise": lambda random, shape: random.normal(size=shape),
    "offset": lambda random, shape: random.normal(1e6, 1, shape),
    "tight groups": lambda random, shape: far_apart(random, shape, 30),
    "tighter than float16": lambda random, shape: far_apart(random, shape, 1e4),
    "tighter than float32": lambda random, shape: far_apart(random, shape, 1e9),
    "exact in float16": lambda random, shape: far_apart(random, shape, 1000).round(),
    "equal columns": lambda random, shape: np.tile(
        random.normal(size=(shape[0], 1)) ** 3, shape[1]
    ),
    "heavy tails": lambda random, shape: random.standard_cauchy(shape) ** 3,
    "rows of every size": lambda random, shape: (
        random.normal(size=shape) * 10.0 ** random.integers(-30, 30, (shape[0], 1))
    ),
    "ties": lambda random, shape: random.integers(2, size=shape).astype(float),
    "mostly zero": lambda random, shape: random.normal(size=shape) * (random.random(shape) < 0.01),
    "squares that underflow": lambda random, shape: random.normal(size=shape) * 1e-162,
}


def queued(search):
    return [int(queue.length.get()[0]) for queue in search.queues]


def assert_exact_and_bounded(search, X, centers, scale):
    assert_array_equal(search.labels.get(), nearest(X, centers))
    ranked = np.sort(distances(X, centers)) ** 0.5 * scale
    assert (search.assignment.upper.get() >= ranked[:, 0]).all()
    assert (search.assignment.lower.get() <= ranked[:, 1]).all()


@pytest.mark.parametrize("d", [2, 33, 161])
@pytest.mark.parametrize("kind", DATA)
def test_labels_are_exact_and_bounds_true_as_centres_drift(screening_device, kind, d):
    random = np.random.default_rng(d)
    X, k = DATA[kind](random, (300, d)), 67 if d > 100 else 131
    rows = GpuRows(screening_device, X, None)
    search, centers = rows.search(k), X[:k]
    for step in 0, 1e-9, 1e-3, 0.4:
        centers = centers + step * (X[random.integers(len(X), size=k)] - centers)
        search.run(centers)
        assert_exact_and_bounded(search, X, centers, rows.survey.frame.scale)


@pytest.mark.parametrize("kind", DATA)
def test_labels_are_exact_and_bounds_true_when_few_centres_move(device, kind):
    random = np.random.default_rng(0)
    X = DATA[kind](random, (560, 9))
    rows = GpuRows(device, X, None)
    search, centers = rows.search(260), X[:260].copy()
    for movers in 260, 150, 0, 1, 30:
        chosen = random.permutation(260)[:movers]
        steps = random.choice([1e-9, 0.1, 1], (movers, 1))
        centers[chosen] += steps * (X[random.integers(len(X), size=movers)] - centers[chosen])
        search.run(centers)
        assert_exact_and_bounded(search, X, centers, rows.survey.frame.scale)


def test_most_rows_meet_only_the_centres_that_moved(device):
    X = np.random.default_rng(0).normal(size=(1000, 20))
    search, centers = GpuRows(device, X, None).search(300), X[:300].copy()
    search.run(centers)
    centers[:10] = X[300:310]
    search.run(centers)
    stirred, loose, *_ = queued(search)
    assert (stirred > 700, loose < 100) == (device.tensor_cores,) * 2


@pytest.mark.parametrize("d", [1, 2, 3, 4])
@pytest.mark.parametrize("kind", DATA)
def test_the_screen_by_boxes_gives_exact_labels_as_centres_drift(device, kind, d):
    random = np.random.default_rng(d)
    X = DATA[kind](random, (700, d))
    search, centers = GpuRows(device, X, None).search(35, repeated=True), X[:35]
    for step in 0, 0.4, 1e-9:
        centers = centers + step * (X[random.integers(len(X), size=35)] - centers)
        search.run(centers)
        assert_array_equal(search.labels.get(), nearest(X, centers))


def test_the_screen_by_boxes_settles_nearly_every_row_and_its_boxes_are_small(device):
    X = np.random.default_rng(0).normal(1e6, 1, (8192, 2))
    X[0] = 1e30
    rows = GpuRows(device, X, None)
    search = rows.search(40, repeated=True)
    search.run(X[1:41])
    assert sum(queued(search)) <= 2
    boxes = X[Points.of_rows(device, rows.table, rows.survey.frame).order.get()]
    assert np.median(np.ptp(boxes.reshape(-1, BOX_ROWS, 2), axis=1)) < 1


@pytest.mark.parametrize("d", [3, 40, 200])
@pytest.mark.parametrize("gap", [1e-3, 1e-5, 1e-8, 1e-16])
def test_rows_next_to_a_boundary_fall_on_its_right_side(screening_device, d, gap):
    random = np.random.default_rng(d)
    centers = random.normal(size=(9, d))
    one, other = centers[random.integers(9, size=(2, 300))]
    X = (one + other) / 2 + gap * random.normal(size=(300, d))
    rows = GpuRows(screening_device, X, None)
    partition = rows.partition(9)
    partition.assign(centers)
    assert_array_equal(rows.nearest(centers), nearest(X, centers))
    assert_array_equal(partition.labels(), nearest(X, centers))


@pytest.mark.parametrize("kind", ["noise", "offset"])
@pytest.mark.parametrize("outlier", [0, 1e30])
def test_the_first_screen_settles_nearly_every_row(screening_device, kind, outlier):
    X = DATA[kind](np.random.default_rng(0), (600, 96))
    X[0, 0] += outlier
    search = GpuRows(screening_device, X, None).search(100)
    search.run(X[:200].reshape(100, 2, 96).mean(axis=1))
    _, loose, unsure, *later = queued(search)
    assert loose == 600
    assert unsure < 60
    assert max(later) <= 1


def test_bounds_keep_rows_in_place_when_centres_barely_move(screening_device):
    random = np.random.default_rng(0)
    centers = random.normal(0, 5, (12, 20))
    X = centers[random.integers(12, size=2500)] + random.normal(size=(2500, 20))
    search = GpuRows(screening_device, X, None).search(12)
    search.run(centers)
    search.run(centers + 0.1)
    assert queued(search) == [0] * 5


def test_centres_of_the_wrong_shape_are_refused(device):
    with pytest.raises(ValueError, match=r"Expected \(2, 3\) centres"):
        GpuRows(device, np.eye(3), None).search(2).run(np.eye(3))


def test_rows_past_two_billion_cells_are_addressed(screening_device):
    """Only the last rows are touched, so the emulator's zeros never take up memory."""
    device, n, d, last = screening_device, 2**20 + 40, 2048, slice(-40, None)
    tail = np.random.default_rng(0).integers(2, size=(40, d), dtype=np.uint8)
    tail[::2, 0] = 255
    X = Table.of(device.xp.zeros((n, d), np.uint8))
    X.cells[last] = device.put(tail)
    assert_array_equal(take(device, X, np.arange(n)[last], np.float64).get(), tail)

    frame, halves = Frame(device.xp.zeros(d, np.float64), 1.0), None
    if device.tensor_cores:
        halves = Halves.empty(device, n, d)
        part = Halves(*(array[last] for array in halves[:3]), *halves[3:])
        device.run("pack_halves", 40 * WARP, Table.of(X.cells[last]), frame, 1, part)
    search, centers = Search(device, X, frame, halves, 6), tail[[0, 1, 2, 3, 3, 5]]
    search.assignment.upper[:-40] = 0
    search.assignment.lower[:-40] = 1e9
    search.run(centers)
    assert_array_equal(search.labels[last].get(), nearest(tail, centers))
