"""The web UI's routes, without a browser."""

import json
import urllib.request

import pytest
from websockets.sync.client import connect

from support.gateways import FORM_CONTENT_TYPE, KEY, build_form
from support.gateways import restricted_server as restricted_server
from support.speech import read_samples


@pytest.mark.parametrize(
    ("start_message", "expected_error"),
    [
        ("hello", "must be JSON"),
        (json.dumps({"rate": 48000, "profile": "pcm"}), "needs a key"),
        (json.dumps({"rate": 5, "profile": "pcm", "key": KEY}), "a sample rate of 5 Hz"),
        (json.dumps({"rate": 48000, "profile": "mp3", "key": KEY}), "unknown profile"),
    ],
)
def test_live_route_rejects_an_invalid_start_message(restricted_server, start_message, expected_error):
    with connect(f"{restricted_server.get_url('ws')}/page/live", proxy=None) as socket:
        socket.send(start_message)
        assert expected_error in json.loads(socket.recv(60))["error"]["message"]


def test_headerless_upload_gets_a_spectrogram(restricted_server):
    body = build_form(read_samples()[:16000].tobytes(), ("profile", "pcm"))
    body = body.replace(b'filename="a"', b'filename="call.SLN16"')
    headers = {"authorization": f"Bearer {KEY}", "content-type": FORM_CONTENT_TYPE}
    request = urllib.request.Request(f"{restricted_server.http_url}/page/file", body, headers)
    with urllib.request.urlopen(request, timeout=60) as response:
        messages = [json.loads(line.removeprefix(b"data:")) for line in response if line.startswith(b"data: {")]
    assert [message["duration"] for message in messages if message["type"] == "spectrograms"] == [1]
