"""The observable state of a stream."""

from collections import Counter
from dataclasses import dataclass, field


@dataclass
class Status:
    """Pass one to `stream`, which updates it while it runs."""

    profile: str = ""
    server: str = ""  # empty while disconnected
    waiting: bool = False  # the server is at capacity, and defers this stream's speech
    buffer_full: bool = False  # capture is blocked until a commit frees a part of the replay buffer
    buffered_bytes: int = 0
    payload_bytes: int = 0  # encoded so far
    bytes_sent: int = 0  # of messages, including retransmissions and excluding the transport's headers
    bytes_received: int = 0
    breaks: Counter[str] = field(default_factory=Counter)  # disconnects, by error code
