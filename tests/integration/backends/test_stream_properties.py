"""Arbitrary valid messages and disconnects, through the real `Stream` and local backend on a simulated clock."""

import itertools
from functools import cache

import numpy as np
import pytest

from melwire import profiles, wire
from melwire.v1 import speech_pb2 as pb
from melwire_server.phrase_pool import PhrasePool
from melwire_server.stream import Stream
from support.simulated_backend import SessionDriver, SimulatedBackend, build_utterance, encode_audio

RTFX = 20
HARD_LIMIT_BYTES = 6 << 20
MAX_MESSAGES_PER_TICK = 4  # an unpaced client's bandwidth
RETRY_DELAY_SECONDS = 0.5
PING_INTERVAL_SECONDS = 5
PROFILE_NAMES = ["es201108", "mel-1200", "pcm"]
PING = pb.ClientMessage(ping=pb.Ping())
END = pb.ClientMessage(end=pb.End())


class Simulation:
    """The `StreamHost` of all its clients. It checks the memory bound after every message."""

    def __init__(self, **options):
        self.backend = SimulatedBackend(rtfx=RTFX, keeps_segments=False, **options)
        self.backend.on_tick = self.run_clients
        self.phrase_pool = PhrasePool()
        self.clients = []

    @property
    def now(self):
        return self.backend.clock.now

    def check_admission(self, credential):
        pass

    def record_final(self, info, commit, on_recorded):
        on_recorded(None)

    def run_clients(self):
        for client in self.clients:
            client.run_tick()

    def run_until(self, condition, timeout_seconds):
        deadline = self.now + timeout_seconds
        while not condition():
            assert self.now < deadline, "no progress"
            self.backend.run_step()

    def check_memory(self):
        assert self.backend.memory_budget.used_bytes <= self.backend.memory_budget.hard_limit_bytes


class SimulatedClient:
    """Sends the (start_frame, payload, gap_frame) of `talkspurts`, and resumes after a disconnect or an eviction.

    `speed` is a multiple of real time, or None for as fast as the server reads.
    """

    def __init__(
        self,
        simulation,
        random,
        talkspurts,
        profile_name,
        *,
        speed=None,
        message_frames=200,
        disconnect_rate=0,
        **options,
    ):
        self.talkspurts = talkspurts
        self.profile = profiles.shipped(profile_name, 16000)
        self.options = options
        self.words = []
        self.commits = []
        self.is_done = False
        self.stream = None
        self._simulation = simulation
        self._random = random
        self._speed = speed
        self._message_frames = message_frames
        self._disconnect_rate = disconnect_rate  # for each message received
        self._connect_time = self._next_send_time = self._last_send_time = simulation.now
        simulation.clients.append(self)

    def run_tick(self):
        now = self._simulation.now
        if self.stream is None and not self.is_done and now >= self._connect_time:
            self._connect()
        for _ in range(MAX_MESSAGES_PER_TICK):
            self._receive_messages()
            if self.stream is None or self.stream.is_backpressured or now < self._next_send_time:
                break
            if not (message := next(self._messages, None)):
                break
            self._send_message(message)
            if self._speed:
                self._next_send_time += self.profile.count_frames(message.frames.payload) / 100 / self._speed
        if self.stream and not self.stream.is_backpressured and now > self._last_send_time + PING_INTERVAL_SECONDS:
            self._send_message(PING)

    def disconnect(self):
        self.stream.close()
        self.stream = None
        self._connect_time = self._simulation.now + RETRY_DELAY_SECONDS

    def _connect(self):
        last_commit = self.commits[-1] if self.commits else pb.Commit()
        resume_point = {"done_until": last_commit.done_until, "resume_from": last_commit.resume_from}
        request = pb.Open(offers=[wire.build_offer(self.profile)], **resume_point | self.options)
        self.stream = Stream(self._simulation, "", self._simulation.now, lambda: None)
        self._messages = self._generate_messages(request.resume_from)
        self._send_message(pb.ClientMessage(open=request))

    def _generate_messages(self, resume_from):
        for start_frame, payload, gap_frame in self.talkspurts:
            if gap_frame <= resume_from:
                continue
            position = max(start_frame, resume_from)
            while (offset := self.profile.count_bytes(position - start_frame)) < len(payload):
                frame_count = int(self._random.integers(self._message_frames + 1))  # may give an empty payload
                chunk = payload[offset : offset + self.profile.count_bytes(frame_count)]
                yield wire.build_frames_message(position, chunk)
                position += self.profile.count_frames(chunk)
                if self._random.random() < 0.02:
                    yield PING
            yield from [wire.build_gap_message(gap_frame)] * int(self._random.choice([1, 1, 2]))
        yield END

    def _send_message(self, message):
        self._last_send_time = self._simulation.now
        self.stream.receive_message(message, self._simulation.now)
        self._simulation.check_memory()

    def _receive_messages(self):
        while self.stream and (message := self.stream.pop_outgoing_message()):
            if self._random.random() < self._disconnect_rate:
                self.disconnect()
            elif message.HasField("commit"):
                assert not self.commits or message.commit.done_until >= self.commits[-1].done_until
                assert message.commit.resume_from <= message.commit.done_until
                self.commits.append(message.commit)
                self.words += [word.text for word in message.commit.words]
            elif message.HasField("error") or message.HasField("done"):
                assert message.error.code in ("", "busy"), message.error
                self.is_done = message.HasField("done")
                self.disconnect()


