"""Imports of optional dependencies."""

from collections.abc import Iterator
from contextlib import contextmanager

from melwire.errors import UsageError


@contextmanager
def require_extra(extra: str, purpose: str) -> Iterator[None]:
    """Convert a failed import inside this context to an error that names the extra to install."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise UsageError(
            f"{purpose} needs the '{extra}' extra ({error.name} is missing): "
            f"run pip install '.[{extra}]' in melwire's source directory"
        ) from error
