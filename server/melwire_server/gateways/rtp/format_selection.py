"""Selects a payload format from an SDP offer, and the profile that has its codebooks."""

from collections.abc import Sequence

from melwire.errors import UnsupportedError
from melwire.profiles import Profile
from melwire.profiles.es201108 import Es201108Profile
from melwire.rtp.payload_format import PROFILE_NAME, is_rtp_profile
from melwire.rtp.sdp import PayloadFormat
from melwire.v1 import speech_pb2 as pb
from melwire_server.negotiation import negotiate_profile


def select_format(
    formats: Sequence[PayloadFormat], backend_profiles: Sequence[Profile]
) -> tuple[PayloadFormat, Es201108Profile]:
    """Return the first of `formats` that the backend can decode. If there is none, raise the first one's error."""
    errors = []
    for payload_format in formats:
        try:
            return payload_format, _find_profile(payload_format, backend_profiles)
        except UnsupportedError as error:
            errors.append(error)
    raise errors[0]


def _find_profile(payload_format: PayloadFormat, backend_profiles: Sequence[Profile]) -> Es201108Profile:
    _, rate, fingerprint = payload_format
    if not fingerprint and rate in Es201108Profile.rates:
        for profile in backend_profiles:
            if is_rtp_profile(profile) and profile.is_etsi and profile.rate == rate:
                return profile
        raise UnsupportedError(
            f"an offer with no a=melwire-codebooks means ETSI's codebooks, and this server has none for {rate} Hz; "
            "other codebooks would decode incorrectly: see docs/rtp.md for how to load them"
        )
    offer = pb.Offer(profile=PROFILE_NAME, rate_hz=rate, fingerprint=fingerprint)
    profile = negotiate_profile([offer], backend_profiles)
    assert is_rtp_profile(profile)
    return profile