@cache
def encode_utterance(profile_name, word_count, trailing_seconds):
    return encode_audio(build_utterance(word_count, trailing_seconds=trailing_seconds), profile_name)


def generate_talkspurts(random, profile_name):
    """Tiny, ordinary and endless utterances, long silences and jumps, with gaps inside the last block."""
    profile = profiles.shipped(profile_name, 16000)
    talkspurts = []
    position = 0
    for _ in range(random.integers(1, 8)):
        position += int(random.choice([0, 0, 5, 1000, 10**9]))
        payload = b"".join(
            encode_utterance(profile_name, int(random.choice([0, 1, 3, 12, 75])), random.choice([0, 0.4, 3, 12]))
            for _ in range(random.integers(1, 3))
        )
        if random.random() < 0.3:
            payload = payload[profile.count_bytes(56) :][: int(random.integers(1, 6)) * profile.count_bytes(8)]
        gap_frame = position + profile.count_frames(payload) - int(random.integers(profile.block_frames))
        talkspurts.append((position, payload, gap_frame))
        position = gap_frame
    return talkspurts


def transcribe_alone(client):
    """The words of the client's talkspurts on an idle server, with no disconnect and no partial."""
    backend = SimulatedBackend(rtfx=10**6)
    options = {"live": client.options["live"], "pause_ms": client.options["pause_ms"]}
    driver = SessionDriver(backend, client.profile.name, **options)
    for start_frame, payload, gap_frame in client.talkspurts:
        driver.session.frames(start_frame, payload)
        driver.session.gap(gap_frame)
    backend.run_until_idle()
    return driver.words


class RepeatedTalkspurts:
    """`first_payload` and then `payload` for ever, each as a talkspurt of pcm."""

    def __init__(self, payload, first_payload=None):
        self._payload = payload
        self._first_payload = first_payload or payload

    def __iter__(self):
        position = 0
        for payload in itertools.chain([self._first_payload], itertools.repeat(self._payload)):
            end_frame = position + profiles.shipped("pcm", 16000).count_frames(payload)
            yield position, payload, end_frame
            position = end_frame


class ReconnectingClient(SimulatedClient):
    """Starts again on a new connection after each commit, to get a new burst."""

    def run_tick(self):
        super().run_tick()
        if self.commits and self.stream:
            self.disconnect()
            self.commits.clear()
            self._connect()


