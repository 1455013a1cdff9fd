import os

import pytest

from melwire_server.cpu_limits import count_usable_cores

V1_PERIOD = {"cpu.cfs_period_us": "100000\n"}


@pytest.mark.parametrize(
    ("membership", "mount_root", "files", "expected_count"),
    [
        ("0::/", "/", {"cpu.max": "200000 100000\n"}, 2),
        ("0::/", "/", {"cpu.max": "max 100000\n"}, 64),
        ("0::/", "/", {"cpu.max": "10000 100000\n"}, 1),
        ("0::/", "/", {"cpu.max": "9900000 100000\n"}, 64),
        ("0::/slice/unit", "/", {"slice/cpu.max": "250000 100000\n", "slice/unit/cpu.max": "max 100000\n"}, 3),
        ("3:cpu,cpuacct:/docker/id", "/docker/id", {"cpu.cfs_quota_us": "400000\n", **V1_PERIOD}, 4),
        ("3:cpu:/job", "/", {"job/cpu.cfs_quota_us": "100000\n", "job/cpu.cfs_period_us": "50000\n"}, 2),
        ("3:cpu:/", "/", {"cpu.cfs_quota_us": "-1\n", **V1_PERIOD}, 64),
        ("malformed", "/", {}, 64),
    ],
)
def test_cgroup_quota_limits_the_core_count(tmp_path, monkeypatch, membership, mount_root, files, expected_count):
    monkeypatch.setattr(os, "process_cpu_count", lambda: 64)
    mount_point = tmp_path / "mount"
    file_system = "cgroup2" if membership.startswith("0::") else "cgroup"
    (tmp_path / "cgroup").write_text(f"4:cpuset:/other\n{membership}\n")
    (tmp_path / "mountinfo").write_text(f"37 36 0:33 {mount_root} {mount_point} rw shared:1 - {file_system} none rw\n")
    for name, content in files.items():
        (mount_point / name).parent.mkdir(parents=True, exist_ok=True)
        (mount_point / name).write_text(content)
    assert count_usable_cores(tmp_path) == expected_count


def test_system_without_cgroups_counts_its_cpus(tmp_path):
    assert count_usable_cores(tmp_path) == os.process_cpu_count()
