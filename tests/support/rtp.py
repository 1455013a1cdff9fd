"""A simulated third-party RTP device, which shares no RTP or SDP code with melwire, and helpers for RTP tests."""

import ctypes
import json
import os
import re
import socket
import struct
import subprocess
import tomllib
import urllib.error
import urllib.request
from collections import Counter
from contextlib import contextmanager
from pathlib import Path

from websockets.sync.client import connect

import melwire
from melwire import profiles
from support.requirements import require_program, skip_missing
from support.speech import ROOT, SAMPLE, read_samples

PROFILE = profiles.shipped("es201108", 16000)
PAYLOAD_TYPE = 101
CODEBOOKS_ATTRIBUTE = f"a=melwire-codebooks:{PAYLOAD_TYPE} {PROFILE.fingerprint}"
PAIR_BYTES = 12
PAIR_TICKS = 320  # at 16 kHz
SEND_BATCH_DATAGRAMS = 32
CLONE_NEWNET = 0x40000000


def encode_sample_pairs(profile=PROFILE):
    """The sample recording as a list of frame pairs."""
    payload = profile.encode(melwire.mfcc(read_samples(SAMPLE, rate=profile.rate), profile.rate))
    return [payload[offset : offset + PAIR_BYTES] for offset in range(0, len(payload), PAIR_BYTES)]


def build_datagram(sequence_number, timestamp, payload, marker=False, ssrc=7):
    header_fields = (0x80, PAYLOAD_TYPE | marker << 7, sequence_number % 2**16, timestamp % 2**32, ssrc)
    return struct.pack("!BBHII", *header_fields) + payload


def build_datagrams(frame_pairs, first_sequence_number=0, first_timestamp=0):
    """One talkspurt, with one frame pair in each datagram."""
    return [
        build_datagram(first_sequence_number + index, first_timestamp + PAIR_TICKS * index, pair, marker=index == 0)
        for index, pair in enumerate(frame_pairs)
    ]


def build_offer(*attributes, rate_suffix="/16000"):
    session_lines = ["v=0", "o=- 1 1 IN IP4 127.0.0.1", "s=-", "c=IN IP4 127.0.0.1", "t=0 0"]
    media_lines = [f"m=audio 9 RTP/AVP {PAYLOAD_TYPE}", f"a=rtpmap:{PAYLOAD_TYPE} dsr-es201108{rate_suffix}"]
    return "\r\n".join([*session_lines, *media_lines, *attributes, ""])


def post_offer(server, offer, api_key=""):
    """Return the HTTP status, and the SDP answer or the error message."""
    headers = {"content-type": "application/sdp", "authorization": f"Bearer {api_key}"}
    request = urllib.request.Request(f"{server.http_url}/v1/rtp", offer.encode(), headers)
    try:
        with urllib.request.urlopen(request) as response:
            return response.status, response.read().decode()
    except urllib.error.HTTPError as error:
        return error.code, json.load(error)["error"]["message"]


class RtpDevice:
    """Posts `offer` on construction. The context manager opens the results channel and the UDP socket."""

    def __init__(self, server, offer, api_key=""):
        status, self.answer = post_offer(server, offer, api_key)
        assert status == 201, self.answer
        self.server_address = ("127.0.0.1", int(re.search(r"m=audio (\d+)", self.answer)[1]))
        self.results_url = re.search(r"a=melwire-results:(\S+)", self.answer)[1]
        self.received_messages = []

    def __enter__(self):
        self.websocket = connect(self.results_url, proxy=None, max_queue=None, ping_interval=None).__enter__()
        self.udp_socket = socket.socket(type=socket.SOCK_DGRAM)
        return self

    def __exit__(self, *_):
        self.udp_socket.close()
        self.websocket.close()

    def send_datagrams(self, datagrams, source_socket=None):
        """Send no faster than the server reads, so that its socket buffer never overflows."""
        for start in range(0, len(datagrams), SEND_BATCH_DATAGRAMS):
            for datagram in datagrams[start : start + SEND_BATCH_DATAGRAMS]:
                (source_socket or self.udp_socket).sendto(datagram, self.server_address)
            for _ in range(2):  # the second pong follows a full iteration of the server's event loop
                assert self.websocket.ping().wait(60)

    def wait_for_field(self, field):
        """Return the value of `field` in the first message that has it."""
        while not any(field in message for message in self.received_messages):
            self.received_messages.append(json.loads(self.websocket.recv(120)))
        return next(message[field] for message in self.received_messages if field in message)

    def end_stream(self):
        """Return the text of all finals."""
        self.websocket.send('{"end": {}}')
        self.wait_for_field("done")
        return " ".join(message["text"] for message in self.received_messages if "text" in message)


def fetch_event_counts(server):
    samples = re.findall(r'melwire_rtp_events_total{event="(\w+)"} (\S+)', server.fetch_path("/metrics")[1])
    return Counter({event: float(count) for event, count in samples})


def is_udp_port_free(address):
    with socket.socket(type=socket.SOCK_DGRAM) as probe:
        try:
            probe.bind(address)
        except OSError:
            return False
    return True


def install_example_backend(directory):
    """Write the entry points of examples/backend to `directory`, and return the environment that selects it."""
    source_directory = ROOT / "examples" / "backend"
    project = tomllib.loads((source_directory / "pyproject.toml").read_text())["project"]
    dist_info = directory / "example-1.dist-info"
    dist_info.mkdir(exist_ok=True)
    (dist_info / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {project['name']}\nVersion: 1\n")
    ((group, entry_points),) = project["entry-points"].items()
    (dist_info / "entry_points.txt").write_text("\n".join([f"[{group}]", *map(" = ".join, entry_points.items())]))
    return {"PYTHONPATH": f"{directory}{os.pathsep}{source_directory}", "MELWIRE_BACKEND": "loudness"}


@contextmanager
def create_network_namespace():
    """Move this thread, and the processes that it starts, to a new network namespace that has only loopback."""
    libc = ctypes.CDLL(None)
    ip_program = require_program("ip")
    with Path("/proc/thread-self/ns/net").open() as original_namespace:
        if libc.unshare(CLONE_NEWNET):
            skip_missing("permission to create network namespaces")
        try:
            subprocess.run([ip_program, "link", "set", "lo", "up"], check=True)
            yield
        finally:
            assert libc.setns(original_namespace.fileno(), CLONE_NEWNET) == 0


def run_tshark(capture_path, *fields, options=()):
    """Return the values of `fields` for each packet that matches the display filter in `options`."""
    field_options = ["-T", "fields", *(f"-e{field}" for field in fields)]
    command = [require_program("tshark"), "-r", capture_path, *options, *field_options]
    lines = subprocess.run(command, capture_output=True, text=True, check=True).stdout.splitlines()
    return [line.split("\t") for line in lines]