def add_greedy_client(simulation, random, behavior):
    """One device that asks for more than the server has, for ever."""
    speech = encode_utterance("pcm", 2, 0)
    silence = bytes(profiles.shipped("pcm", 16000).count_bytes(40))
    tiny_talkspurts = RepeatedTalkspurts(silence, first_payload=speech)
    long_utterances = RepeatedTalkspurts(encode_utterance("pcm", 18, 0))
    hesitations = RepeatedTalkspurts(encode_audio(build_utterance(1, leading_seconds=0.48), "pcm") * 42)
    client_class, stream_count, talkspurts, options = {
        "tiny talkspurts": (SimulatedClient, 1, tiny_talkspurts, {}),
        "paced tiny talkspurts": (SimulatedClient, 30, tiny_talkspurts, {"speed": 0.5}),
        "reconnects": (ReconnectingClient, 1, long_utterances, {"message_frames": 3000}),
        "many live streams": (SimulatedClient, 30, RepeatedTalkspurts(speech), {"speed": 1.2, "partials": True}),
        "many files": (SimulatedClient, 6, long_utterances, {"live": False}),
        "speculative finals": (SimulatedClient, 10, hesitations, {"speed": 1, "message_frames": 8, "pause_ms": 5000}),
        "distant done_until": (SimulatedClient, 1, long_utterances, {"done_until": 10**12, "resume_from": 0}),
    }[behavior]
    for _ in range(stream_count):
        client_class(simulation, random, talkspurts, "pcm", **{"live": True, "device_id": "greedy"} | options)


GREEDY_BEHAVIORS = [
    "tiny talkspurts",
    "paced tiny talkspurts",
    "reconnects",
    "many live streams",
    "many files",
    "speculative finals",
    "distant done_until",
]


@pytest.mark.parametrize("behavior", GREEDY_BEHAVIORS)
def test_greedy_client_leaves_a_file_its_share(behavior):
    random = np.random.default_rng(0)
    simulation = Simulation()
    add_greedy_client(simulation, random, behavior)
    simulation.run_until(lambda: simulation.now > 12, 60)
    payload = encode_utterance("es201108", 12, 3) * 12
    frame_count = profiles.shipped("es201108", 16000).count_frames(payload)
    client = SimulatedClient(simulation, random, [(0, payload, frame_count)], "es201108", message_frames=1000)
    # It gets half of the background share at worst, which is half of the server, after the finals' burst of 2 s.
    simulation.run_until(lambda: client.is_done, 4 * frame_count / 100 / RTFX + 2)
    assert len(client.words) == 144


@pytest.mark.parametrize("behavior", GREEDY_BEHAVIORS)
def test_greedy_client_does_not_defer_or_delay_a_live_stream(behavior):
    random = np.random.default_rng(0)
    simulation = Simulation()
    add_greedy_client(simulation, random, behavior)
    simulation.run_until(lambda: simulation.now > 12, 60)
    payload = encode_utterance("es201108", 3, 0.4) * 3
    frame_count = profiles.shipped("es201108", 16000).count_frames(payload)
    talkspurts = [(0, payload, frame_count)]
    client = SimulatedClient(simulation, random, talkspurts, "es201108", speed=1, message_frames=10, live=True)
    simulation.run_until(lambda: client.is_done, frame_count / 100 + 2)
    assert [(len(commit.words), commit.deferred) for commit in client.commits if commit.words] == [(3, False)] * 3


def test_every_stream_finishes_with_each_final_exactly_once_in_bounded_memory(soak):
    for seed in range(63 if soak else 3):
        random = np.random.default_rng(seed)
        simulation = Simulation(hard_limit_bytes=HARD_LIMIT_BYTES, max_talkers=int(random.choice([1, 3, 12])))
        add_greedy_client(simulation, random, GREEDY_BEHAVIORS[seed % len(GREEDY_BEHAVIORS)])
        clients = []
        for _ in range(random.integers(2, 7)):
            profile_name = random.choice(PROFILE_NAMES)
            client = SimulatedClient(
                simulation,
                random,
                generate_talkspurts(random, profile_name),
                profile_name,
                speed=random.choice([None, None, 4, 1.2]),
                message_frames=random.choice([24, 200, 3000]),
                disconnect_rate=random.choice([0, 0.01, 0.05]),
                device_id=random.choice(["", "", "shared"]),
                live=bool(random.integers(2)),
                partials=bool(random.integers(2)),
                pause_ms=int(random.choice([100, 500, 5000])),
            )
            clients.append(client)
        simulation.run_until(lambda: all(client.is_done for client in clients), 3600)  # noqa: B023
        for client in clients:
            assert client.words == transcribe_alone(client), f"seed {seed}"
            assert len(set(client.words)) == len(client.words), f"seed {seed}"
        for client in simulation.clients:
            if client.stream:
                client.disconnect()
        assert simulation.backend.memory_budget.used_bytes == 0
        assert simulation.backend.admission.count_talkers() == 0
        assert simulation.backend.list_queued_priorities() == []
