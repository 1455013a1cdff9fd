"""A test that lacks a program or data skips, except in CI, where it fails."""

import os
import shutil

import pytest


def skip_missing(what):
    if os.environ.get("CI"):
        pytest.fail(f"CI must provide {what}")
    pytest.skip(f"needs {what}")


def require_program(name):
    return shutil.which(name) or skip_missing(name)
