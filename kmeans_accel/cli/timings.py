"""The command `bench`."""

from collections.abc import Sequence
from typing import Any

from scipy.sparse import issparse

from kmeans_accel.cli import reports
from kmeans_accel.cli.sources import Source
from kmeans_accel.cli.terminal import duration, number, say, say_json, say_table, working
from kmeans_accel.estimators.timing import Timing, time_fits


def bench(
    source: Source,
    k: int,
    backends: list[str],
    threads: list[int],
    parameters: dict[str, Any],
    as_json: bool,
) -> None:
    with source.open() as table:
        features = source.features(table)
    if issparse(features.X):
        raise ValueError("bench times dense rows only. For sparse rows, fit reports its time.")
    features.require_rows(k)
    scaler = source.scale(features)
    with working("Timing"):
        timings = list(
            time_fits(
                features.X, k, backends, threads, sample_weight=features.weights, **parameters
            )
        )
    if as_json:
        runs = [timing._asdict() for timing in timings]
        say_json(reports.input_facts(features) | {"k": k, "runs": runs})
    else:
        reports.say_input(features, scaled=bool(scaler))
        say_timings(timings)


def say_timings(timings: Sequence[Timing]) -> None:
    """A row for each contestant, with its speed over that of scikit-learn on as many threads."""
    peers = {timing.threads: timing for timing in timings if timing.name == "scikit-learn"}

    def cells(timing: Timing) -> list[str]:
        peer = peers[timing.threads]
        ours, theirs = timing.fit_seconds, peer.fit_seconds
        if timing.seeding_seconds and peer.seeding_seconds:
            ours, theirs = ours + timing.seeding_seconds, theirs + peer.seeding_seconds
        return [
            timing.name,
            str(timing.threads),
            duration(timing.seeding_seconds) if timing.seeding_seconds else "-",
            duration(timing.fit_seconds),
            str(timing.n_iter),
            number(timing.sse),
            f"{theirs / ours:.1f}x",
        ]

    say_table(["", "threads", "seeding", "fit", "iterations", "SSE", "speed"], map(cells, timings))
    say("Every fit has the same start. Compile time is left out.")
