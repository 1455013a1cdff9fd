"""Pins the released names that programs, scripts and stored data depend on. A release may add to them."""

import dataclasses
import inspect
from annotationlib import Format
from pkgutil import resolve_name

import pytest
import typer
from prometheus_client import REGISTRY

import melwire
from melwire import cli, errors, profiles, wire
from melwire.results import WARNINGS
from melwire.rtp.statistics import RtpEvent
from melwire.streaming.settings import ClientOptions, StreamOptions
from melwire.v1 import speech_pb2 as pb
from melwire_server.app import create_app
from melwire_server.backends import Backend
from melwire_server.backends.local.jobs import Priority
from melwire_server.service import Service
from melwire_server.settings import Settings

EXPORTS = """FLUSH AsyncClient AudioError Client Event FrontEnd MelwireError Microphone Signal Status StreamError
    Transcript UsageError Word mfcc"""
ATTRIBUTES = {
    "melwire.arrays": "FRAMES_PER_SECOND",
    "melwire.errors": "BusyError StreamError UnavailableError",
    "melwire.results": "Word",
    "melwire:AsyncClient": "__aenter__ stream transcribe",
    "melwire:Client": "__enter__ close stream transcribe",
    "melwire:Microphone": "__enter__ __iter__ close",
    "melwire:Transcript": "text words",
    "melwire_server.backends:Backend": "languages open profiles start stop",
    "melwire_server.backends:Session": "close end frames full gap",
    "melwire_server.backends:Results": "commit done fail partial waiting",
}
# The leading parameters, in order, since callers may pass them by position.
PARAMETERS = {
    "melwire:mfcc": "samples rate",
    "melwire:FrontEnd": "rate",
    "melwire:FrontEnd.push": "self samples",
    "melwire:Microphone": "device rate",
    "melwire:Client": "servers",
    "melwire:AsyncClient": "servers",
    "melwire:Client.stream": "self chunks rate status",
    "melwire:AsyncClient.stream": "self chunks rate status",
    "melwire:Word": "word start end confidence",
    "melwire:Event": "is_final text start end words warnings deferred",
    "melwire:Transcript": "segments duration profile payload_bytes warnings",
    "melwire.profiles:shipped": "name rate",
    "melwire.profiles:Profile.decode": "self payload",
    "melwire.rtp.results_channel:Acknowledgement": "next held",
    "melwire_server.backends:Backend.open": "self stream results",
    "melwire_server.backends:Session.frames": "self first_frame payload",
    "melwire_server.backends:Session.gap": "self frame",
    "melwire_server.backends:Results.partial": "self text start_frame end_frame",
    "melwire_server.backends:Results.commit": "self done_until resume_from words warnings deferred",
    "melwire_lab.compare:Candidate": "name rate extract band_hz bits_per_second trainable spectrum one_scale",
}
FIELDS = {
    "melwire:Status": """profile server waiting buffer_full buffered_bytes payload_bytes bytes_sent bytes_received
        breaks""",
    "melwire_server.backends:StreamInfo": """profile device_id stream_id done_until resume_from live partials pause_ms
        phrases language""",
    # The keys of `melwire load --json`.
    "melwire_lab.loadtest.summary:Summary": """streams failed_streams audio_seconds speech_seconds wall_seconds
        final_latency_ms admitted_final_latency_ms deferred_final_latency_ms
        first_partial_latency_ms partial_gap_ms utterances
        unanswered_utterances empty_utterances word_error_rate
        reference_words failures deferrals reconnects breaks refusals
        bits_per_audio_second harness warnings interrupted servers profile
        plan timeline""",
    "melwire_lab.loadtest.summary:Percentiles": "count p50 p95 p99 max",
    "melwire_lab.loadtest.summary:Harness": "cpu_cores lag_ms bottleneck",
    "melwire_lab.loadtest.capacity:Capacity": "streams at_least trials",
    "melwire_lab.loadtest.capacity:Trial": "streams p95_ms failed_streams held",
}
FLAGS = {
    "transcribe": "server profile format output-dir phrase language tables ca-file device-id",
    "listen": """server profile device rate format partials no-partials gate no-gate pause-ms message-ms spool
        wait-for-server hang-up-after phrase language tables ca-file device-id""",
    "serve": """host port grpc-port rtp rtp-ports vosk-port wyoming-port zeroconf api-key allow-anonymous
        allowed-origin allowed-network tls-cert tls-key backend upstream upstream-key model cache-dir tables workers
        pause-ms partial-ms sink max-streams max-talkers max-upload-mb max-upload-hours idle-seconds
        drain-notice-seconds drain-seconds log-format""",
    "features": "rate",
    "encode": "profile tables",
    "load": """server streams seconds ramp pause duty seed profile partials no-partials pause-ms message-ms
        drops-per-minute drop-all-at all-speak-at wait find-capacity max-p95-ms max-partial-p95-ms max-partial-gap-ms
        max-failed max-deferred max-wer json html tables ca-file""",
    "lab compare": """plan candidates classifier label split-by classes per-class seconds rate seeds folds steps
        templates bit-budget cache json html""",
    "lab wer": "profile server tables ca-file json",
    "lab train": """out profile rate noise hold-out tables start-from steps batch-seconds spectrum-steps
        table-examples layers learning-rate seed model work""",
    "lab probes": "out noise hold-out tables rounds fragments seed model work",
    "lab prune": "out noise hold-out rounds seed model work",
}
METRIC_LABELS = {
    "streams": "gateway",
    "streams_opened_total": "gateway profile",
    "errors_total": "code",
    "audio_seconds_total": "profile",
    "payload_bytes_total": "profile",
    "finals_total": "",
    "talkers": "",
    "talker_capacity": "",
    "deferrals_total": "",
    "queue_seconds": "rank",
    "decode_delay_seconds": "rank",
    "busy_seconds_total": "rank",
    "workers": "",
    "rtp_events_total": "event",
}
RTP_EVENTS = """packet malformed_packet foreign_packet stray_packet duplicate_packet reordered_packet late_packet
    lost_packet overflow_packet overlong_packet marker silence timestamp_backwards null_pair lost_pair bad_crc_pair
    bad_padding_pair inconsistent_pair concealed_pair"""
