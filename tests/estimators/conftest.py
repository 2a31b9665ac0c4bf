from functools import partial

import pytest

from kmeans_accel import KMeans


@pytest.fixture
def make_kmeans():
    """Makes the estimator for tests that hold on every backend. Other folders define their own."""
    return partial(KMeans, backend="cpu")


def pytest_collection_modifyitems(config, items):
    """Deselect the tests for which their module's `reason_to_leave_out` gives a reason."""

    def left_out(item):
        reason = getattr(getattr(item, "module", None), "reason_to_leave_out", None)
        return reason and reason(item.name)

    config.hook.pytest_deselected(items=list(filter(left_out, items)))
    items[:] = [item for item in items if not left_out(item)]
