import os
from pathlib import Path

import pytest

from melwire.errors import UsageError
from melwire_server.cli import run_server
from melwire_server.settings import Settings

PUBLIC = {"host": "0.0.0.0", "api_key": ["key"]}
TLS = {"tls_cert": "cert.pem", "tls_key": "key.pem"}
NETWORK = {"allowed_network": ["10.0.0.0/8"]}


def test_every_setting_is_a_flag_and_is_documented():
    assert run_server.__annotations__.keys() - {"return"} == Settings.model_fields.keys()
    manual = (Path(__file__).parents[3] / "docs" / "server.md").read_text()
    assert [name for name in Settings.model_fields if f"--{name.replace('_', '-')}`" not in manual] == []


@pytest.mark.parametrize(
    ("options", "expected_error"),
    [
        (PUBLIC, "needs TLS"),
        ({"host": "::", "allow_anonymous": True}, "needs TLS"),
        (PUBLIC | {"host": "speech.example"}, "needs TLS"),
        (PUBLIC | TLS | {"rtp": True}, "--rtp is never encrypted"),
        (PUBLIC | TLS | NETWORK | {"vosk_port": 0}, "--vosk-port is never encrypted"),
        (PUBLIC | TLS | NETWORK | {"wyoming_port": 10300}, "--wyoming-port is never encrypted"),
    ],
)
def test_plaintext_beyond_loopback_needs_the_flag(options, expected_error):
    with pytest.raises(UsageError, match=expected_error):
        Settings.from_options(**options)
    assert Settings.from_options(**options, allow_plaintext=True).allow_plaintext


@pytest.mark.parametrize("options", [PUBLIC | TLS, {"host": "::1", "rtp": True}, {"host": "localhost", "vosk_port": 1}])
def test_tls_or_loopback_needs_no_flag(options):
    assert not Settings.from_options(**options).allow_plaintext


def test_allow_plaintext_does_not_waive_the_key():
    with pytest.raises(UsageError, match="needs a key"):
        Settings.from_options(host="0.0.0.0", allow_plaintext=True)


def test_options_override_the_environment(monkeypatch):
    monkeypatch.setenv("MELWIRE_PORT", "1")
    monkeypatch.setenv("MELWIRE_GRPC_PORT", "2")
    monkeypatch.setenv("MELWIRE_ALLOWED_ORIGIN", "https://A.example/, http://b.example:81")
    settings = Settings.from_options(port=0, grpc_port=None)
    assert (settings.port, settings.grpc_port) == (0, 2)
    assert settings.allowed_origin == ["https://a.example", "http://b.example:81"]


def test_default_worker_count_may_exceed_256(monkeypatch):
    monkeypatch.setattr(os, "process_cpu_count", lambda: 384)
    monkeypatch.setattr("melwire_server.cpu_limits._iterate_cgroup_directories", lambda _: [])
    assert Settings.from_options().workers == 384
