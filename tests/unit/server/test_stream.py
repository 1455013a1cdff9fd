import pytest

from melwire import errors, wire
from melwire.results import Word
from melwire.v1 import speech_pb2 as pb
from melwire_server.backends import Backend, Session
from melwire_server.phrase_pool import PhrasePool
from melwire_server.settings import Settings
from melwire_server.statuses import STATUSES
from melwire_server.stream import CLIENT_ACTIVE, MAX_UNSENT_MESSAGES, State, Stream
from support.raw_client import END, FRAME_PAIR, PING, PROFILE, build_open_message

FRAMES = wire.build_frames_message(0, FRAME_PAIR)
WORDS = [Word("word", 0, 0.02, 1)]


class RecordingSession(Session):
    full = False

    def __init__(self):
        self.calls = []

    def frames(self, first_frame, payload):
        self.calls.append(("frames", first_frame, payload))

    def gap(self, frame):
        self.calls.append(("gap", frame))

    def end(self):
        self.calls.append(("end",))

    def close(self):
        self.calls.append(("close",))


class RecordingBackend(Backend):
    profiles = (PROFILE,)

    def open(self, stream, results):
        self.session = RecordingSession()
        return self.session


class StubHost:
    def __init__(self):
        self.backend = RecordingBackend(Settings(idle_seconds=60))
        self.phrase_pool = PhrasePool(max_bytes=300_000)
        self.credentials = []
        self.sink_callbacks = []

    def check_admission(self, credential):
        self.credentials.append(credential)

    def record_final(self, info, commit, on_recorded):
        self.sink_callbacks.append(on_recorded)


@pytest.fixture
def host():
    return StubHost()


def create_stream(host, *messages, credential=""):
    stream = Stream(host, credential, 0, lambda: None)
    for message in messages:
        stream.receive_message(message, 0)
    return stream


def pop_messages(stream):
    return list(iter(stream.pop_outgoing_message, None))


def pop_message_types(stream):
    return [message.WhichOneof("kind") for message in pop_messages(stream)]


def test_end_implies_a_gap(host):
    stream = create_stream(host, build_open_message(), FRAMES, END)
    stream.done()
    assert host.backend.session.calls == [("frames", 0, FRAME_PAIR), ("gap", 2), ("end",), ("close",)]
    assert pop_message_types(stream) == ["opened", "progress", "progress", "done"]
    assert stream.is_finished


@pytest.mark.parametrize(
    ("messages", "expected_error"),
    [
        ([PING], "unexpected ping message before open"),
        ([build_open_message(), build_open_message()], "unexpected open message after open"),
        ([build_open_message(), END, FRAMES], "unexpected frames message after end"),
        ([build_open_message(), FRAMES, FRAMES], "first_frame is 0, but the stream is at 2"),
    ],
)
def test_out_of_order_message_is_a_protocol_error(host, messages, expected_error):
    assert pop_messages(create_stream(host, *messages))[-1].error == pb.Error(code="protocol", message=expected_error)


def test_header_key_takes_precedence_over_the_key_in_open(host):
    create_stream(host, build_open_message(api_key="inline"), credential="header")
    create_stream(host, build_open_message(api_key="inline"))
    assert host.credentials == ["header", "inline"]


def test_commit_and_later_messages_wait_for_the_sink(host):
    stream = create_stream(host, build_open_message(), FRAMES, END)
    pop_messages(stream)
    stream.commit(1, 0, WORDS)
    stream.commit(2, 2, WORDS)
    stream.done()
    assert pop_messages(stream) == []
    host.sink_callbacks[0](None)
    assert [message.commit.done_until for message in pop_messages(stream)] == [1]
    host.sink_callbacks[1](None)
    assert pop_message_types(stream) == ["commit", "done"]


def test_sink_failure_discards_the_commit_and_all_later_messages(host):
    stream = create_stream(host, build_open_message(), FRAMES, END)
    pop_messages(stream)
    stream.commit(1, 0, WORDS)
    stream.commit(2, 2, WORDS)
    stream.commit(2, 2)
    stream.done()
    for on_recorded in host.sink_callbacks:
        on_recorded(errors.UnavailableError("disk full"))
    assert pop_messages(stream) == [pb.ServerMessage(error=pb.Error(code="unavailable", message="disk full"))]


def test_client_activity_resets_the_idle_timer_and_sends_nothing(host):
    stream = create_stream(host, build_open_message())
    stream.receive_message(CLIENT_ACTIVE, 50)
    stream.check_timeouts(110)
    assert pop_message_types(stream) == ["opened"]
    stream.check_timeouts(111)
    assert isinstance(stream.error, errors.IdleError)


def test_client_activity_does_not_extend_the_open_timeout(host):
    stream = create_stream(host)
    stream.receive_message(CLIENT_ACTIVE, 14)
    stream.check_timeouts(16)
    assert str(stream.error) == "the stream was not opened within 15 s"


def test_full_session_sends_holding_and_is_not_idle(host):
    stream = create_stream(host, build_open_message(), FRAMES)
    pop_messages(stream)
    host.backend.session.full = True
    stream.check_timeouts(1000)
    assert stream.is_backpressured
    assert [message.progress.holding for message in pop_messages(stream)] == [True]


def test_unsent_messages_apply_backpressure(host):
    stream = create_stream(host, build_open_message(), *[PING] * (MAX_UNSENT_MESSAGES - 1))
    assert not stream.is_backpressured
    stream.receive_message(PING, 0)
    assert stream.is_backpressured


def test_slow_reader_gets_only_the_newest_partial(host):
    stream = create_stream(host, build_open_message())
    stream.partial("one", 0, 10)
    stream.partial("one two", 0, 20)
    assert [message.partial.text for message in pop_messages(stream)[1:]] == ["one two"]


def test_draining_ends_a_live_stream_after_its_commit_and_lets_a_file_finish(host):
    live_stream = create_stream(host, build_open_message(live=True), FRAMES)
    file_stream = create_stream(host, build_open_message(), FRAMES)
    for stream in (live_stream, file_stream):
        stream.start_draining()
        assert stream.state is State.SPEECH
        stream.commit(2, 2)
    assert pop_message_types(live_stream)[-2:] == ["commit", "error"]
    assert file_stream.state is State.SPEECH


def test_backend_may_fail_the_stream_from_inside_a_gap(host):
    stream = create_stream(host, build_open_message(), FRAMES)
    host.backend.session.gap = lambda frame: stream.fail(errors.BusyError("evicted"))
    stream.receive_message(END, 0)
    assert pop_messages(stream)[-1].error.code == "busy"


def test_phrase_lists_are_shared_bounded_and_released(host):
    def open_with_phrases(letter, phrase_count=1000):
        return create_stream(host, build_open_message(phrases=[letter * 200] * phrase_count))

    first = open_with_phrases("a")
    second = open_with_phrases("a")
    assert first.info.phrases is second.info.phrases
    assert open_with_phrases("c", phrase_count=5).error is None
    first.close()
    first.close()
    assert isinstance(open_with_phrases("b").error, errors.BusyError)
    second.close()
    assert open_with_phrases("b").error is None


def test_every_stream_error_has_statuses():
    error_types = {
        subclass for subclass in errors.StreamError.__subclasses__() if subclass.__module__ == errors.__name__
    }
    assert error_types and error_types <= STATUSES.keys()
