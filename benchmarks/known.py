"""Small public sets whose best SSE is known, from the folder given with --data."""

import json
from typing import NamedTuple

import numpy as np

from benchmarks.peers import Array
from benchmarks.session import Session

FRANTI_SMALL = ("s1", "s2", "s3", "s4", "a1", "a2", "a3", "unbalance")
NEAR = 0.001
"""An SSE within this share of the reference has found the same optimum."""


class Known(NamedTuple):
    name: str

    def load(self, session: Session) -> Array:
        return np.load(session.folders.data_file("quality.npz"))[self.name]

    def references(self, session: Session) -> dict[int, float]:
        """The reference SSE at each k that has one."""
        listed = json.loads(session.folders.data_file("quality.json").read_text())
        return {int(k): sse for k, sse in listed[self.name].items()}
