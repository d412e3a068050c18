"""What the machine and its cgroup allow, and how one memory budget is shared out."""

import os
import shutil
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

MIB = 1 << 20
DEFAULT_MEMORY = 2048 * MIB
FIXED_MEMORY = 256 * MIB
"""Python, the libraries, the store's caches and a Kafka fetch."""


class Budget:
    """Bytes, but for the counts at the end. Past its cap, a larger buffer would buy no speed."""

    def __init__(self, total: int = DEFAULT_MEMORY) -> None:
        self.total, spare = total, max(total - FIXED_MEMORY, 128 * MIB)
        self.batch = spare // 96
        self.journal = min(spare // 128, 8 * MIB)
        self.cache = min(spare // 32, 48 * MIB)
        self.fold = min(spare // 56, 32 * MIB)
        """Compressed deltas that one fold takes."""
        self.query = spare // 14
        self.bodies = spare // 28
        """HTTP bodies in hand, for each kind of access."""
        self.record, self.body = min(spare // 64, 16 * MIB), min(spare // 64, 10 * MIB)
        """The longest. Analysing one can take 30 times its length, and parsing JSON 50 times."""
        self.message = min(spare // 32, 50 * MIB)
        self.calls = spare // (224 << 10)
        self.waiters = spare // (3584 << 10)
        """Senders that wait for room in the journal: each holds what it has sent."""


def memory_limit(root: Path = Path("/")) -> int:
    """The cgroup's, else `DEFAULT_MEMORY`."""
    machine = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    # Version 1 spells "none" as a huge number.
    return min((limit for limit in _cgroup_limits(root) if limit < machine), default=min(machine, DEFAULT_MEMORY))


def _cgroup_limits(root: Path) -> Iterator[int]:
    """Of our cgroup, and of each one above it that sets one."""
    with suppress(OSError):
        for line in (root / "proc/self/cgroup").read_text().splitlines():
            _, controllers, path = line.split(":", 2)
            if controllers and "memory" not in controllers.split(","):
                continue
            own, name = Path(path.lstrip("/")), "memory.limit_in_bytes" if controllers else "memory.max"
            for group in (own, *own.parents):
                with suppress(OSError, ValueError):
                    yield int((root / "sys/fs/cgroup" / controllers / group / name).read_text())


def spare_disk(folder: Path, reserves: int) -> int:
    """Free bytes beyond so many reserves, of 64 MiB or a twentieth of a small disk. Deleting needs room too."""
    disk = shutil.disk_usage(folder)
    return disk.free - reserves * min(64 * MIB, disk.total // 20)
