import pytest

from kmeans_accel.backends.cpu import rows, threads
from tests.backends.batches import WholeContract


@pytest.fixture(params=["direct", "screened"])
def prepare(request, monkeypatch):
    monkeypatch.setattr(threads, "_WORK_PER_THREAD", 5000)
    for name in "_DIRECT_FIT", "_DIRECT_PASS":
        monkeypatch.setattr(rows, name, 0 if request.param == "screened" else float("inf"))
    return rows.CpuRows


class TestCpu(WholeContract):
    pass
