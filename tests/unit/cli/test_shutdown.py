import signal

import pytest

from melwire.cli.shutdown import handle_stop_signals
from melwire.errors import UnavailableError
from melwire.streaming.status import Status


def test_the_first_signal_stops_the_source_and_the_second_aborts():
    calls = []
    with handle_stop_signals(lambda: calls.append("stop"), Status()):
        signal.raise_signal(signal.SIGINT)
        assert calls == ["stop"]
        with pytest.raises(KeyboardInterrupt):
            signal.raise_signal(signal.SIGTERM)


def test_sigterm_aborts_once_no_server_responds_for_the_timeout():
    status = Status(buffered_bytes=600)
    with handle_stop_signals(lambda: None, status):
        signal.raise_signal(signal.SIGTERM)
        status.bytes_received += 1
        signal.raise_signal(signal.SIGALRM)
        with pytest.raises(UnavailableError, match="600 bytes of speech were not transcribed"):
            signal.raise_signal(signal.SIGALRM)
    assert signal.alarm(0) == 0
