"""The commands `fit`, `sweep` and `predict`.

Whatever needs scikit-learn is imported where it is used, so that it can load while DuckDB reads.
"""

from pathlib import Path
from time import perf_counter
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import issparse

import kmeans_accel
from kmeans_accel.cli import pictures, reports
from kmeans_accel.cli.options import Fitting, Output
from kmeans_accel.cli.sources import Source
from kmeans_accel.cli.terminal import (
    counted,
    duration,
    number,
    say,
    say_json,
    say_table,
    shows_progress,
    working,
)
from kmeans_accel.estimators.parameters import check_parameters
from kmeans_accel.files import Features, Table, require_label_output, write_labels

Parameters = dict[str, Any]


def fit(
    source: Source,
    ks: list[int],
    parameters: Parameters,
    minibatch: bool,
    truth: str | None,
    output: Output,
    model_path: Path | None,
    plot: Path | None,
    as_json: bool,
) -> None:
    check_parameters("kmeans-accel", parameters)
    if parameters["checkpoint"] and len(ks) > 1:
        raise ValueError("--checkpoint holds one fit, not a sweep. Give -k a single number.")
    source.require_safe([output.out, model_path, plot, parameters["checkpoint"]])
    if minibatch:
        parameters = _for_minibatch(parameters, ks)
    pictures.require_picture(plot)
    _require_output(output)
    with source.open() as table:
        _require_output(output, table)
        features = source.features(table, truth)
        scaler = source.scale(features)
        started = perf_counter()
        curve, model = _fit(features, ks, parameters, minibatch)
        seconds = perf_counter() - started
        _write(table, features, model.labels_, output)
    if model_path:
        _save(model, scaler, None if table.is_bare else features.columns, model_path)
    if plot:
        with working("Drawing"):
            pictures.draw(plot, curve, features.X, features.columns, model, features.truth)

    k, centers = model.n_clusters, model.cluster_centers_
    facts: dict[str, Any] = reports.input_facts(features) | {
        "k": k,
        "sse": model.inertia_,
        "sizes": np.bincount(model.labels_, minlength=k),
        "centers": scaler.inverse_transform(centers) if scaler else centers,
        "n_iter": model.n_iter_,
        "backend": model.backend_,
        "seconds": seconds,
    }
    if features.truth:
        facts["truth"] = reports.truth_facts(features.truth, model.labels_, k)
    if as_json:
        return say_json(facts)
    reports.say_input(features, scaled=bool(scaler))
    if curve:
        say(curve.reason, "")
    say_clusters = reports.say_largest if issparse(features.X) else reports.say_clusters
    say_clusters(facts["sizes"], facts["centers"], features.columns)
    iterations = counted(model.n_iter_, "iteration")
    if parameters.get("refine"):
        iterations = f"refined, then {iterations} to settle"
    error = "Sum of 1 - cosine" if model.metric == "cosine" else "SSE"
    say(f"{error} {number(model.inertia_)}, {iterations}, {model.backend_}, {duration(seconds)}")
    if features.truth:
        say("")
        reports.say_truth(facts["truth"])
    return _say_written(output.out, model_path, plot)


def sweep(
    source: Source, ks: list[int], parameters: Parameters, plot: Path | None, as_json: bool
) -> None:
    check_parameters("kmeans-accel", parameters)
    source.require_safe([plot])
    pictures.require_picture(plot)
    with source.open() as table:
        features = source.features(table)
    scaler = source.scale(features)
    curve = _sweep(features, ks, parameters)
    if plot:
        pictures.draw(plot, curve)
    if as_json:
        found = {
            name: getattr(curve, name) for name in ("ks", "sse", "best_k", "elbow_k", "reason")
        }
        return say_json(reports.input_facts(features) | found)
    reports.say_input(features, scaled=bool(scaler))
    say(*repr(curve).splitlines())
    return _say_written(plot)


