from types import SimpleNamespace

import pytest

from melwire import errors, profiles, wire
from melwire.v1 import speech_pb2 as pb
from melwire_server.negotiation import build_stream_info, negotiate_profile
from melwire_server.settings import Settings
from support.raw_client import PROFILE

PCM = profiles.shipped("pcm", 16000)
BACKEND = SimpleNamespace(languages=["en", "de"], settings=Settings(pause_ms=700))


def build_info(**fields):
    return build_stream_info(pb.Open(**fields), PROFILE, BACKEND)


def test_first_served_offer_is_selected():
    offers = [pb.Offer(profile="unknown"), wire.build_offer(PCM), wire.build_offer(PROFILE)]
    assert negotiate_profile(offers, [PROFILE, PCM]) is PCM


def test_es201108_implies_its_unquantized_variant():
    assert negotiate_profile([pb.Offer(profile="es201108-float", rate_hz=16000)], [PROFILE]).name == "es201108-float"


@pytest.mark.parametrize(
    ("offer", "expected_error"),
    [
        (
            pb.Offer(profile="es201108", rate_hz=16000, fingerprint="x"),
            f"'x', and this server has {PROFILE.fingerprint}",
        ),
        (pb.Offer(profile="es201108", rate_hz=8000), "at 16000 Hz, not at 8000"),
        (pb.Offer(profile="pcm", rate_hz=16000), "lacks the profile 'pcm': it has es201108"),
    ],
)
def test_mismatch_names_what_the_server_has(offer, expected_error):
    with pytest.raises(errors.UnsupportedError, match=expected_error):
        negotiate_profile([offer], [PROFILE])


def test_language_is_normalized_and_pause_has_the_server_default():
    info = build_info(language=" en_US")
    assert (info.language, info.pause_ms) == ("en", 700)


def test_stream_without_an_id_gets_a_unique_one():
    assert len({"", build_info().stream_id, build_info().stream_id}) == 3
    assert build_info(stream_id="given").stream_id == "given"


@pytest.mark.parametrize(
    ("fields", "error_type"),
    [
        ({"pause_ms": 99}, errors.ProtocolError),
        ({"pause_ms": 5001}, errors.ProtocolError),
        ({"resume_from": 1}, errors.ProtocolError),
        ({"done_until": 2**48 + 1}, errors.ProtocolError),
        ({"device_id": "a" * 257}, errors.LimitError),
        ({"phrases": ["a" * 201]}, errors.LimitError),
        ({"language": "xx"}, errors.UnsupportedError),
    ],
)
def test_invalid_field_is_refused(fields, error_type):
    with pytest.raises(error_type):
        build_info(**fields)
