"""Chooses a directory for uploads that is on disk. Files in a tmpfs count towards the server's memory."""

import os
import tempfile
from contextlib import suppress
from pathlib import Path

MOUNT_TABLE = Path("/proc/self/mountinfo")
MEMORY_FILE_SYSTEMS = ("tmpfs", "ramfs", "devtmpfs")


def is_memory_backed(directory: Path) -> bool:
    """False where there is no mount table, as on macOS and Windows."""
    with suppress(OSError):
        mounts = MOUNT_TABLE.read_text(errors="replace").splitlines()
        device = directory.stat().st_dev
        for mount in mounts:
            mount_fields, _, file_system_fields = mount.partition(" - ")
            if mount_fields.split()[2] == f"{os.major(device)}:{os.minor(device)}":
                return file_system_fields.split()[0] in MEMORY_FILE_SYSTEMS
    return False


def find_disk_directory(cache_directory: Path | None) -> Path | None:
    """Return the first writable directory that is not in memory: the temporary directories, then the caches.

    systemd's DynamicUser makes both /tmp and /var/tmp a tmpfs, and names a directory on disk in CACHE_DIRECTORY.
    """
    candidates = [
        tempfile.gettempdir(),
        "/var/tmp",
        cache_directory,
        *os.environ.get("CACHE_DIRECTORY", "").split(":"),
        os.environ.get("XDG_CACHE_HOME"),
        os.path.expanduser("~/.cache"),  # noqa: PTH111  (Path.expanduser raises for a user without a home)
    ]
    for directory in map(Path, filter(None, candidates)):
        if directory.is_dir() and os.access(directory, os.W_OK | os.X_OK) and not is_memory_backed(directory):
            return directory
    return None
