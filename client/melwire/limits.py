"""Resource limits of the operating system."""

from contextlib import suppress


def raise_file_limit() -> None:
    """Raise RLIMIT_NOFILE to its hard limit. Each stream needs a socket, and the usual soft limit is 1,024."""
    with suppress(ImportError, ValueError, OSError):
        import resource

        hard_limit = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
        resource.setrlimit(resource.RLIMIT_NOFILE, (hard_limit, hard_limit))
