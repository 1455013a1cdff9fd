"""Session descriptions for audio/dsr-es201108 (RFC 3557, 5.1), with melwire's extension attributes."""

import re
import secrets
from dataclasses import dataclass, field
from typing import NamedTuple, Self

from melwire.errors import ProtocolError, UnsupportedError
from melwire.rtp.packet import MAX_PAYLOAD_TYPE, MAX_SSRC, SEQUENCE_MODULUS, TIMESTAMP_MODULUS
from melwire.rtp.payload_format import PAIR_MS

MEDIA_TYPE = "application/sdp"
ENCODING_NAME = "dsr-es201108"
DEFAULT_RATE_HZ = 8000
MAX_RATE_HZ = 1_000_000
DEFAULT_PTIME_MS = 20
DEFAULT_MAXPTIME_MS = 80
MAX_PTIME_MS = 1000
FIRST_DYNAMIC_PAYLOAD_TYPE = 96
DISCARD_PORT = 9  # for an endpoint that only sends
MAX_PORT = 65535
SESSION_ID_BITS = 62  # RFC 3264, 5


class PayloadFormat(NamedTuple):
    payload_type: int
    rate: int  # in Hz
    fingerprint: str = ""  # of the codebooks; empty for ETSI's


class StreamStart(NamedTuple):
    """The value of a=melwire-start: the initial values of the RTP header's fields."""

    ssrc: int
    sequence_number: int
    timestamp: int  # of the session's first frame, which need not be transmitted

    @classmethod
    def generate_random(cls) -> Self:
        return cls(*map(secrets.randbelow, (MAX_SSRC + 1, SEQUENCE_MODULUS, TIMESTAMP_MODULUS)))


@dataclass(frozen=True, kw_only=True)
class SessionDescription:
    formats: tuple[PayloadFormat, ...] = ()
    address: str = "0.0.0.0"
    port: int = DISCARD_PORT
    ptime_ms: int = DEFAULT_MAXPTIME_MS
    maxptime_ms: int = DEFAULT_MAXPTIME_MS
    direction: str = "sendonly"
    start: StreamStart | None = None
    retransmit: bool = False  # a=melwire-resend: the sender requests acknowledgements, and retransmits lost packets
    conceal: bool = True
    open_json: str = ""  # a=melwire-stream: an `Open` message
    results_url: str = ""
    # The m= lines of the other media, by index. An answer must list them too, with port 0.
    rejected_media: dict[int, str] = field(default_factory=dict)

    def __str__(self) -> str:
        payload_types = " ".join(str(payload_format.payload_type) for payload_format in self.formats)
        audio_lines = [f"m=audio {self.port} RTP/AVP {payload_types}"]
        for payload_type, rate, fingerprint in self.formats:
            audio_lines.append(f"a=rtpmap:{payload_type} {ENCODING_NAME}/{rate}")
            if fingerprint:
                audio_lines.append(f"a=melwire-codebooks:{payload_type} {fingerprint}")
        audio_lines += [f"a=ptime:{self.ptime_ms}", f"a=maxptime:{self.maxptime_ms}", f"a={self.direction}"]
        extension_attributes = {
            "start": " ".join(map(str, self.start or ())),
            "resend": "yes" if self.retransmit else "",
            "conceal": "" if self.conceal else "no",
            "stream": self.open_json,
            "results": self.results_url,
        }
        audio_lines += [f"a=melwire-{name}:{value}" for name, value in extension_attributes.items() if value]
        media_sections = ["\r\n".join(audio_lines)]
        for index, media_line in sorted(self.rejected_media.items()):
            media_sections.insert(index, media_line)
        connection = f"IN {'IP6' if ':' in self.address else 'IP4'} {self.address}"
        origin = f"- {secrets.randbits(SESSION_ID_BITS)} 0 {connection}"
        return "\r\n".join(["v=0", f"o={origin}", "s=-", f"c={connection}", "t=0 0", *media_sections, ""])

    @classmethod
    def from_text(cls, text: str) -> Self:
        """Select the first audio stream with the encoding dsr-es201108, and reject all other media."""
        session_section, *media_sections = re.split(r"^m=", text.replace("\r\n", "\n").strip(), flags=re.MULTILINE)
        if not session_section.startswith("v=0"):
            raise ProtocolError("the body is not SDP: it must start with v=0")
        media_lines = list(map(_parse_media_line, media_sections))
        audio_index, formats = _select_audio_stream(media_lines, media_sections)
        # The last value of an attribute applies, so the media level overrides the session level.
        sections = f"{session_section}\n{media_sections[audio_index]}"
        attributes = dict(re.findall(r"^a=([\w-]+):(.*)$", sections, re.MULTILINE))
        maxptime_ms = _parse_packet_time(attributes, "maxptime", DEFAULT_MAXPTIME_MS)
        return cls(
            formats=formats,
            address=_find_last_match(r"^c=IN IP[46] ([\w.:-]+)", sections, cls.address),
            port=_parse_integer("the port", media_lines[audio_index].port.partition("/")[0], MAX_PORT),
            ptime_ms=min(_parse_packet_time(attributes, "ptime", DEFAULT_PTIME_MS), maxptime_ms),
            maxptime_ms=maxptime_ms,
            direction=_find_last_match(r"^a=(sendonly|recvonly|sendrecv|inactive)\b", sections, "sendrecv"),
            start=_parse_start(attributes["melwire-start"]) if "melwire-start" in attributes else None,
            retransmit=attributes.get("melwire-resend", "").strip() == "yes",
            conceal=attributes.get("melwire-conceal", "").strip() != "no",
            open_json=attributes.get("melwire-stream", ""),
            results_url=attributes.get("melwire-results", "").strip(),
            rejected_media={
                index: f"m={line.media_type} 0 {line.protocol} {line.payload_types[0]}"
                for index, line in enumerate(media_lines)
                if index != audio_index
            },
        )


