"""Validates a stream's `Open` message, and selects one of the profiles that it offers."""

import uuid
from collections.abc import Sequence

from melwire import profiles, wire
from melwire.errors import LimitError, ProtocolError, UnsupportedError
from melwire.profiles import Profile
from melwire.v1 import speech_pb2 as pb
from melwire_server.backends import Backend, StreamInfo

MAX_OFFERS = 32
MAX_ID_LENGTH = 256
MAX_PHRASES = 1000
MAX_PHRASE_LENGTH = 200
MAX_FRAME = 1 << 48
MAX_QUOTED_LENGTH = 32  # of a client's string that an error message repeats


def negotiate_profile(offers: Sequence[pb.Offer], backend_profiles: Sequence[Profile]) -> Profile:
    """Return the profile of the first offer whose name, rate and fingerprint the server has."""
    if not 1 <= len(offers) <= MAX_OFFERS:
        raise ProtocolError(f"a stream must offer from 1 to {MAX_OFFERS} profiles, not {len(offers)}")
    served = [profile for backend_profile in backend_profiles for profile in backend_profile.client_profiles]
    for offer in offers:
        for profile in served:
            if (profile.name, profile.rate, profile.fingerprint) == (offer.profile, offer.rate_hz, offer.fingerprint):
                return profile
    raise UnsupportedError(_describe_mismatch(offers[0], served))


def _describe_mismatch(offer: pb.Offer, served: Sequence[Profile]) -> str:
    same_name = [profile for profile in served if profile.name == offer.profile]
    if fingerprints := [profile.fingerprint or "none" for profile in same_name if profile.rate == offer.rate_hz]:
        return (
            f"the fingerprint of the tables differs: {offer.profile} at {offer.rate_hz} Hz was offered with "
            f"{offer.fingerprint[:MAX_QUOTED_LENGTH]!r}, and this server has {', '.join(fingerprints)}"
        )
    if same_name:
        rates = ", ".join(map(str, sorted({profile.rate for profile in same_name})))
        return f"this server has {offer.profile} at {rates} Hz, not at {offer.rate_hz}"
    names = [name for name in profiles.PROFILES if any(profile.name == name for profile in served)]
    return f"this server lacks the profile {offer.profile[:MAX_QUOTED_LENGTH]!r}: it has {', '.join(names)}"


def _parse_language(tag: str, supported: Sequence[str]) -> str:
    """Return the primary subtag of a language tag such as `en-US`. An empty `supported` accepts any language."""
    language = tag.strip().lower().replace("_", "-").partition("-")[0]
    if language and supported and language not in supported:
        raise UnsupportedError(
            f"the recognizer lacks the language {tag[:MAX_QUOTED_LENGTH]!r}: it has {', '.join(sorted(supported))}"
        )
    return language


def build_stream_info(request: pb.Open, profile: Profile, backend: Backend) -> StreamInfo:
    if not request.resume_from <= request.done_until <= MAX_FRAME:
        raise ProtocolError(
            f"resume_from ({request.resume_from}) must not be after done_until ({request.done_until}), "
            "and both must come from a commit"
        )
    if request.pause_ms and not wire.MIN_PAUSE_MS <= request.pause_ms <= wire.MAX_PAUSE_MS:
        raise ProtocolError(f"pause_ms must be from {wire.MIN_PAUSE_MS} to {wire.MAX_PAUSE_MS}, not {request.pause_ms}")
    if max(len(request.device_id), len(request.stream_id)) > MAX_ID_LENGTH:
        raise LimitError(f"a device id or a stream id may have {MAX_ID_LENGTH} characters at most")
    if len(request.phrases) > MAX_PHRASES or any(len(phrase) > MAX_PHRASE_LENGTH for phrase in request.phrases):
        raise LimitError(f"a stream may have {MAX_PHRASES} phrases, of {MAX_PHRASE_LENGTH} characters each, at most")
    return StreamInfo(
        profile=profile.backend_profile,
        device_id=request.device_id,
        stream_id=request.stream_id or uuid.uuid4().hex,  # part of the sink's de-duplication key
        done_until=request.done_until,
        resume_from=request.resume_from,
        live=request.live,
        partials=request.partials,
        pause_ms=request.pause_ms or backend.settings.pause_ms,
        phrases=tuple(request.phrases),
        language=_parse_language(request.language, backend.languages),
    )
