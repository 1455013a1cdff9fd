import pytest

from melwire_server.models.parakeet.recognizer import Recognizer


@pytest.fixture(scope="session")
def recognizer():
    return Recognizer()