def predict(
    model_path: Path, source: Source, parameters: Parameters, output: Output, as_json: bool
) -> None:
    from kmeans_accel.estimators.storage import load, steps_of

    check_parameters("kmeans-accel", parameters)
    source.require_safe([output.out], model_path)
    _require_output(output)
    model = load(model_path)
    scaler, estimator = steps_of(model)
    # Every model predicts within a `memory_limit`, though only KMeans has it as a parameter.
    vars(estimator).update(parameters)
    # The columns are matched here, so the model is given a bare array.
    names = vars(scaler or estimator).pop("feature_names_in_", None)
    with source.open() as table:
        _require_output(output, table)
        by_name = names is not None and not table.is_bare
        features = source.features(table, default=list(names) if by_name else None)
        if len(features.columns) != estimator.n_features_in_:
            raise ValueError(
                f"The model has {counted(estimator.n_features_in_, 'column')}, but {table.name} "
                f"gives {len(features.columns)}. Name them with --columns, in the model's order."
            )
        labels = estimator.predict(source.scaled(features.X, scaler) if scaler else features.X)
        _write(table, features, labels, output)
    k = len(estimator.cluster_centers_)
    sizes = np.bincount(labels, minlength=k)
    if as_json:
        return say_json(reports.input_facts(features) | {"k": k, "sizes": sizes})
    reports.say_input(features)
    say_table(["cluster", "size"], ([str(i), f"{size:,}"] for i, size in enumerate(sizes)))
    return _say_written(output.out)


def _for_minibatch(parameters: Parameters, ks: list[int]) -> Parameters:
    """The parameters that `MiniBatchKMeans` takes. It has its own default for `tol`."""
    if len(ks) > 1:
        raise ValueError("--minibatch fits a single k. Give -k a number.")
    known = kmeans_accel.MiniBatchKMeans().get_params()
    for name, value in parameters.items():
        if name not in known and name != "refine" and value is not None:
            raise ValueError(f"--{name.replace('_', '-')} does not go with --minibatch.")
    if parameters["tol"] == Fitting.tol:
        del known["tol"]
    return {name: value for name, value in parameters.items() if name in known}


def _fit(
    features: Features, ks: list[int], parameters: Parameters, minibatch: bool
) -> tuple[Any, Any]:
    """The sweep, if there are several k to choose from, and the model."""
    if len(ks) == 1:
        features.require_rows(ks[0])
        kind = kmeans_accel.MiniBatchKMeans if minibatch else kmeans_accel.KMeans
        model = kind(ks[0], verbose=shows_progress(), **parameters)
        return None, model.fit(features.X, sample_weight=features.weights).set_params(verbose=0)
    curve = _sweep(features, ks, parameters)
    if curve.best_k is None:
        elbow = f" The elbow is at {curve.elbow_k}." if curve.elbow_k else ""
        raise ValueError(f"{curve.reason}{elbow} Give -k a number, or a range such as 1..100.")
    return curve, curve.model(curve.best_k)


def _sweep(features: Features, ks: list[int], parameters: Parameters) -> Any:
    features.require_rows(ks[0])
    possible = [k for k in ks if k <= features.X.shape[0]]
    with working("Sweeping"):
        return kmeans_accel.sweep(
            features.X, possible, sample_weight=features.weights, **parameters
        )


def _save(model: Any, scaler: Any, columns: list[str] | None, path: Path) -> None:
    from sklearn.pipeline import make_pipeline

    from kmeans_accel.estimators.storage import save

    save(make_pipeline(scaler, model) if scaler else model, path, columns)


def _require_output(output: Output, table: Table | None = None) -> None:
    if output.out:
        require_label_output(output.out, table, output.label_column)


def _write(table: Table, features: Features, labels: NDArray[Any], output: Output) -> None:
    if output.out:
        with working("Writing"):
            write_labels(table, features.labels_by_row(labels), output.out, output.label_column)


def _say_written(*paths: Path | None) -> None:
    if written := [str(path) for path in paths if path]:
        say("", f"Wrote {', '.join(written)}")
