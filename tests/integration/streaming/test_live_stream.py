"""`Client.stream` over failing links, with failing callers and with a stalled source, against the stub model."""

import itertools
import threading

import pytest

import melwire
from melwire.errors import UnavailableError
from support.proxy import Proxy
from support.speech import build_speech, read_samples, split_chunks


def list_final_texts(events):
    return [event.text for event in events if event.is_final]


def test_a_backlog_finishes_on_a_link_that_drops_each_connection(stub_server, transport):
    chunks = split_chunks(build_speech(45)[0], 16000)  # about four minutes
    expected = list_final_texts(melwire.Client(stub_server.get_url(transport)).stream(chunks))
    capacities = itertools.cycle([12_000, 12_000, 12_000, 40_000, 20_000])
    with Proxy(stub_server.get_port(transport), get_capacity_bytes=lambda: next(capacities)) as proxy:
        actual = list_final_texts(melwire.Client(proxy.get_url(transport)).stream(chunks))
    assert actual == expected
    assert 5 < proxy.connection_count < 2 * len(expected)


def test_a_link_that_cannot_carry_a_segment_ends_at_give_up_after(stub_server, transport):
    with Proxy(stub_server.get_port(transport), get_capacity_bytes=lambda: 2_000) as proxy:
        client = melwire.Client(proxy.get_url(transport), give_up_after=1)
        with pytest.raises(UnavailableError, match="no speech was committed"):
            list(client.stream([read_samples()], wait_for_server=True))
    assert proxy.connection_count < 12


def test_a_spooled_final_is_repeated_if_the_loop_body_raises(stub_server, tmp_path):
    audio = build_speech(3)[0]
    client = melwire.Client(stub_server.get_url("ws"))
    expected = list_final_texts(client.stream([audio]))
    with pytest.raises(RuntimeError, match="handler"):
        for event in client.stream([audio, melwire.FLUSH], spool=tmp_path, partials=False):
            if event.text == expected[1]:
                raise RuntimeError("the handler failed")
    assert list_final_texts(client.stream([], spool=tmp_path)) == expected[1:]
    assert not (tmp_path / "stream.melwire").exists()


def test_a_source_that_stalls_in_mid_utterance_gets_its_final(stub_server):
    final_received = threading.Event()

    def generate_chunks():
        yield read_samples()[:16000]
        assert final_received.wait(60)

    for _ in melwire.Client(stub_server.get_url("grpc")).stream(generate_chunks(), partials=False):
        final_received.set()
