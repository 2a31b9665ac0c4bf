from functools import partial

import pytest

from kmeans_accel import KMeans
from kmeans_accel.backends.cpu import merging, rows


@pytest.fixture(params=["as chosen", "as if large"])
def make_kmeans(request, monkeypatch):
    """Makes the estimator for tests that hold on every backend. Other folders define their own.

    Small inputs skip the screens and the merging of equal rows, so each test also runs with both.
    """
    if request.param == "as if large":
        monkeypatch.setattr(rows, "_DIRECT_FIT", 0)
        monkeypatch.setattr(rows, "_DIRECT_PASS", 0)
        monkeypatch.setattr(merging, "_LEAST_ROWS", 0)
        monkeypatch.setattr(merging, "_SAMPLE_REPEATS", 0)
    return partial(KMeans, backend="cpu")


def pytest_collection_modifyitems(config, items):
    """Deselect the tests for which their module's `reason_to_leave_out` gives a reason."""

    def left_out(item):
        reason = getattr(getattr(item, "module", None), "reason_to_leave_out", None)
        return reason and reason(item.name)

    config.hook.pytest_deselected(items=list(filter(left_out, items)))
    items[:] = [item for item in items if not left_out(item)]
