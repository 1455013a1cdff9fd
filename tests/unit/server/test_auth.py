import pytest

from melwire.errors import UnauthorisedError
from melwire_server.auth import AUTHENTICATED, Authenticator, parse_bearer_key


@pytest.mark.parametrize(
    ("header", "expected_key"), [("Bearer key", "key"), ("bearer  key ", "key"), ("Basic key", ""), (None, "")]
)
def test_parse_bearer_key(header, expected_key):
    assert parse_bearer_key(header) == expected_key


@pytest.mark.parametrize("credential", ["old", "new", AUTHENTICATED])
def test_valid_credential_is_accepted(credential):
    Authenticator(["old", "new"]).verify_credential(credential)


@pytest.mark.parametrize(
    ("key", "expected_error"), [("", "needs a key"), ("ol", "wrong"), ("AUTHENTICATED", "wrong"), ("\ud800", "wrong")]
)
def test_invalid_key_is_refused(key, expected_error):
    with pytest.raises(UnauthorisedError, match=expected_error):
        Authenticator(["old", "new"]).verify_credential(key)


def test_server_without_keys_accepts_any_credential():
    Authenticator([]).verify_credential("")
    Authenticator([]).verify_credential("any")
