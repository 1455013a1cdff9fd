"""The Prometheus metrics at /metrics. No label takes a value from a client, so their cardinality is bounded."""

from prometheus_client import Counter, Gauge, Histogram

LATENCY_BUCKETS_SECONDS = (0.025, 0.05, 0.1, 0.25, 0.5, 1, 1.5, 2.5, 5, 15, 60, 300)

STREAMS = Gauge("melwire_streams", "Open streams", ["gateway"])
STREAMS_OPENED = Counter("melwire_streams_opened", "Streams opened", ["gateway", "profile"])
ERRORS = Counter("melwire_errors", "Streams ended by an error", ["code"])
AUDIO_SECONDS = Counter("melwire_audio_seconds", "Audio received", ["profile"])
PAYLOAD_BYTES = Counter("melwire_payload_bytes", "Payload received", ["profile"])
CONNECTIONS_EVICTED = Counter("melwire_connections_evicted", "Connections closed at a limit", ["reason"])
FINALS = Counter("melwire_finals", "Finals sent")

TALKERS = Gauge("melwire_talkers", "Live streams that hold an admission slot")
TALKER_CAPACITY = Gauge("melwire_talker_capacity", "Admission slots")
DEFERRALS = Counter("melwire_deferrals", "Times that live speech was deferred")
QUEUE_SECONDS = Gauge("melwire_queue_seconds", "Audio queued for the recognizer", ["rank"])
DECODE_DELAY = Histogram(
    "melwire_decode_delay_seconds",
    "Latency from a segment boundary to its result",
    ["rank"],
    buckets=LATENCY_BUCKETS_SECONDS,
)
BUSY_SECONDS = Counter("melwire_busy_seconds", "Time that the worker threads spent decoding", ["rank"])
WORKERS = Gauge("melwire_workers", "Worker threads")