# In the order of their field numbers, from 1. RTP's results channel sends the names as JSON.
PROTO_FIELDS = {
    "ClientMessage": "open frames gap end ping",
    "Offer": "profile rate_hz fingerprint",
    "Open": "offers device_id stream_id done_until resume_from live partials pause_ms phrases language api_key",
    "Frames": "first_frame payload",
    "Gap": "from_frame",
    "ServerMessage": "opened partial commit progress done error",
    "Partial": "text start_frame frames",
    "Commit": "done_until resume_from words warnings deferred",
    "Word": "text start_frame frames confidence",
    "Progress": "messages_read holding waiting",
    "Error": "code message",
}
FINGERPRINTS = {
    ("es201108", 8000): "daa5c8f6f25d3bf0",
    ("es201108", 11000): "6e6b17875c3ac3c5",
    ("es201108", 16000): "41b2dbbc990183a1",
    ("mel-1200", 16000): "347d63074c4634b8",
    ("mel-2400", 16000): "2cda80e95af6476f",
    ("mel-4800", 16000): "08bc34f7a23341fa",
}


def find_missing(expected, actual):
    return set(expected.split()) - set(actual)


def list_parameters(function):
    return list(inspect.signature(function, annotation_format=Format.STRING).parameters)


def test_the_package_exports_its_api():
    assert not find_missing(EXPORTS, [name for name in melwire.__all__ if getattr(melwire, name)])


@pytest.mark.parametrize("path", ATTRIBUTES)
def test_attributes_keep_their_names(path):
    assert not find_missing(ATTRIBUTES[path], dir(resolve_name(path)))


