"""The Prometheus counters of the RTP receivers."""

from prometheus_client import Counter

from melwire.rtp.statistics import RtpEvent, RtpEventCounts

EVENTS = Counter("melwire_rtp_events", "Packet and frame pair events at the RTP receivers", ["event"])
_COUNTER_BY_EVENT = {event: EVENTS.labels(event) for event in RtpEvent}


def flush_event_counts(event_counts: RtpEventCounts) -> None:
    """Add one session's `event_counts` to the counters, and reset them."""
    for event, count in (+event_counts).items():
        _COUNTER_BY_EVENT[event].inc(count)
    event_counts.clear()
