"""The cores and the memory that this process may use."""

import os
from contextlib import suppress
from pathlib import Path

_CGROUPS = Path("/sys/fs/cgroup")
_IDLE_WORKER_BYTES = 500e6  # Python, Polars and PyTorch


def usable_cores() -> int:
    """The cores that this process may run on, or OMP_NUM_THREADS if that is fewer."""
    limit = os.environ.get("OMP_NUM_THREADS", "").split(",")[0].strip()
    if limit == "1":
        return 1
    from joblib import cpu_count  # it knows of affinity and of containers' quotas

    return min(cpu_count(), int(limit)) if limit.isdecimal() and int(limit) > 0 else cpu_count()


def free_memory() -> float:
    """In bytes, and within the limit of a container or of a cluster's job."""
    import psutil

    limits = []
    with suppress(OSError):
        for line in Path("/proc/self/cgroup").read_text().splitlines():
            group = Path(line.split(":", 2)[2].lstrip("/"))
            for level in (group, *group.parents):
                for file in (level / "memory.max", "memory" / level / "memory.limit_in_bytes"):
                    with suppress(OSError, ValueError):
                        limits.append(int((_CGROUPS / file).read_text()) - _resident())
    return min([psutil.virtual_memory().available, *limits])


class MemoryBudget:
    """A worker is taken to need what this process has needed, at its most, for the same work."""

    def __init__(self, room: float) -> None:
        self.room, self._before, self._needed = room, _resident(), 0

    def allows(self, workers: int) -> bool:
        self._needed = max(self._needed, _resident() - self._before)
        return self._needed + workers * (self._needed + _IDLE_WORKER_BYTES) <= 0.9 * self.room


def _resident() -> int:
    import psutil

    return psutil.Process().memory_info().rss
