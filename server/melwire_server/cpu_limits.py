"""Counts the cores that this process may use, given its CPU affinity and its cgroup's CPU quota."""

import math
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path


def _iterate_cgroup_directories(proc_directory: Path) -> Iterator[Path]:
    """Yield the process's v2 and v1 `cpu` cgroups, and their visible ancestors, whose quotas also apply."""
    cgroup_paths = {}  # by file system type
    for line in (proc_directory / "cgroup").read_text().splitlines():
        _, controllers, path = line.split(":", 2)
        if not controllers:
            cgroup_paths["cgroup2"] = Path(path)
        elif "cpu" in controllers.split(","):
            cgroup_paths["cgroup"] = Path(path)
    for line in (proc_directory / "mountinfo").read_text(errors="replace").splitlines():
        mount_fields, _, file_system_fields = line.partition(" - ")
        if cgroup_path := cgroup_paths.get(file_system_fields.partition(" ")[0]):
            # A container's mount may expose only a subtree of the hierarchy.
            mount_root, mount_point = mount_fields.split()[3:5]
            relative_path = cgroup_path.relative_to(mount_root) if cgroup_path.is_relative_to(mount_root) else Path()
            for ancestor in (relative_path, *relative_path.parents):
                yield mount_point / ancestor


def _read_quota_cores(cgroup_directory: Path) -> float:
    """Return the cgroup's own quota in cores, or infinity. For no quota, v2 has "max" and v1 has -1."""
    for file_names in (["cpu.max"], ["cpu.cfs_quota_us", "cpu.cfs_period_us"]):
        with suppress(OSError, ValueError):
            text = " ".join((cgroup_directory / name).read_text() for name in file_names)
            quota_us, period_us = map(int, text.split())
            if quota_us > 0 and period_us > 0:
                return quota_us / period_us
    return math.inf


def count_usable_cores(proc_directory: Path = Path("/proc/self")) -> int:
    """A fractional quota is rounded up."""
    core_limits: list[float] = [os.process_cpu_count() or 1]
    with suppress(OSError, ValueError):  # there are no cgroups outside Linux
        core_limits += map(_read_quota_cores, _iterate_cgroup_directories(proc_directory))
    return math.ceil(min(core_limits))
