import subprocess
import sys

import pytest


def list_loaded_modules(code):
    program = f"{code}\nimport sys\nprint(*sys.modules)"
    return subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True).stdout.split()


@pytest.mark.parametrize(
    ("code", "unexpected_prefixes"),
    [
        ("from melwire.cli import create_app; create_app()", ("numpy", "grpc", "pydantic", "av")),
        ("import melwire_server.backends.local", ("melwire_server.models.parakeet", "melwire_server.kernels")),
        ("from melwire import Client", ("melwire_server", "melwire_lab", "av", "grpc")),
    ],
)
def test_an_import_loads_only_what_it_needs(code, unexpected_prefixes):
    assert [name for name in list_loaded_modules(code) if name.startswith(unexpected_prefixes)] == []
