import pytest

from support.stub_model import create_stub_server


@pytest.fixture(scope="session")
def stub_server(tmp_path_factory):
    with create_stub_server(tmp_path_factory.mktemp("stub_server")) as server:
        yield server
