"""Each run is a new process, on a small package whose kernel inlines a constant from two imports away."""

import subprocess
import sys

import pytest

SOURCES = {
    "__init__": "",
    "constants": "OFFSET = 1\n",
    "inlined": """
from melwire.simd.jit import compile_kernel
from melwire_example.constants import OFFSET

@compile_kernel
def add_offset(value):
    return value + OFFSET
""",
    "kernel": """
from melwire.simd.jit import compile_kernel
from melwire_example import (
    inlined,
)

@compile_kernel
def compute_result(value):
    return inlined.add_offset(value)
""",
}
PROGRAM = """
from melwire_example.kernel import compute_result
print(compute_result(10), "cached" if compute_result.stats.cache_hits else "compiled")
"""
# Large enough for an index file, and too small for machine code.
LIMIT_FILE_SIZE = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (3000, 3000))\n"


@pytest.fixture
def package(tmp_path):
    directory = tmp_path / "melwire_example"
    directory.mkdir()
    for name, source in SOURCES.items():
        (directory / f"{name}.py").write_text(source)
    assert run_kernel(directory) == "11 compiled"
    return directory


def run_kernel(package, preamble=""):
    process = subprocess.run(
        [sys.executable, "-B", "-c", preamble + PROGRAM], cwd=package.parent, capture_output=True, text=True
    )
    assert (process.returncode, process.stderr) == (0, "")
    return process.stdout.strip()


def test_an_edit_to_an_imported_module_invalidates_the_cache_even_if_a_write_fails(package):
    assert run_kernel(package) == "11 cached"
    (package / "constants.py").write_text("OFFSET = 2\n")
    assert run_kernel(package, LIMIT_FILE_SIZE) == "12 compiled"
    assert run_kernel(package) == "12 compiled"


@pytest.mark.parametrize("pattern", ["*.nbi", "*.nbc"])
def test_empty_cache_files_are_replaced(package, pattern):
    for path in list(package.rglob(pattern)):
        path.write_bytes(b"")
    assert run_kernel(package) == "11 compiled"
    assert run_kernel(package) == "11 cached"