@pytest.mark.parametrize("path", PARAMETERS)
def test_parameters_keep_their_names_and_order(path):
    expected = PARAMETERS[path].split()
    assert list_parameters(resolve_name(path))[: len(expected)] == expected


@pytest.mark.parametrize("path", FIELDS)
def test_dataclass_fields_keep_their_names(path):
    assert not find_missing(FIELDS[path], [field.name for field in dataclasses.fields(resolve_name(path))])


def test_keywords_keep_their_names():
    client_keywords = "profile tables api_key ca_file device_id phrases language give_up_after"
    stream_keywords = "partials gate pause_ms message_ms buffer_bytes spool wait_for_server hang_up_after"
    assert not find_missing(client_keywords, ClientOptions.__annotations__)
    assert not find_missing(stream_keywords, StreamOptions.__annotations__)
    for client_class in (melwire.Client, melwire.AsyncClient):
        assert not find_missing("source on_progress", list_parameters(client_class.transcribe))


@pytest.mark.parametrize("command_line", FLAGS)
def test_commands_keep_their_flags(command_line):
    command = typer.main.get_command(cli.create_app())
    for name in command_line.split():
        command = command.commands[name]
    flags = [flag.removeprefix("--") for option in command.params for flag in option.opts + option.secondary_opts]
    assert not find_missing(FLAGS[command_line], flags)


def test_each_server_flag_is_an_environment_variable():
    assert Settings.model_config["env_prefix"] == "MELWIRE_"
    assert not find_missing(FLAGS["serve"].replace("-", "_"), Settings.model_fields)


def test_routes_keep_their_paths():
    class IdleBackend(Backend):
        def open(self, stream, results):
            raise errors.BusyError("this backend takes no stream")

    app = create_app(Service(IdleBackend(Settings(rtp=True))))
    routes = [
        *(("GET", path) for path in ("/", "/healthz", "/readyz", "/metrics", "/v1/models", "/v1/models/whisper-1")),
        *(("POST", path) for path in ("/v1/audio/transcriptions", "/v1/audio/translations", "/v1/rtp")),
        *((None, path) for path in ("/v1/stream", "/v1/rtp/secret")),
    ]
    for method, path in routes:
        scope = {"type": "http" if method else "websocket", "method": method, "path": path, "headers": []}
        assert any(route.matches(dict(scope))[0].name == "FULL" for route in app.routes), path


def test_metrics_keep_their_names_and_labels():
    for name, labels in METRIC_LABELS.items():
        assert REGISTRY._names_to_collectors[f"melwire_{name}"]._labelnames == tuple(labels.split())
    assert not find_missing("live early opening partial file", [priority.label for priority in Priority])
    assert not find_missing(RTP_EVENTS, [event.value for event in RtpEvent])


def test_error_codes_and_warnings_keep_their_names():
    codes = [error_class.code for error_class in (errors.StreamError, *errors.StreamError.__subclasses__())]
    assert not find_missing("internal protocol unsupported unauthorised limit idle busy unavailable", codes)
    assert not find_missing("cut_short packets_lost very_quiet low_confidence no_speech", WARNINGS)


def test_the_protocol_keeps_its_names_and_field_numbers():
    assert (wire.GRPC_SERVICE, wire.GRPC_METHOD) == ("melwire.v1.Speech", "Recognise")
    for message_name, field_names in PROTO_FIELDS.items():
        fields = getattr(pb, message_name).DESCRIPTOR.fields_by_number
        for number, field_name in enumerate(field_names.split(), 1):
            assert fields[number].name == field_name


def test_profiles_keep_their_names_and_fingerprints():
    assert not find_missing("es201108 es201108-float mel-4800 mel-2400 mel-1200 pcm", profiles.PROFILES)
    assert {key: profiles.shipped(*key).fingerprint for key in FINGERPRINTS} == FINGERPRINTS
