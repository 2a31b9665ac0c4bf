"""What the driver may ask of a backend.

Rows go down once and small totals come back. "Distance" means the squared distance in float64:
(x - c)² summed in column order. "Nearest" means the least distance, the lowest index on a tie.
Every answer has the same bits at any thread count.
"""

from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

type Floats = NDArray[np.float64]
type Indices = NDArray[np.int64]
# A NumPy array or the backend's own kind, such as CuPy's. Methods that take one accept both.
type Array = Any


class Job(NamedTuple):
    """What the rows will be used for, so that a backend prepares no more than pays."""

    n_clusters: int
    fitting: bool
    """Many passes, through `seeder` and `partition`. Otherwise one, through the other methods."""
    memory: int | None = None
    """If set, the most bytes to spend on saving time, beyond labels and one pair of bounds."""
    metric: str = "euclidean"
    """With "cosine", rows are read at unit length, and rows of zeros have no weight. The centres
    given must have unit length too, and `take` need not scale its rows: `backends.spherical` sees
    to both."""


class Moments(NamedTuple):
    """Unweighted statistics of each column."""

    mean: Floats
    variance: Floats


class Totals(NamedTuple):
    """The state of each cluster after an assignment: absolute, never a difference.

    Means stand in for sums because only the backend can divide before rounding, and the mean of
    equal rows must be that very row. Totals of separate rows combine by their weights.
    """

    means: Array
    """(k, d) float64 weighted means, zero where empty. Valid until the next `assign`."""
    weights: Floats
    sizes: Indices
    """Rows of positive weight in each cluster."""
    moved: int
    """Rows, of any weight, whose label changed. All of them at the first assignment."""
    step: Callable[[], tuple[Array, float]] | None = None
    """A shortcut, if there is one, to the means in the centres' dtype and their summed squared
    distance from the centres. Valid until the next `assign`."""


class Outliers(NamedTuple):
    """Rows far from their centres: the farthest first, and the lowest row on a tie."""

    rows: Indices
    clusters: Indices
    distances: Floats


class Draw(NamedTuple):
    """Rows drawn by mass: a row's weight times its distance to the nearest centre."""

    rows: Indices
    priorities: Floats
    """Each one's mass over a uniform number in (0, 1] that belongs to its row. They fall."""
    weights: Floats
    """For each centre, the weight of all the rows that are nearest to it."""
    mass: float


class Codebook(NamedTuple):
    """Clusters that grow a batch at a time. The arrays are C-ordered and on the host."""

    means: NDArray[Any]
    masses: Floats
    axes: Array = None
    """If they are followed: estimates of each cluster's longest axis, of about unit length."""
    spreads: Array = None
    """With `axes`: float64 estimates of the weighted sum of squares along each."""


GROUP_UNIT = 32
"""A search costs the same for each group: that of the largest, rounded up to a multiple of this."""
MOST_GROUPS = 64


class Groups(NamedTuple):
    """Centres in groups of neighbours. A row sees only the groups with the guides nearest to it."""

    homes: Indices
    """Each centre's group. None is empty."""
    guides: Floats
    """A point for each group."""
    probes: int
    """Groups that a row sees: fewer than all. Distances that differ by rounding rank either way."""


class Seeder(Protocol):
    """Each row's distance to the nearest of the centres committed so far."""

    def draw(self, uniforms: Floats) -> Indices:
        """For each u in [0, 1), the first row at which the running mass exceeds u × the total.

        A row's mass is its weight times its distance, or its weight alone while that total is 0
        or nothing is committed.
        """

    def propose(self, candidates: Array) -> tuple[Floats, Floats]:
        """Lower and upper bounds on how much each candidate would lower the total mass."""

    def gains(self, proposed: Indices) -> Floats:
        """That amount in float64, for these positions in the last proposal."""

    def commit(self, proposed: int) -> None:
        """Make this position in the last proposal a centre."""

    def start(self, center: Array) -> None:
        """Commit the first centre, of shape (1, d)."""


class Partition(Protocol):
    """Labels for a fixed number of centres, and whatever speeds up the next assignment.

    It is only a cache: any centres may follow any others. All other methods speak of the centres
    and labels of the last `assign`.
    """

    def assign(self, centers: Array) -> Totals:
        """Give each row to its nearest centre."""

    def farthest(self, count: int) -> Outliers:
        """Up to `count` rows of positive weight and positive distance."""

    def means_without(self, outliers: Outliers) -> Array:
        """The mean that each outlier's cluster would have without all of these rows.

        One (d,) mean per outlier. No cluster loses its last row. The partition does not change.
        """

    def errors(self) -> Floats:
        """Each cluster's weighted sum of distances."""

    def removal_costs(self) -> Floats:
        """How much each cluster's error would grow if its rows took their second nearest centre.

        It only ranks centres, so float32 accuracy is enough. Needs two centres or more.
        """

    def inertia(self) -> float:
        """The weighted sum of all distances."""

    def labels(self) -> Array:
        """Each row's int32 label. Valid until the next `assign`."""


class Rows(Protocol):
    """Data and weights, prepared once for every restart.

    Preparing for a fit, and else the one pass, raises `CellError` for a value that is NaN,
    infinite or too large to square.
    """

    shape: tuple[int, int]
    dtype: np.dtype[Any]
    """The dtype of centres: see `center_dtype`."""
    weights: Floats | None

    @property
    def backend(self) -> str: ...

    def moments(self) -> Moments: ...

    def take(self, indices: Indices) -> Array:
        """These rows, as centres."""

    def seeder(self) -> Seeder: ...

    def partition(self, n_clusters: int) -> Partition: ...

    def draw(self, centers: Array, count: int, seed: int) -> Draw:
        """Up to `count` rows of the highest positive priority, in one pass."""

    def nearest(self, centers: Array) -> Array:
        """Each row's int32 label. The centres may be float32 or float64, whatever the rows are."""

    def inertia(self, centers: Array) -> float:
        """The weighted sum of distances to the nearest centres."""

    def transform(self, centers: Array) -> Array:
        """The (n, k) Euclidean distances, not squared; float32 only if both sides are."""

    def to_host(self, array: Array) -> NDArray[Any]:
        """One of this backend's arrays as a NumPy array."""


class WholeRows(Rows, Protocol):
    """Rows that are all at hand, so that batches can be drawn from them."""

    def closest(self, centers: Array) -> tuple[NDArray[Any], Floats]:
        """On the host: each row's nearest centre, and its distance to it."""

    def add(self, labels: NDArray[np.int32], book: Codebook) -> Floats:
        """Add every row to the book's cluster of its label. Returns each cluster's Σw|g|².

        With g for a row less that cluster's mean, and w for its weight, the mass grows by Σw and
        the mean by Σwg / mass. The axis a takes a step of the power method: the new spread and
        axis are the length and direction of spread × a + Σwg(g·a).
        """

    def absorb(
        self, indices: Indices, centers: Array, book: Codebook, groups: Groups | None = None
    ) -> Floats:
        """`add` for these rows, each labelled by the nearest centre that it sees.

        A row may, very rarely, get a centre that is only nearly as near. Rows that have groups
        have 64 columns or more.
        """


def center_dtype(row_dtype: np.dtype[Any]) -> np.dtype[Any]:
    """float32 stays float32; every other dtype gives float64."""
    return np.dtype(np.float32 if row_dtype.type is np.float32 else np.float64)
