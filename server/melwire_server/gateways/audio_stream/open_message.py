"""Builds the `Open` message of a stream whose client sends audio."""

import re
from collections.abc import Iterable
from itertools import islice
from typing import Any

from melwire import profiles, wire
from melwire.profiles import Profile
from melwire.v1 import speech_pb2 as pb
from melwire_server.negotiation import MAX_PHRASE_LENGTH, MAX_PHRASES
from melwire_server.service import Service

DEFAULT_SAMPLE_RATE = 16000
SURROGATE_PATTERN = re.compile(r"[\ud800-\udfff]")


def replace_surrogates(value: Any) -> Any:
    """Replace lone surrogates in a string or a list of strings by U+FFFD. JSON can express them, and UTF-8 cannot."""
    if isinstance(value, list | tuple):
        return list(map(replace_surrogates, value))
    return SURROGATE_PATTERN.sub("\N{REPLACEMENT CHARACTER}", value) if isinstance(value, str) else value


def select_profile(service: Service, source_rate: int = DEFAULT_SAMPLE_RATE, name: str = "") -> Profile:
    """Return the profile `name` with this server's tables. The default is `pcm`, or else the backend's first."""
    served_profiles = service.backend.profiles
    served_names = [profile.name for profile in served_profiles]
    default_name = "pcm" if "pcm" in served_names or not served_names else served_names[0]
    return profiles.choose_profile(replace_surrogates(name) or default_name, source_rate, served_profiles[::-1])


def build_open_message(profile: Profile, language: str = "", **fields: Any) -> pb.ClientMessage:
    """`fields` are those of `Open`."""
    fields["language"] = "" if language == "auto" else language
    fields = {name: replace_surrogates(value) for name, value in fields.items()}
    return pb.ClientMessage(open=pb.Open(offers=[wire.build_offer(profile)], **fields))


def limit_phrases(phrases: Iterable[str]) -> list[str]:
    """Truncate `phrases` to a stream's limits. Third-party clients do not know the limits, and must not fail."""
    return list(islice((phrase for phrase in phrases if 0 < len(phrase) <= MAX_PHRASE_LENGTH), MAX_PHRASES))
