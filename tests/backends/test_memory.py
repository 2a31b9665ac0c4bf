import psutil
import pytest

from kmeans_accel import KMeans
from kmeans_accel.backends import memory


@pytest.mark.parametrize(
    ("size", "expected"),
    [
        ("2GB", 2e9),
        (" 1.5 GiB", 1.5 * 2**30),
        ("400mb", 4e8),
        ("64k", 64e3),
        ("77", 77),
        (4e8, 4e8),
    ],
)
def test_sizes_are_read_as_people_write_them(size, expected):
    assert memory.as_bytes(size) == expected


@pytest.mark.parametrize("size", ["lots", "1,5GB", "2 GBs", "", "0MB", -1, True, float("nan"), []])
def test_what_is_no_size_is_refused(size):
    with pytest.raises(ValueError, match="'memory_limit' parameter"):
        KMeans(1, memory_limit=size).fit([[1.0]])


@pytest.mark.parametrize(
    ("membership", "folder", "names"),
    [
        ("0::/pod/box", "pod", ("memory.max", "memory.current", "")),
        (
            "3:cpu:/\n4:memory:/x",
            "memory",
            ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_"),
        ),
    ],
)
def test_the_default_heeds_a_container(membership, folder, names, tmp_path, monkeypatch):
    monkeypatch.setattr(memory, "_MEMBERSHIP", tmp_path / "cgroup")
    monkeypatch.setattr(memory, "_GROUPS", tmp_path)
    assert memory.default_limit() == pytest.approx(0.7 * psutil.virtual_memory().available, rel=0.5)
    (limit, usage, prefix), group = names, tmp_path / folder
    (group / "box").mkdir(parents=True)
    (group / "box" / limit).write_text("max\n")
    (group / limit).write_text("5000\n")
    (group / usage).write_text("4500\n")
    (group / "memory.stat").write_text(f"{prefix}active_file 200\n{prefix}inactive_file 300\n")
    (tmp_path / "cgroup").write_text(membership)
    assert memory.default_limit() == 700
