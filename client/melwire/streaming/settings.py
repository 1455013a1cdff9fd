"""The options of a client, and of one stream."""

import os
import uuid
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TypedDict, Unpack

from melwire import profiles
from melwire.defaults import DEFAULT_PROFILE
from melwire.errors import UsageError
from melwire.profiles import Profile
from melwire.transports.endpoint import Endpoint
from melwire.wire import MAX_PAUSE_MS, MIN_PAUSE_MS

DEFAULT_GIVE_UP_SECONDS = 120.0
MIN_MESSAGE_MS = 20
MAX_MESSAGE_MS = 1000
TRUE_STRINGS = frozenset({"1", "true", "t", "yes", "y", "on"})  # as the commands and the server parse a variable


class ClientOptions(TypedDict, total=False):
    """The keywords of `Client` and `AsyncClient`; docs/client.md explains each."""

    profile: str | Sequence[str]
    tables: Sequence[str | os.PathLike[str]]
    api_key: str | None
    ca_file: str | os.PathLike[str] | None
    device_id: str | None
    phrases: Sequence[str]
    language: str
    give_up_after: float | None
    allow_plaintext: bool
    channels: str | int
    track: int | None


def _convert_to_tuple(value: str | Sequence[str]) -> tuple[str, ...]:
    return (value,) if isinstance(value, str) else tuple(value)


def _validate_unicode(option_name: str, text: str) -> str:
    """Protobuf strings must be UTF-8. Python represents an undecodable byte of an argument as a lone surrogate."""
    try:
        (text or "").encode()
    except UnicodeEncodeError:
        raise UsageError(f"{option_name} {text!a} is not valid Unicode: it contains a lone surrogate") from None
    return text


def _parse_endpoints(servers: str | Sequence[str], options: ClientOptions) -> list[Endpoint]:
    # The variable is shared with the server, for which it may list several keys.
    api_key = options.get("api_key") or os.environ.get("MELWIRE_API_KEY", "").partition(",")[0].strip()
    plaintext_default = os.environ.get("MELWIRE_ALLOW_PLAINTEXT", "").strip().lower() in TRUE_STRINGS
    allow_plaintext = options.get("allow_plaintext", plaintext_default)
    return [
        Endpoint.from_url(url, api_key, options.get("ca_file"), allow_plaintext=allow_plaintext)
        for url in _convert_to_tuple(servers)
    ]


class ClientSettings:
    """Validated `ClientOptions`, with defaults."""

    def __init__(self, servers: str | Sequence[str], **options: Unpack[ClientOptions]) -> None:
        if unknown := options.keys() - ClientOptions.__annotations__.keys():
            raise TypeError(f"unknown option {min(unknown)!r}: choose from {', '.join(ClientOptions.__annotations__)}")
        self.endpoints = _parse_endpoints(servers, options)
        self._profile_names = _convert_to_tuple(options.get("profile", DEFAULT_PROFILE))
        if not self.endpoints or not self._profile_names:
            raise UsageError("a client needs at least one server and one profile")
        for name in self._profile_names:
            profiles.get_profile_class(name)
        tables = options.get("tables", ())
        self._custom_profiles = profiles.load_tables(map(Path, [tables] if isinstance(tables, str | Path) else tables))
        self.device_id = _validate_unicode("device_id", options.get("device_id") or uuid.uuid4().hex[:12])
        self.phrases = tuple(
            _validate_unicode("phrase", phrase) for phrase in _convert_to_tuple(options.get("phrases", ()))
        )
        self.language = _validate_unicode("language", options.get("language", ""))
        self.channels = options.get("channels", "auto")
        self.track = options.get("track")
        self.give_up_after = options.get("give_up_after", DEFAULT_GIVE_UP_SECONDS)

    def list_offers(self, source_rate: int) -> list[Profile]:
        """The profiles to offer for audio at `source_rate` Hz, in order of preference."""
        return [profiles.choose_profile(name, source_rate, self._custom_profiles) for name in self._profile_names]


class StreamOptions(TypedDict, total=False):
    """The keywords of `stream`."""

    partials: bool
    gate: bool
    pause_ms: int
    message_ms: int
    buffer_bytes: int
    spool: str | os.PathLike[str] | None
    wait_for_server: bool
    hang_up_after: float | None


@dataclass(frozen=True, kw_only=True)
class StreamSettings:
    live: bool = True
    partials: bool = True
    gate: bool = True  # discontinuous transmission (DTX)
    pause_ms: int = 0  # 0 selects the server's default
    message_ms: int = 100
    buffer_bytes: int = 32 << 20
    spool: str | os.PathLike[str] | None = None
    wait_for_server: bool = False
    hang_up_after: float | None = None  # seconds

    def __post_init__(self) -> None:
        if not MIN_MESSAGE_MS <= self.message_ms <= MAX_MESSAGE_MS:
            raise UsageError(f"message_ms must be from {MIN_MESSAGE_MS} to {MAX_MESSAGE_MS}, not {self.message_ms}")
        if self.pause_ms and not MIN_PAUSE_MS <= self.pause_ms <= MAX_PAUSE_MS:
            raise UsageError(f"pause_ms must be from {MIN_PAUSE_MS} to {MAX_PAUSE_MS}, not {self.pause_ms}")
