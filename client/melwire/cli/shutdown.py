"""The graceful shutdown of `melwire listen`."""

import signal
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from types import FrameType

from melwire.errors import UnavailableError
from melwire.streaming.status import Status

TERMINATE_TIMEOUT_SECONDS = 10


@contextmanager
def handle_stop_signals(stop_source: Callable[[], None], status: Status) -> Iterator[None]:
    """SIGINT or SIGTERM calls `stop_source`, so that the buffered speech is still transcribed. A second signal aborts.

    No user is present to repeat a SIGTERM. So it also aborts once no server has responded for the timeout.
    """
    is_stopping = False
    last_bytes_received = 0

    def start_timer() -> None:
        nonlocal last_bytes_received
        last_bytes_received = status.bytes_received
        signal.alarm(TERMINATE_TIMEOUT_SECONDS)

    def handle_alarm(_signal_number: int, _frame: FrameType | None) -> None:
        if not status.server and status.bytes_received == last_bytes_received:
            raise UnavailableError(
                f"no response from a server within {TERMINATE_TIMEOUT_SECONDS} s of SIGTERM: "
                f"{status.buffered_bytes} bytes of speech were not transcribed"
            )
        start_timer()

    def handle_stop_signal(signal_number: int, _frame: FrameType | None) -> None:
        nonlocal is_stopping
        if is_stopping:
            raise KeyboardInterrupt
        is_stopping = True
        stop_source()
        if signal_number == signal.SIGTERM and hasattr(signal, "SIGALRM"):
            stack.callback(signal.signal, signal.SIGALRM, signal.signal(signal.SIGALRM, handle_alarm))
            stack.callback(signal.alarm, 0)
            start_timer()

    with ExitStack() as stack:
        for signal_number in (signal.SIGINT, signal.SIGTERM):
            stack.callback(signal.signal, signal_number, signal.signal(signal_number, handle_stop_signal))
        yield
