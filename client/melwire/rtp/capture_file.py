"""Reads and writes an RFC 3557 stream as a packet capture."""

import copy
import math
import re
import socket
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import chain, islice, pairwise
from typing import BinaryIO, NamedTuple

import numpy as np

from melwire import profiles
from melwire.errors import AudioError, ProtocolError, StreamError
from melwire.profiles import Profile, rfc3557
from melwire.profiles.es201108 import Es201108Profile
from melwire.rtp import pcap, sdp
from melwire.rtp.depacketizer import Depacketizer
from melwire.rtp.jitter_buffer import MAX_BUFFERED_PACKETS, JitterBuffer
from melwire.rtp.packet import SEQUENCE_MODULUS, TIMESTAMP_MODULUS, RtpPacket, subtract_serial
from melwire.rtp.packetizer import Packetizer
from melwire.rtp.payload_format import PAIR_MS, PROFILE_NAME, has_valid_pairs, is_rtp_profile, parse_packet
from melwire.rtp.sdp import PayloadFormat, SessionDescription, StreamStart
from melwire.rtp.statistics import RtpEventCounts
from melwire.v1 import speech_pb2 as pb

RTP_PORT = 5004
SAP_PORT = 9875
SAP_HEADER = b"\x20\0\0\1"  # version 1, an IPv4 announcement, no authentication, message id hash 1
SDP_PATTERN = re.compile(rb"v=0\r?\n(?:[a-z]=[^\n]*\n)+")
MAX_FLOWS = 10_000
MAX_DESCRIPTIONS = 10_000
MAX_FLOWS_IN_ERROR = 3
REORDER_DEPTH_PACKETS = MAX_BUFFERED_PACKETS // 2
PROBE_PACKETS = 500  # without an SDP, the rate and the codebooks are inferred from this many
MAX_NORMALIZED_STEP = 0.6  # the mean squared difference of consecutive frames, which is 1 for independent frames
CEPSTRAL_SPLITS = 6  # (c1, c2) to (c11, c12)


class Flow(NamedTuple):
    destination_port: int
    ssrc: int
    payload_type: int


def write_capture(file: BinaryIO, profile: Profile, messages: Iterable[pb.ClientMessage]) -> None:
    """Write a SAP announcement (RFC 2974), whose SDP gives the rate and the codebooks, and then the RTP packets."""
    start = StreamStart.generate_random()
    description = SessionDescription(
        formats=(PayloadFormat(sdp.FIRST_DYNAMIC_PAYLOAD_TYPE, profile.rate, profile.fingerprint),),
        address=pcap.DESTINATION_ADDRESS,
        port=RTP_PORT,
        direction="recvonly",
        start=start,
    )
    announcement = SAP_HEADER + socket.inet_aton(pcap.SOURCE_ADDRESS) + f"{sdp.MEDIA_TYPE}\0{description}".encode()

    def iter_datagrams() -> Iterator[tuple[float, int, bytes]]:
        yield 0, SAP_PORT, announcement
        packetizer = Packetizer(description, start, uses_dtx=False)
        elapsed_ticks = 0
        for packet in chain.from_iterable(map(packetizer.push_message, messages)):
            previous_timestamp = start.timestamp + elapsed_ticks
            elapsed_ticks += max(0, subtract_serial(packet.timestamp, previous_timestamp, TIMESTAMP_MODULUS))
            yield elapsed_ticks / profile.rate + description.ptime_ms / 1000, RTP_PORT, bytes(packet)

    pcap.write_datagrams(file, iter_datagrams())


class CaptureReader:
    """Reads the only RFC 3557 stream in a capture. `warnings` is set once `iter_messages` is exhausted."""

    def __init__(self, file: BinaryIO) -> None:
        self.warnings: tuple[str, ...] = ()
        self._pcap = pcap.PcapReader(file)
        self._flow, descriptions = _scan_capture(self._pcap)
        description = _find_description(self._flow, descriptions)
        self._has_sdp = description is not None
        self._probe_packets = [] if description else list(islice(self._iter_packets(), PROBE_PACKETS))
        self._description = description or SessionDescription(
            formats=(PayloadFormat(self._flow.payload_type, _infer_rate(self._probe_packets)),)
        )
        self.rate = self._description.formats[0].rate
        if self.rate not in Es201108Profile.rates:
            raise AudioError(f"the capture's SDP gives a rate of {self.rate} Hz, which RFC 3557 does not define")

    def choose_profile(self, client_profiles: Sequence[Profile]) -> Profile:
        """Select from `client_profiles` and the shipped profile. Codebooks that the SDP names need not be there."""
        shipped = profiles.shipped(PROFILE_NAME, self.rate)
        assert is_rtp_profile(shipped)
        for profile in [*client_profiles, shipped]:
            if is_rtp_profile(profile) and profile.rate == self.rate and self._has_sender_codebooks(profile):
                return profile
        if not self._has_sdp:
            raise AudioError("the capture has no SDP, and no known codebooks match it: give its tables with --tables")
        fingerprint = self._description.formats[0].fingerprint
        if not fingerprint:
            raise AudioError(
                "the capture's SDP has no fingerprint, so it means ETSI's codebooks: give them with --tables"
            )
        placeholder = copy.copy(shipped)  # only the server needs the actual tables
        placeholder.fingerprint = fingerprint
        placeholder.thresholds = np.full_like(shipped.thresholds, np.inf)  # disables the data consistency check
        return placeholder

    def iter_messages(self, profile: Profile) -> Iterator[pb.ClientMessage]:
        """`profile` is the result of `choose_profile`."""
        assert is_rtp_profile(profile)
        event_counts = RtpEventCounts()
        jitter_buffer = JitterBuffer(event_counts, self._description, timeout_seconds=math.inf)
        depacketizer = Depacketizer(profile, self._description, event_counts)

        def drain_buffer(remaining_packets: int) -> Iterator[pb.ClientMessage]:
            while len(jitter_buffer) > remaining_packets and (delivery := jitter_buffer.pop_packet(math.inf)):
                depacketizer.push_packet(*delivery)
                yield from depacketizer.pop_messages()

        for packet in self._iter_packets():
            jitter_buffer.push_packet(packet, now=0)
            yield from drain_buffer(REORDER_DEPTH_PACKETS)
        yield from drain_buffer(0)
        depacketizer.end_talkspurt()
        yield from depacketizer.pop_messages()
        self.warnings = (*depacketizer.pop_warnings(math.inf), *([] if self._pcap.is_complete else ["cut_short"]))

    def _iter_packets(self) -> Iterator[RtpPacket]:
        for is_udp, port, payload in self._pcap:
            if is_udp and port == self._flow.destination_port:
                with suppress(ProtocolError):
                    packet = parse_packet(payload)
                    if (port, packet.ssrc, packet.payload_type) == self._flow:
                        yield packet

    def _has_sender_codebooks(self, profile: Es201108Profile) -> bool:
        if not self._has_sdp:
            return _has_smooth_cepstra(self._probe_packets, profile)
        fingerprint = self._description.formats[0].fingerprint
        return profile.fingerprint == fingerprint if fingerprint else profile.is_etsi


