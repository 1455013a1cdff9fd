"""Servers with every gateway enabled, and the third-party clients for them."""

import asyncio
import http.client
import json
import subprocess

import openai
import pytest
from websockets.sync.client import connect
from wyoming.asr import Transcribe
from wyoming.audio import AudioChunk, AudioStart, AudioStop
from wyoming.client import AsyncTcpClient

from support import delay_backend
from support.requirements import require_program
from support.servers import Server, find_free_port
from support.speech import SAMPLE

KEY = "open-sesame"
EOF_TEXT = '{"eof" : 1}'
RESET_TEXT = '{"reset" : 1}'
TIMEOUT_SECONDS = 120
FORM_CONTENT_TYPE = "multipart/form-data; boundary=edge"
WAV_OPTIONS = {  # for FFmpeg
    "8-bit": "-c:a pcm_u8",
    "16-bit": "-c:a pcm_s16le -ar 16000",
    "24-bit": "-c:a pcm_s24le",
    "float": "-c:a pcm_f32le",
    "stereo-44100": "-ac 2 -ar 44100",
    "48000": "-ar 48000 -rf64 always",
}
_shared_servers = {}


class GatewayServer(Server):
    def __init__(self, directory, *arguments, env=None):
        self.vosk_port = find_free_port()
        self.wyoming_port = find_free_port()
        port_flags = ["--vosk-port", self.vosk_port, "--wyoming-port", self.wyoming_port]
        super().__init__(directory, *port_flags, *arguments, env=env)

    def create_openai_client(self, key="any"):
        return openai.OpenAI(base_url=f"{self.http_url}/v1", api_key=key, max_retries=0)

    def upload_file(self, file, key="any", **options):
        return self.create_openai_client(key).audio.transcriptions.create(
            file=file, **{"model": "whisper-1", **options}
        )

    def post_form(self, body, content_length=None, content_type=FORM_CONTENT_TYPE):
        """Send a body that the SDK would not produce. Pass the returned connection to `read_response`."""
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=TIMEOUT_SECONDS)
        headers = {
            "content-type": content_type,
            "content-length": content_length or len(body),
            "authorization": f"Bearer {KEY}",
        }
        connection.request("POST", "/v1/audio/transcriptions", body, headers)
        return connection

    def connect_vosk(self, path="", **options):
        return connect(f"ws://127.0.0.1:{self.vosk_port}{path}", ping_interval=None, proxy=None, **options)

    def run_vosk_client(self, chunks, config=None, path=""):
        """Return the replies. Like Vosk's Python sample, this reads one for each chunk and one for eof."""
        with self.connect_vosk(path) as connection:
            if config:
                connection.send(json.dumps({"config": config}))
            replies = [exchange_message(connection, chunk) for chunk in [*chunks, EOF_TEXT]]
            assert list(connection) == [] and connection.close_code == 1000
            return replies

    def run_wyoming_client(self, *events, reply_count=1):
        async def exchange_events():
            async with AsyncTcpClient("127.0.0.1", self.wyoming_port) as client, asyncio.timeout(TIMEOUT_SECONDS):
                for event in events:
                    await client.write_event(event.event() if hasattr(event, "event") else event)
                return [await client.read_event() for _ in range(reply_count)]

        return asyncio.run(exchange_events())


def build_form(content, *fields):
    """Return a multipart body with `fields`, which are pairs of name and value, and then the file."""
    parts = [f'name="{name}"\r\n\r\n{value}'.encode() for name, value in fields]
    parts.append(b'name="file"; filename="a"\r\n\r\n' + content)
    return b"".join(b"--edge\r\ncontent-disposition: form-data; " + part + b"\r\n" for part in parts) + b"--edge--\r\n"


def read_response(connection):
    with connection.getresponse() as response:
        return response.status, json.load(response)


def exchange_message(connection, message):
    connection.send(message)
    return json.loads(connection.recv(TIMEOUT_SECONDS))


def join_vosk_text(replies):
    return " ".join(filter(None, (reply.get("text") for reply in replies)))


def build_wyoming_events(chunks, rate=16000, width=2, channels=1, language="en"):
    """Return the events that Home Assistant sends for one utterance."""
    chunk_events = (AudioChunk(rate, width, channels, chunk) for chunk in chunks)
    return [Transcribe(language=language), AudioStart(rate, width, channels), *chunk_events, AudioStop()]


def convert_audio(path, *options, source=SAMPLE):
    subprocess.run([require_program("ffmpeg"), "-v", "error", "-i", source, *options, path], check=True)
    return path


def create_delay_server(directory, *arguments, delay=0):
    """Its backend reports "word" for any sound, after `delay` seconds."""
    return GatewayServer(directory, *arguments, env=delay_backend.build_environment(directory, delay))


def _share_server(request, name, create_server):
    """Each module that imports a fixture gets its own instance, so session scope would not share the server."""
    if name not in _shared_servers:
        directory = request.getfixturevalue("tmp_path_factory").mktemp(name)
        _shared_servers[name] = create_server(directory).start()
        request.config.add_cleanup(_shared_servers[name].kill)
    server = _shared_servers[name]
    log_offset = len(server.log)
    yield server
    assert "Traceback" not in server.log[log_offset:]


@pytest.fixture
def gateway_server(request):
    """The real model, and no API key."""
    yield from _share_server(request, "gateway_server", GatewayServer)


@pytest.fixture
def restricted_server(request):
    """The delay backend, an API key and small limits. Vosk and Wyoming accept only 127.0.0.1."""
    flags = ["--max-upload-mb", 1, "--max-upload-hours", 0.005, "--idle-seconds", 3, "--max-streams", 4]
    flags += ["--api-key", KEY, "--allowed-network", "127.0.0.1/32"]
    yield from _share_server(request, "restricted_server", lambda directory: create_delay_server(directory, *flags))
