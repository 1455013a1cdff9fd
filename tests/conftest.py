import os
from pathlib import Path

import hypothesis
import pytest

import melwire_server  # noqa: F401  (before any test imports ONNX Runtime)
from support.requirements import skip_missing
from support.servers import Server

hypothesis.settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
hypothesis.settings.load_profile("seeded")


def pytest_itemcollected(item):
    if "soak" in item.fixturenames:
        item.add_marker("soak")


@pytest.fixture(scope="session")
def data():
    """The directory of conformance vectors and recorded speech."""
    return Path(os.environ.get("MELWIRE_DATA") or skip_missing("MELWIRE_DATA")).resolve()


@pytest.fixture(scope="session")
def server(tmp_path_factory):
    """A real `melwire serve` with the real model and default settings, shared by the tests that leave it running."""
    with Server(tmp_path_factory.mktemp("server")) as running:
        yield running


@pytest.fixture(params=["grpc", "ws"])
def transport(request):
    return request.param


@pytest.fixture(scope="session")
def soak():
    """True under `make soak`, which runs the long forms of the tests that ask for this."""
    return bool(os.environ.get("MELWIRE_SOAK"))
