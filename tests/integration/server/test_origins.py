import socket
from contextlib import closing
from http.client import HTTPConnection

import pytest
from websockets.exceptions import InvalidStatus
from websockets.sync.client import connect

from support.stub_model import create_stub_server

ALLOWED_ORIGIN = "https://app.example"
PREFLIGHT_HEADERS = {
    "access-control-request-method": "POST",
    "access-control-request-headers": "authorization,x-stainless-lang",
}


@pytest.fixture(scope="module")
def cors_server(tmp_path_factory):
    with create_stub_server(tmp_path_factory.mktemp("cors"), "--allowed-origin", ALLOWED_ORIGIN) as server:
        yield server


def send_request(server, method, origin, headers=None):
    with closing(HTTPConnection("127.0.0.1", server.port, timeout=60)) as connection:
        connection.request(method, "/v1/audio/transcriptions", headers={"origin": origin, **(headers or {})})
        return connection.getresponse()


def test_allowed_origin_gets_cors_headers_on_preflights_and_errors(cors_server):
    preflight = send_request(cors_server, "OPTIONS", ALLOWED_ORIGIN, PREFLIGHT_HEADERS)
    assert (preflight.status, preflight.headers["access-control-allow-origin"]) == (200, ALLOWED_ORIGIN)
    assert preflight.headers["access-control-allow-headers"] == "authorization,x-stainless-lang"
    response = send_request(cors_server, "POST", ALLOWED_ORIGIN)
    assert (response.status, response.headers["access-control-allow-origin"]) == (400, ALLOWED_ORIGIN)


@pytest.mark.parametrize("method", ["OPTIONS", "POST"])
def test_other_origin_gets_no_cors_headers(cors_server, method):
    response = send_request(cors_server, method, "https://pages.example", PREFLIGHT_HEADERS)
    assert (response.status, response.headers["access-control-allow-origin"]) == (403, None)


def test_websocket_from_another_origin_or_a_rebound_host_name_is_refused(cors_server):
    url = cors_server.get_url("ws") + "/v1/stream"
    for origin in (cors_server.http_url, ALLOWED_ORIGIN):
        with connect(url, origin=origin) as websocket:
            assert websocket.response.status_code == 101
    with pytest.raises(InvalidStatus, match="403"):
        connect(url, origin="https://pages.example")
    rebound_host = f"pages.example:{cors_server.port}"
    with socket.create_connection(("127.0.0.1", cors_server.port)) as sock, pytest.raises(InvalidStatus, match="403"):
        connect(f"ws://{rebound_host}/v1/stream", sock=sock, origin=f"http://{rebound_host}")
