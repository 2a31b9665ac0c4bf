"""The choice among backends."""

from kmeans_accel.backends.cpu.rows import CpuRows
from kmeans_accel.backends.protocol import Array, Floats, Job, Rows

BACKENDS = ("auto", "cpu")


def prepare(
    X: Array, weights: Floats | None, job: Job, backend: str, n_threads: int | None
) -> Rows:
    """Hand checked rows to the backend that is to run the job."""
    return CpuRows(X, weights, job, n_threads)
