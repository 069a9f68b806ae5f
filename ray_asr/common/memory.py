"""The main memory that this process may use."""

from contextlib import suppress
from pathlib import Path

import psutil


def get_memory_limit(root: Path = Path("/")) -> int:
    """The machine's bytes, or the lowest limit of the cgroups of a container or a SLURM job."""
    limits, memberships = [psutil.virtual_memory().total], root / "proc/self/cgroup"
    for line in memberships.read_text().splitlines() if memberships.exists() else []:
        _, controller, group = line.split(":", 2)
        name = "memory.limit_in_bytes" if controller else "memory.max"  # version 1 or 2
        for ancestor in (path := Path(group.lstrip("/")), *path.parents):
            file = root / "sys/fs/cgroup" / controller / ancestor / name
            with suppress(OSError, ValueError):  # another controller, or the value `max`
                limits.append(int(file.read_text()))
    return min(limits)
