"""One run of a race: which cases it covers, their saved results, and what reaches the docs."""

import json
from argparse import Namespace
from collections.abc import Callable, Iterable, Mapping
from fnmatch import fnmatchcase
from pathlib import Path
from time import monotonic
from typing import Any, Protocol

import numpy as np
from numpy.typing import DTypeLike, NDArray

from benchmarks import report
from benchmarks.machine import describe_machine
from benchmarks.peers import OURS, Contestant
from benchmarks.workloads import Folders, Workload


class Named(Protocol):
    @property
    def name(self) -> str: ...


# What was measured on one case: anything that JSON can hold.
type Result = dict[str, Any]


class Session:
    def __init__(self, options: Namespace) -> None:
        self.options = options
        self.folders = Folders(options.cache, options.data)
        self.official = not (options.ours or options.rows)
        self.matched = self.failed = False
        self._deadline = monotonic() + (options.seconds or np.inf)
        self._complete: set[str] = set()

    def load(self, workload: Workload, dtype: DTypeLike = np.float32) -> NDArray[Any]:
        X, most = workload.load(self.folders, dtype), self.options.rows
        return np.ascontiguousarray(X[:: -(-len(X) // most)]) if most else X

    def contestants(self, peers: Iterable[Contestant]) -> list[Contestant]:
        return [OURS] if self.options.ours else [OURS, *peers]

    def measure[Case: Named](
        self,
        table: str,
        cases: Iterable[Case],
        measure: Callable[[Case], Result],
        line: Callable[[Result], str] = str,
    ) -> dict[str, Result]:
        """Measure, print and save each chosen case. Return the results by the cases' names.

        Saved results stand in for the cases left out, so that a long race can run in slices.
        """
        cases = list(cases)
        fresh = self.official and not (self.options.resume or self.options.only)
        saved = {} if fresh else self._saved(table)
        results = saved if self.official else {}
        print(f"== {table}", flush=True)
        for case in filter(self._chosen, cases):
            self.matched = True
            if (self.options.resume and case.name in results) or monotonic() > self._deadline:
                continue
            result = results[case.name] = measure(case)
            if self.official:
                self._path(table).parent.mkdir(parents=True, exist_ok=True)
                self._path(table).write_text(json.dumps(results))
                self._path(table, "txt").write_text(describe_machine())
            elif self.options.ours and not self.options.rows and case.name in saved:
                result = _with_peers(result, saved[case.name])
            print(f"{case.name:<20}{line(result)}", flush=True)
        if self.official and all(case.name in results for case in cases):
            self._complete.add(table)
        return {case.name: results[case.name] for case in cases if case.name in results}

    def is_complete(self, table: str) -> bool:
        """Whether every case has been measured in full."""
        return table in self._complete

    def publish(self, table: str, markdown: str, page: str = "benchmarks.md") -> None:
        """Print a table. If it is complete, put it between its markers in this page of the docs."""
        if self.options.ours:
            return
        # A resumed run that had nothing left to measure has loaded none of the peers.
        record = self._path(table, "txt")
        machine = record.read_text() if self.official and record.exists() else describe_machine()
        markdown = f"{markdown}\n\n{machine}"
        print(f"\n{markdown}\n", flush=True)
        if self.is_complete(table):
            report.write_between_markers(report.DOCS / page, table, markdown)
        elif self.official:
            print("Cases are missing, so the docs are unchanged. Carry on with --resume.")

    def check(self, holds: bool, complaint: str) -> None:
        """Fail the run, once it has finished, if this does not hold."""
        if not holds:
            self.failed = True
            print(f"FAILED: {complaint}", flush=True)

    def _chosen(self, case: Named) -> bool:
        patterns = self.options.only or ["*"]
        return any(fnmatchcase(f"{case.name}-", f"{pattern}-*") for pattern in patterns)

    def _path(self, table: str, suffix: str = "json") -> Path:
        return self.folders.cache / "results" / f"{table}.{suffix}"

    def _saved(self, table: str) -> dict[str, Result]:
        return json.loads(self._path(table).read_text()) if self._path(table).exists() else {}


def _with_peers(ours: Result, saved: Result) -> Result:
    """Our new figures beside the peers' saved ones, as a guide while tuning."""
    return {
        key: {**saved.get(key, {}), **value} if isinstance(value, Mapping) else value
        for key, value in ours.items()
    }
