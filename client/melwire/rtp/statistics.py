"""Receiver statistics."""

from collections import Counter
from enum import StrEnum, auto


class RtpEvent(StrEnum):
    """The values are public, as the `event` label of a metric. docs/rtp.md defines each."""

    PACKET = auto()
    MALFORMED_PACKET = auto()
    FOREIGN_PACKET = auto()
    STRAY_PACKET = auto()
    DUPLICATE_PACKET = auto()
    REORDERED_PACKET = auto()
    LATE_PACKET = auto()
    LOST_PACKET = auto()
    OVERFLOW_PACKET = auto()
    OVERLONG_PACKET = auto()
    MARKER = auto()
    SILENCE = auto()
    TIMESTAMP_BACKWARDS = auto()
    NULL_PAIR = auto()
    LOST_PAIR = auto()
    BAD_CRC_PAIR = auto()
    BAD_PADDING_PAIR = auto()
    INCONSISTENT_PAIR = auto()
    CONCEALED_PAIR = auto()


RtpEventCounts = Counter[RtpEvent]
