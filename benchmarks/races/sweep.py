"""Sweeps over k: their optima, their choice of k, and their time against a loop of fits."""

from functools import partial
from importlib import import_module
from itertools import pairwise
from statistics import fmean
from typing import Any, NamedTuple

import numpy as np
from scipy.spatial.distance import pdist

from benchmarks.known import FRANTI_SMALL, NEAR, Known
from benchmarks.peers import OURS, SCIKIT_LEARN, Array, estimator
from benchmarks.report import markdown_table, speedup
from benchmarks.session import Result, Session
from benchmarks.timing import best_time, sse, warmed
from benchmarks.workloads import Workload

_PAGE = "choosing-k.md"
_SEEDS = range(10)
_KS = range(1, 31)
_RESTARTS = 10
_FRESH_SETS = 100


class Large(NamedTuple):
    name: str

    def load(self, session: Session) -> Array:
        return session.load(Workload(self.name, _KS[-1]))


_LARGE = [Large("places"), Large("flights"), Large("fashion")]


class Fresh(NamedTuple):
    """Made-up sets whose nearest two centres lie so many standard deviations apart, or noise."""

    name: str
    gaps: tuple[float, float] | None = None

    def make(self, seed: int) -> tuple[Array, int | None]:
        """The rows, and their number of clusters."""
        random = np.random.default_rng([seed, *self.name.encode()])
        n, d = random.choice([200, 600, 1500]), random.choice([2, 3, 5, 10, 20, 50, 100])
        if self.gaps is None:
            spreads = random.lognormal(0, seed % 2, d)
            return getattr(random, self.name)(size=(n, d)) * spreads, None
        k = int(random.integers(2, 16))
        centers = random.uniform(size=(k, d))
        centers *= random.uniform(*self.gaps) / pdist(centers).min()
        shares = random.dirichlet(np.full(k, 3.0)) if seed % 2 else None
        labels = np.r_[np.arange(k).repeat(5), random.choice(k, n - 5 * k, p=shares)]
        return centers[labels] + random.normal(size=(n, d)), k


_FRESH = [
    *(Fresh(f"blobs, {low} to {high} apart", (low, high)) for low, high in pairwise([4, 6, 8, 16])),
    Fresh("uniform"),
    Fresh("normal"),
]


def _sweep(X: Array, ks: range | list[int], seed: int) -> Any:
    return import_module("kmeans_accel").sweep(X, ks, backend="cpu", random_state=seed)


def _peer_curve(X: Array, n_init: int) -> list[Any]:
    fit = estimator(SCIKIT_LEARN.name, "sklearn.cluster", n_init=n_init).default_fit
    return [fit(X, k, 0) for k in _KS]


def _measure_known(session: Session, case: Known) -> Result:
    """Count the seeds that reach every reference, or that choose the one true k."""
    X, references = case.load(session), case.references(session)
    if len(references) > 1:
        ks, goal = list(references), f"within {NEAR:.1%} of the best known SSE at every k"
        bars = np.array(list(references.values())) * (1 + NEAR)
        met = sum(bool((_sweep(X, ks, seed).sse <= bars).all()) for seed in _SEEDS)
    else:
        (k,) = references
        ks, goal = list(range(1, 2 * k + 1)), f"`best_k` is {k}"
        met = sum(_sweep(X, ks, seed).best_k == k for seed in _SEEDS)
    session.check(met == len(_SEEDS), f"{case.name}: not always {goal}")
    return {"ks": f"{ks[0]}..{ks[-1]}", "goal": goal, "seeds": met}


def _measure_fresh(case: Fresh) -> Result:
    counts = {"right": 0, "none": 0, "wrong": 0}
    for seed in range(_FRESH_SETS):
        X, k = case.make(seed)
        chosen = _sweep(X, range(1, max(10, 2 * (k or 0)) + 1), seed).best_k
        counts["right" if chosen == k else "none" if chosen is None else "wrong"] += 1
    return counts


def _measure_restarts(session: Session, case: Large) -> Result:
    """The SSE to beat. It takes long and is not timed, so it is saved on its own."""
    X = case.load(session)
    return {"sse": [sse(X, fit.centers, fit.labels) for fit in _peer_curve(X, _RESTARTS)]}


def _measure_time(session: Session, case: Large) -> Result:
    X = case.load(session)
    _sweep(X, _KS, 0)
    seconds, result = best_time(partial(_sweep, X, _KS, 0))
    times = {OURS.name: seconds}
    if not session.options.ours:
        warmed([SCIKIT_LEARN], X.dtype)
        times[SCIKIT_LEARN.name] = best_time(partial(_peer_curve, X, 1))[0]
    models = map(result.model, _KS)
    return {"seconds": times, "sse": [sse(X, fit.cluster_centers_, fit.labels_) for fit in models]}


def _line(result: Result) -> str:
    return f"{result.get('seconds', '')} SSE at k = {_KS[-1]}: {result['sse'][-1]:.6g}"


def run(session: Session) -> None:
    cases = map(Known, ["iris", "ruspini", *FRANTI_SMALL])
    known = session.measure("sweep-known", cases, partial(_measure_known, session))
    rows = [[case, *result.values()] for case, result in known.items()]
    session.publish("sweep-known", markdown_table(["set", "ks", "goal", "seeds"], rows), _PAGE)

    fresh = session.measure("sweep-fresh", _FRESH, _measure_fresh)
    rows = [[case, *result.values()] for case, result in fresh.items()]
    header = ["sets", "right", "`None`, though clustered", "another k"]
    session.publish("sweep-fresh", markdown_table(header, rows), _PAGE)

    timed = session.measure("sweep-loop", _LARGE, partial(_measure_time, session), _line)
    if session.options.ours:
        return
    bars = session.measure("sweep-restarts", _LARGE, partial(_measure_restarts, session), _line)
    rows = []
    for case in filter(bars.__contains__, timed):
        ratio = fmean(np.divide(timed[case]["sse"], bars[case]["sse"]))
        session.check(ratio <= 1, f"{case}: the SSE is above that of {_RESTARTS} restarts")
        times = (f"{time:.3g}" for time in timed[case]["seconds"].values())
        rows.append([case, *times, f"**{speedup(timed[case]):.1f}×**", f"{ratio:.4f}"])
    header = ["data", "sweep (s)", "loop (s)", "speed-up", f"SSE over `n_init={_RESTARTS}`"]
    if session.is_complete("sweep-restarts"):
        session.publish("sweep-loop", markdown_table(header, rows), _PAGE)
