"""How much memory a job may take."""

import re
from collections.abc import Iterator
from contextlib import suppress
from numbers import Real
from pathlib import Path, PurePosixPath
from typing import Any

import psutil

_SIZE = re.compile(r"\s*(\d+\.?\d*|\.\d+)\s*(?:([kmgt])(i?)b?|b?)\s*", re.IGNORECASE)
# The rest is left to the labels, the file cache and other programs.
_SHARE_OF_FREE = 0.7
_MEMBERSHIP, _GROUPS = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")
# For each version of control groups: its folder, and its names for the limit, the bytes in use,
# and the prefix of its counts of the file cache among those.
_VERSIONS = {
    "": ("memory.max", "memory.current", ""),
    "memory": ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_"),
}


def as_bytes(size: Any) -> int | None:
    """The bytes in a number, or in text such as "2GB" or "1.5 GiB". None if it is no size."""
    if isinstance(size, str) and (match := _SIZE.fullmatch(size)):
        power = "kmgt".index(match[2].lower()) + 1 if match[2] else 0
        size = float(match[1]) * (1024 if match[3] else 1000) ** power
    if isinstance(size, bool) or not isinstance(size, Real) or not 1 <= float(size) < 2**63:
        return None
    return int(float(size))


def default_limit() -> int:
    """A share of the memory that is free, on the machine and in each container around us."""
    machine = psutil.virtual_memory()
    return int(_SHARE_OF_FREE * min([machine.available, *_free_in_containers(machine.total)]))


def _free_in_containers(total: int) -> Iterator[int]:
    """For each whose limit is below the machine's total."""
    for line in _MEMBERSHIP.read_text().splitlines() if _MEMBERSHIP.exists() else ():
        _, version, path = line.split(":", 2)
        if version not in _VERSIONS:
            continue
        limit, usage, prefix = _VERSIONS[version]
        group = PurePosixPath(path.lstrip("/"))
        for folder in (_GROUPS / version / each for each in (group, *group.parents)):
            # A group without a limit has no such file, or "max" in it.
            with suppress(OSError, ValueError):
                if (most := int((folder / limit).read_text())) >= total:
                    continue
                free = most - int((folder / usage).read_text())
                counts = dict(map(str.split, (folder / "memory.stat").read_text().splitlines()))
                cached = (int(counts[f"{prefix}{age}_file"]) for age in ("active", "inactive"))
                yield free + sum(cached)