class _MediaLine(NamedTuple):
    media_type: str
    port: str
    protocol: str
    payload_types: list[str]


def _parse_media_line(media_section: str) -> _MediaLine:
    match media_section.partition("\n")[0].split():
        case [media_type, port, protocol, *payload_types] if payload_types:
            return _MediaLine(media_type, port, protocol, payload_types)
    raise ProtocolError("an m= line of the SDP needs a media type, a port, a protocol and a format")


def _select_audio_stream(
    media_lines: list[_MediaLine], media_sections: list[str]
) -> tuple[int, tuple[PayloadFormat, ...]]:
    """Return the index and the formats of the first enabled audio stream that has a dsr-es201108 format."""
    for index, line in enumerate(media_lines):
        is_enabled_audio = line.media_type == "audio" and line.protocol == "RTP/AVP" and line.port != "0"
        if is_enabled_audio and (formats := _parse_formats(media_sections[index], line.payload_types)):
            return index, formats
    raise UnsupportedError(f"the SDP has no audio over RTP/AVP with an a=rtpmap for {ENCODING_NAME}")


def _find_last_match(pattern: str, text: str, default: str) -> str:
    matches: list[str] = re.findall(pattern, text, re.MULTILINE)
    return matches[-1] if matches else default


def _parse_integer(name: str, text: str, maximum: int) -> int:
    if not re.fullmatch(r"[0-9]{1,10}", text) or int(text) > maximum:
        raise ProtocolError(f"{name} in the SDP must be an integer from 0 to {maximum}, not {text[:32]!r}")
    return int(text)


def _parse_formats(media_section: str, payload_types: list[str]) -> tuple[PayloadFormat, ...]:
    rtpmap_pattern = rf"^a=rtpmap:(\d+) +{ENCODING_NAME}(?:/(\S+?))?(?:/1)? *$"
    rates = dict(re.findall(rtpmap_pattern, media_section, re.MULTILINE | re.IGNORECASE))
    fingerprints = dict(re.findall(r"^a=melwire-codebooks:(\d+) +(\S+)", media_section, re.MULTILINE))
    return tuple(
        PayloadFormat(
            payload_type=_parse_integer("the payload type", payload_type, MAX_PAYLOAD_TYPE),
            rate=_parse_integer("the rate", rates[payload_type] or str(DEFAULT_RATE_HZ), MAX_RATE_HZ),
            fingerprint=fingerprints.get(payload_type, ""),
        )
        for payload_type in dict.fromkeys(payload_types)
        if payload_type in rates
    )


def _parse_packet_time(attributes: dict[str, str], name: str, default_ms: int) -> int:
    """The attribute `name` in milliseconds, rounded down to whole frame pairs."""
    if name not in attributes:
        return default_ms
    integer_part = attributes[name].strip().partition(".")[0]
    packet_ms = min(_parse_integer(name, integer_part, TIMESTAMP_MODULUS), MAX_PTIME_MS)
    if packet_ms < PAIR_MS and name == "maxptime":
        raise UnsupportedError(f"maxptime is {packet_ms} ms, but one frame pair lasts {PAIR_MS} ms")
    return max(PAIR_MS, packet_ms - packet_ms % PAIR_MS)


def _parse_start(text: str) -> StreamStart:
    match text.split():
        case [ssrc, sequence_number, timestamp]:
            return StreamStart(
                ssrc=_parse_integer("the SSRC", ssrc, MAX_SSRC),
                sequence_number=_parse_integer("the sequence number", sequence_number, SEQUENCE_MODULUS - 1),
                timestamp=_parse_integer("the timestamp", timestamp, TIMESTAMP_MODULUS - 1),
            )
    raise ProtocolError("a=melwire-start needs an SSRC, a sequence number and a timestamp")