def _scan_capture(capture: pcap.PcapReader) -> tuple[Flow, list[SessionDescription]]:
    """Return the only RFC 3557 flow, and every session description in any packet."""
    flow_scores = Counter[Flow]()  # packets that pass the CRC, minus those that fail it
    descriptions: list[SessionDescription] = []
    for is_udp, port, payload in capture:
        with suppress(StreamError):
            if (sdp_match := SDP_PATTERN.search(payload)) and len(descriptions) < MAX_DESCRIPTIONS:
                descriptions.append(SessionDescription.from_text(sdp_match[0].decode(errors="replace")))
            elif is_udp and any((packet := parse_packet(payload)).payload):
                flow = Flow(port, packet.ssrc, packet.payload_type)
                is_dynamic_type = flow.payload_type >= sdp.FIRST_DYNAMIC_PAYLOAD_TYPE
                if is_dynamic_type and (flow in flow_scores or len(flow_scores) < MAX_FLOWS):
                    flow_scores[flow] += 1 if has_valid_pairs(packet) else -1
    # A single valid packet is probably a false positive, so it counts only if no flow has more.
    flows = [flow for flow, score in flow_scores.items() if score > 1] or list(+flow_scores)
    if not flows:
        raise AudioError("the capture holds no RFC 3557 packets")
    if len(flows) > 1:
        examples = ", ".join(f"SSRC {ssrc:#010x} to UDP port {port}" for port, ssrc, _ in flows[:MAX_FLOWS_IN_ERROR])
        raise AudioError(f"the capture holds {len(flows)} streams ({examples}): keep one, with tshark for example")
    return flows[0], descriptions


def _find_description(flow: Flow, descriptions: Sequence[SessionDescription]) -> SessionDescription | None:
    """An answer matches by its port, and its format takes precedence. An offer matches by a=melwire-start's SSRC."""
    answers = [answer for answer in descriptions if answer.port == flow.destination_port]
    offers = [offer for offer in descriptions if offer.start and offer.start.ssrc == flow.ssrc]
    for description in [*answers, *offers]:
        if formats := tuple(entry for entry in description.formats if entry.payload_type == flow.payload_type):
            return replace(description, formats=formats, start=offers[0].start if offers else None, conceal=True)
    return None


def _infer_rate(packets: Sequence[RtpPacket]) -> int:
    """The sample rate in Hz that the timestamps of consecutive packets imply most often."""
    rate_counts = Counter(
        subtract_serial(current.timestamp, previous.timestamp, TIMESTAMP_MODULUS) * 1000 // (pair_count * PAIR_MS)
        for previous, current in pairwise(packets)
        if subtract_serial(current.sequence_number, previous.sequence_number, SEQUENCE_MODULUS) == 1
        and (pair_count := len(previous.payload) // rfc3557.PAIR_BYTES)
    )
    rate = max(Es201108Profile.rates, key=lambda rate: rate_counts[rate])
    if not rate_counts[rate]:
        raise AudioError("the capture has no SDP for its stream, and its timestamps imply no supported rate")
    return rate


def _has_smooth_cepstra(packets: Sequence[RtpPacket], profile: Es201108Profile) -> bool:
    """With the sender's codebooks, consecutive frames decode to nearby codewords. With others, to arbitrary ones."""
    indices, _ = rfc3557.unpack_pairs(b"".join(packet.payload for packet in packets if any(packet.payload)))
    codewords = profile.dequantize_indices(indices)[:, : 2 * CEPSTRAL_SPLITS].reshape(-1, CEPSTRAL_SPLITS, 2)
    independent_step = 2 * codewords.var(axis=0).sum(axis=1) + 1e-9  # (splits,)
    steps = np.square(np.diff(codewords, axis=0)).sum(axis=2) / independent_step  # (frames - 1, splits)
    return not steps.any() or bool(steps[steps > 0].mean() < MAX_NORMALIZED_STEP)
