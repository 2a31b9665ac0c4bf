"""The naive float64 backend that every other is compared with."""

import numpy as np

from kmeans_accel.backends.cells import check_cells, largest_safe_value
from kmeans_accel.backends.protocol import Codebook, Draw, Moments, Outliers, Totals, center_dtype


def distances(X, centers):
    """The (n, k) squared distances, summed in column order."""
    X, centers = np.asarray(X, np.float64), np.asarray(centers, np.float64)
    total = np.zeros((len(X), len(centers)))
    for column in range(X.shape[1]):
        total += (X[:, column, None] - centers[:, column]) ** 2
    return total


def nearest(X, centers):
    return distances(X, centers).argmin(axis=1).astype(np.int32)


def unit(X):
    """Rows at unit length, in float64. A row of zeros stays as it is."""
    X = np.asarray(X, np.longdouble)
    lengths = np.sqrt(np.square(X).sum(axis=1, keepdims=True))
    return (X / np.where(lengths > 0, lengths, 1)).astype(np.float64)


def cosines(X, centers):
    """The (n, k) cosines, summed in column order."""
    X, centers = unit(X), unit(centers)
    return sum(X[:, column, None] * centers[:, column] for column in range(X.shape[1]))


def means(X, weights, labels, k):
    """Weighted means, summed around a member so that equal rows give that very row."""
    result = np.zeros((k, X.shape[1]))
    for cluster in np.unique(labels[weights > 0]):
        members = (labels == cluster) & (weights > 0)
        rows = X[members].astype(np.longdouble)
        anchor = rows[np.abs(rows).max(axis=1).argmin()]
        result[cluster] = anchor + np.average(rows - anchor, axis=0, weights=weights[members])
    return result


def codebook(means, axes):
    """A book with no mass yet, in new arrays."""
    return Codebook(
        means.copy(), np.zeros(len(means)), axes.astype(means.dtype), np.zeros(len(means))
    )


class NaiveRows:
    backend = "naive"

    def __init__(self, X, weights=None):
        check_cells(X, largest_safe_value(X.shape, weights))
        self.X, self.weights = X.astype(np.float64), weights
        self.shape, self.dtype = X.shape, center_dtype(X.dtype)
        self.w = np.ones(len(X)) if weights is None else weights

    def moments(self):
        return Moments(self.X.mean(axis=0), self.X.var(axis=0))

    def take(self, indices):
        return self.X[indices].astype(self.dtype)

    def seeder(self):
        return NaiveSeeder(self.X, self.w)

    def partition(self, n_clusters):
        return NaivePartition(self.X, self.w, n_clusters)

    def draw(self, centers, count, seed):
        masses = distances(self.X, centers).min(axis=1) * self.w
        priorities = masses / (1 - np.random.default_rng(seed).random(len(masses)))
        rows = np.argsort(-priorities, kind="stable")[: min(count, np.count_nonzero(masses))]
        served = np.bincount(self.nearest(centers), self.w, len(centers))
        return Draw(rows, priorities[rows], served, masses.sum())

    def nearest(self, centers):
        return nearest(self.X, centers)

    def closest(self, centers):
        return self.nearest(centers), distances(self.X, centers).min(axis=1)

    def absorb(self, indices, centers, book, groups=None):
        lengths = distances(self.X[indices], centers)
        if groups:
            orders = distances(self.X[indices], groups.guides).argsort(axis=1, kind="stable")
            for row, order in zip(lengths, orders, strict=True):
                row[np.isin(groups.homes, order[groups.probes :])] = np.inf
        return NaiveRows(self.X[indices], self.w[indices]).add(lengths.argmin(axis=1), book)

    def add(self, labels, book):
        errors = np.zeros(len(book.means))
        for j in np.unique(labels[self.w > 0]):
            members = labels == j
            gaps, w = self.X[members] - book.means[j].astype(np.longdouble), self.w[members]
            book.masses[j] += w.sum()
            book.means[j] += w @ gaps / book.masses[j]
            errors[j] = w @ np.square(gaps).sum(axis=1)
            if book.axes is None:
                continue
            axis = book.axes[j].astype(np.longdouble)
            turned = book.spreads[j] * axis + (w * (gaps @ axis)) @ gaps
            if length := np.sqrt(turned @ turned):
                book.spreads[j], book.axes[j] = length, turned / length
        return errors

    def inertia(self, centers):
        return float((distances(self.X, centers).min(axis=1) * self.w).sum())

    def transform(self, centers):
        return np.sqrt(distances(self.X, centers)).astype(np.result_type(self.dtype, centers))

    def to_host(self, array):
        return array


class NaiveSeeder:
    def __init__(self, X, w):
        self.X, self.w, self.closest = X, w, np.zeros(len(X))

    def draw(self, uniforms):
        mass = self.w * self.closest
        running = np.cumsum(mass if mass.any() else self.w)
        last = np.searchsorted(running, running[-1])
        return np.minimum(np.searchsorted(running, uniforms * running[-1], side="right"), last)

    def start(self, center):
        self.closest = distances(self.X, center)[:, 0]

    def propose(self, candidates):
        self.proposal = distances(self.X, candidates)
        gains = self.gains(np.arange(len(candidates)))
        return gains, gains

    def gains(self, proposed):
        saved = np.maximum(self.closest[:, None] - self.proposal[:, proposed], 0)
        return (saved * self.w[:, None]).sum(axis=0)

    def commit(self, proposed):
        self.closest = np.minimum(self.closest, self.proposal[:, proposed])


class NaivePartition:
    def __init__(self, X, w, k):
        self.X, self.w, self.k = X, w, k
        self.current = np.full(len(X), -1, np.int32)

    def assign(self, centers):
        self.all = distances(self.X, centers)
        self.own = self.all.min(axis=1)
        labels = self.all.argmin(axis=1).astype(np.int32)
        moved, self.current = int((labels != self.current).sum()), labels
        sizes = np.bincount(labels[self.w > 0], minlength=self.k)
        return Totals(means(self.X, self.w, labels, self.k), self._per_cluster(1), sizes, moved)

    def farthest(self, count):
        order = np.argsort(-self.own, kind="stable")
        rows = order[(self.own[order] > 0) & (self.w[order] > 0)][:count]
        return Outliers(rows, self.current[rows].astype(np.int64), self.own[rows])

    def means_without(self, outliers):
        w = self.w.copy()
        w[outliers.rows] = 0
        return means(self.X, w, self.current, self.k)[outliers.clusters]

    def errors(self):
        return self._per_cluster(self.own)

    def removal_costs(self):
        return self._per_cluster(np.partition(self.all, 1, axis=1)[:, 1] - self.own)

    def inertia(self):
        return float((self.own * self.w).sum())

    def labels(self):
        return self.current

    def _per_cluster(self, values):
        return np.bincount(self.current, values * self.w, self.k)
