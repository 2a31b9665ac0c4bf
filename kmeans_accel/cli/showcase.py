"""The commands `demo` and `info`."""

import os
import platform
import tempfile
from importlib.metadata import version
from itertools import chain, count
from pathlib import Path

import numpy as np

import kmeans_accel
from kmeans_accel.backends import gpu
from kmeans_accel.backends.cpu import chip
from kmeans_accel.backends.cpu.threads import default_threads
from kmeans_accel.cli.terminal import say, say_json, working

_PHOTO_COLOURS = 64
_LIBRARIES = "numpy", "numba", "llvmlite", "scikit-learn", "duckdb"


def info(as_json: bool) -> None:
    versions = {"kmeans-accel": kmeans_accel.__version__, "python": platform.python_version()}
    sections = {
        "cpu": chip.describe() | {"threads": str(default_threads())},
        "gpu": gpu.describe(),
        "versions": versions | {name: version(name) for name in _LIBRARIES},
    }
    if as_json:
        say_json(sections)
        return
    width = max(len(name) for facts in sections.values() for name in facts)
    for title, facts in sections.items():
        say(title, *(f"  {name:<{width}}  {value}" for name, value in facts.items()))


def demo(plot: Path | None) -> None:
    _cluster_iris(plot or _new_file("iris.png"))
    say("")
    _race_on_photo()


def _cluster_iris(plot: Path) -> None:
    from sklearn.datasets import load_iris

    from kmeans_accel.atomic import require_writable
    from kmeans_accel.cli import pictures, reports
    from kmeans_accel.files.features import Classes

    pictures.require_picture(plot)
    require_writable(plot)
    iris = load_iris()
    species = Classes(iris.target_names.tolist(), iris.target)
    say("Iris: 150 flowers, 4 measurements of each. How many clusters are there?", "")
    curve = kmeans_accel.sweep(iris.data, range(1, 11), random_state=0)
    say(*repr(curve).splitlines(), "", "The clusters against the species, which the fit never saw:")
    model = curve.model(curve.best_k or len(species.names))
    reports.say_truth(reports.truth_facts(species, model.labels_, model.n_clusters))
    with working("Drawing"):
        pictures.draw(plot, curve, iris.data, iris.feature_names, model, species)
    say("", f"Drew the elbow, the clusters and the species in {plot.absolute()}")


def _race_on_photo() -> None:
    from sklearn.datasets import load_sample_image

    from kmeans_accel.cli.timings import say_timings
    from kmeans_accel.estimators.timing import time_fits

    pixels = load_sample_image("china.jpg").reshape(-1, 3).astype(np.float64)
    say(f"A photo: {len(pixels):,} pixels into {_PHOTO_COLOURS} colours, beside scikit-learn.", "")
    with working("Timing"):
        timings = list(time_fits(pixels, _PHOTO_COLOURS))
    say_timings(timings)


def _new_file(name: str) -> Path:
    """This name, or a numbered one, that no file has yet. Here, unless this folder is read-only."""
    first = Path("." if os.access(".", os.W_OK) else tempfile.mkdtemp(), name)
    numbered = (first.with_stem(f"{first.stem}-{number}") for number in count(2))
    return next(path for path in chain([first], numbered) if not os.path.lexists(path))
