"""Lloyd's algorithm, and the best of several runs of it."""

from collections.abc import Callable, Iterable
from time import perf_counter
from typing import NamedTuple

import numpy as np

from kmeans_accel.backends.protocol import Array, Outliers, Partition, Rows, Totals


class Iteration(NamedTuple):
    """One record of `history_`."""

    moved: int
    """Rows whose label changed."""
    shift: float
    """Summed squared movement of the centres."""
    seconds: float


Observer = Callable[[Iteration], None]


class Stopping(NamedTuple):
    """When a run ends, if rows are still moving."""

    max_iter: int
    shift: float

    @classmethod
    def scaled_to(cls, rows: Rows, max_iter: int, tol: float) -> "Stopping":
        """scikit-learn's rule: `tol` is relative to the mean column variance."""
        return cls(max_iter, tol and tol * float(rows.moments().variance.mean()))


class Fit(NamedTuple):
    """The outcome of a run. Labels, totals and inertia belong to these very centres."""

    centers: Array
    labels: Array
    totals: Totals
    inertia: float
    history: list[Iteration]


def lloyd(
    rows: Rows,
    partition: Partition,
    centers: Array,
    stopping: Stopping,
    observe: Observer | None = None,
) -> Fit:
    """Alternate assignment and update until no row moves or the centres settle."""
    history: list[Iteration] = []
    for _ in range(stopping.max_iter):
        started = perf_counter()
        totals = partition.assign(centers)
        previous, (centers, shift) = centers, _step(rows, centers, totals)
        refilled = False
        if np.count_nonzero(totals.sizes) < len(centers):
            refilled = _refill(rows, partition, totals, centers)
            shift = squared_shift(previous, centers)
        history.append(Iteration(totals.moved, shift, perf_counter() - started))
        if observe:
            observe(history[-1])
        if shift <= stopping.shift or not (totals.moved or refilled):
            break
    if shift or totals.moved:
        totals = partition.assign(centers)
    return Fit(centers, partition.labels(), totals, partition.inertia(), history)


def best_run(
    rows: Rows, starts: Iterable[Array], stopping: Stopping, observe: Observer | None = None
) -> Fit:
    """The best of a run from each start."""
    return best_of(lloyd(rows, rows.partition(len(at)), at, stopping, observe) for at in starts)


def best_of(fits: Iterable[Fit]) -> Fit:
    """The fit of least inertia. The first is kept among fits that found the same clusters."""
    fits = iter(fits)
    best = next(fits)
    for fit in fits:
        if fit.inertia < best.inertia and not _same_clusters(fit.totals, best.totals):
            best = fit
    return best


def _step(rows: Rows, previous: Array, totals: Totals) -> tuple[Array, float]:
    """The means as centres, and how far they are from the previous ones."""
    if totals.step:
        return totals.step()
    centers = totals.means.astype(rows.dtype)
    return centers, squared_shift(previous, centers)


def squared_shift(previous: Array, centers: Array) -> float:
    step = centers.astype(np.float64)
    step -= np.asarray(previous, like=step)
    return float(np.einsum("ij,ij->", step, step))


def _refill(rows: Rows, partition: Partition, totals: Totals, centers: Array) -> bool:
    """Give the empty clusters centres, in place, and say whether any of them took a row.

    In index order each takes the farthest row that is not its cluster's last. With none left, it
    copies the heaviest centre.
    """
    empty = np.flatnonzero(totals.sizes == 0)
    # Each other cluster can withhold one row, so k rows are enough to choose from.
    outliers = partition.farthest(len(centers))
    sizes = totals.sizes.copy()
    spare = []
    for position, cluster in enumerate(outliers.clusters):
        if sizes[cluster] > 1:
            sizes[cluster] -= 1
            spare.append(position)
    taken = Outliers._make(field[spare[: len(empty)]] for field in outliers)
    if spare:
        centers[taken.clusters] = partition.means_without(taken)
        centers[empty[: len(spare)]] = rows.take(taken.rows)
    centers[empty[len(spare) :]] = centers[int(totals.weights.argmax())]
    return bool(spare)


def _same_clusters(one: Totals, other: Totals) -> bool:
    """Whether two labellings differ only in how the clusters are numbered."""
    return np.array_equal(np.sort(one.sizes), np.sort(other.sizes)) and bool(
        np.allclose(np.sort(one.means, axis=0), np.sort(other.means, axis=0), rtol=1e-14, atol=0)
    )
