"""The contract with each screen."""

import pytest

from kmeans_accel.backends.gpu.rows import GpuRows
from tests.backends.contract import Contract


@pytest.fixture
def prepare(screening_device):
    return lambda X, weights, job: GpuRows(screening_device, X, weights)


class TestGpu(Contract):
    most_columns = 150


@pytest.mark.gpu
@pytest.mark.parametrize("device", ["cuda"], indirect=True)
class TestFullGrid(Contract):
    """Enough rows for blocks to run at the same time, which the emulator's never do."""

    seeds = range(2)
    most_rows, most_columns, most_centers = 40_000, 150, 200

    @pytest.fixture
    def prepare(self, device):
        return lambda X, weights, job: GpuRows(device, X, weights)
