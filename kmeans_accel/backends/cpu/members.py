"""The rows of each cluster, so that one thread can take them in order."""

import numpy as np

from kmeans_accel.backends.cpu.native import I32, I64, U8, Bundle, Kernel
from kmeans_accel.backends.cpu.threads import Team


class Members(Bundle):
    """Row numbers by cluster: those of cluster j are `rows[starts[j] : starts[j + 1]]`, rising."""

    labels: I32
    n: int
    k: int
    starts: I64
    rows: I64


@Kernel
def _list_members(job: Members, _: int, scratch: U8) -> None:
    for i in range(job.n):
        job.starts[job.labels[i] + 2] += 1
    job.starts[1] = 0
    for j in range(job.k):
        job.starts[j + 2] += job.starts[j + 1]
    for i in range(job.n):
        if job.labels[i] >= 0:
            job.rows[job.starts[job.labels[i] + 1]] = i
            job.starts[job.labels[i] + 1] += 1


def members_of(team: Team, labels: I32, k: int) -> Members:
    """A row with label -1 is in no cluster."""
    n = len(labels)
    members = Members(
        labels=labels, n=n, k=k, starts=np.zeros(k + 2, np.int64), rows=np.empty(n, np.int64)
    )
    team.run(_list_members, members, 1, 1)
    return members
