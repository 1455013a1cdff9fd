"""`ClientSettings` opens no connection, so the hosts here are never contacted."""

import pytest

from melwire.errors import UsageError
from melwire.streaming.settings import ClientSettings


@pytest.fixture(autouse=True)
def clear_environment(monkeypatch):
    for name in ("MELWIRE_API_KEY", "MELWIRE_ALLOW_PLAINTEXT"):
        monkeypatch.delenv(name, raising=False)


@pytest.mark.parametrize(("scheme", "tls_scheme"), [("grpc", "grpcs"), ("ws", "wss"), ("rtp", r"rtp\+https")])
@pytest.mark.parametrize("host", ["server.invalid", "192.0.2.1", "[2001:db8::1]", "localhost.invalid"])
def test_a_key_needs_tls_beyond_loopback(scheme, tls_scheme, host):
    url = f"{scheme}://{host}"
    with pytest.raises(UsageError, match=f"without TLS: use {tls_scheme}://, or --allow-plaintext"):
        ClientSettings(["ws://127.0.0.1", url], api_key="key")
    assert ClientSettings(url, api_key="key", allow_plaintext=True).endpoints[0].api_key == "key"
    assert ClientSettings(url).endpoints[0].headers == []


@pytest.mark.parametrize(
    "url", ["grpcs://a.invalid", "wss://a.invalid", "ws://localhost", "grpc://[::1]", "rtp://127.0.0.2"]
)
def test_a_key_is_allowed_over_tls_and_on_loopback(url):
    assert ClientSettings(url, api_key="key").endpoints[0].headers == [("authorization", "Bearer key")]


def test_the_variable_allows_plaintext_unless_the_keyword_forbids_it(monkeypatch):
    monkeypatch.setenv("MELWIRE_API_KEY", "key")
    monkeypatch.setenv("MELWIRE_ALLOW_PLAINTEXT", "0")
    with pytest.raises(UsageError, match="without TLS"):
        ClientSettings("ws://server.invalid")
    monkeypatch.setenv("MELWIRE_ALLOW_PLAINTEXT", "True")
    assert ClientSettings("ws://server.invalid").endpoints[0].api_key == "key"
    with pytest.raises(UsageError, match="without TLS"):
        ClientSettings("ws://server.invalid", allow_plaintext=False)


@pytest.mark.parametrize("options", [{"phrases": ["a", "b\udcff"]}, {"language": "\ud800"}, {"device_id": "x\udc80"}])
def test_a_lone_surrogate_is_a_usage_error(options):
    with pytest.raises(UsageError, match="lone surrogate") as raised:
        ClientSettings("ws://127.0.0.1", **options)
    assert str(raised.value).isascii()


@pytest.mark.parametrize("url", ["ws://a..b", "grpc://\udcff", "ws://a:99999", "http://a", "ws://a/path"])
def test_an_invalid_url_is_a_usage_error(url):
    with pytest.raises(UsageError, match="not a server URL"):
        ClientSettings(url)
