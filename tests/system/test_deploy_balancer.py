import itertools
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager

import pytest

import melwire
from support import delay_backend
from support.haproxy import Balancer, create_workers
from support.requirements import require_program
from support.servers import create_certificate, wait_until
from support.speech import SAMPLE, build_speech, split_chunks

GATEWAYS = {"grpc": "grpc", "ws": "websocket"}


@pytest.fixture(autouse=True, scope="module")
def require_haproxy():
    require_program("haproxy")


def collect_finals(url, source, status=None, **options):
    with melwire.Client(url, **options) as client:
        events = client.stream(source, status=status, partials=False)
        return [(event.text, event.start, event.end) for event in events if event.is_final]


def count_streams(servers):
    """Return the open streams, indexed by gateway and then by server."""
    return [
        [server.get_metric("melwire_streams", gateway=gateway) for server in servers] for gateway in GATEWAYS.values()
    ]


class LoopedSpeech:
    """The same looped audio for each device, in real time, until `stop_looping` sets a common length."""

    def __init__(self):
        self._chunks = split_chunks(build_speech(5)[0])
        self._start_time = time.monotonic()
        self._chunk_count = None

    def iterate_in_real_time(self):
        for index, chunk in enumerate(itertools.cycle(self._chunks)):
            time.sleep(max(0, self._start_time + index / 10 - time.monotonic()))
            if self._chunk_count and index >= self._chunk_count:
                return
            yield chunk

    def stop_looping(self):
        self._chunk_count = self._chunk_count or round((time.monotonic() - self._start_time) * 10) + 10

    def iterate_unpaced(self):
        return itertools.islice(itertools.cycle(self._chunks), self._chunk_count)


def test_a_killed_worker_and_a_rolling_restart_lose_no_final(tmp_path):
    with ExitStack() as stack:
        pair = [stack.enter_context(worker) for worker in create_workers(tmp_path, 2, "--drain-notice-seconds", 3)]
        balancer = stack.enter_context(Balancer(tmp_path, pair))
        speech = LoopedSpeech()
        pool = stack.enter_context(ThreadPoolExecutor(4))
        stack.callback(speech.stop_looping)
        statuses = [melwire.Status() for _ in range(4)]
        devices = [
            pool.submit(collect_finals, balancer.get_url(transport), speech.iterate_in_real_time(), status)
            for transport, status in zip([*GATEWAYS] * 2, statuses, strict=True)
        ]
        wait_until(lambda: count_streams(pair) == [[1, 1], [1, 1]])
        wait_until(lambda: all(worker.get_metric("melwire_finals_total") for worker in pair))

        # Each time, all streams move to the worker that stops next.
        first, second = pair
        for stopped_worker, running_worker, signal_number in (
            (first, second, signal.SIGKILL),
            (second, first, signal.SIGTERM),
            (first, second, signal.SIGTERM),
        ):
            stopped_worker.process.send_signal(signal_number)
            balancer.wait_for_workers(1)
            assert stopped_worker.process.wait(60) == (0 if signal_number == signal.SIGTERM else -signal_number)
            wait_until(lambda running_worker=running_worker: count_streams([running_worker]) == [[2], [2]])
            stopped_worker.start()
            balancer.wait_for_workers(2)

        speech.stop_looping()
        actual = [device.result() for device in devices]
        expected = collect_finals(first.get_url("ws"), speech.iterate_unpaced())
    assert len(expected) >= 3 and actual == [expected] * 4
    assert all(status.breaks.total() >= 2 for status in statuses)


@pytest.fixture(scope="module")
def stub_workers(tmp_path_factory):
    directory = tmp_path_factory.mktemp("workers")
    first, second = create_workers(directory, 2, env=delay_backend.build_environment(directory, 0))
    with first, second:
        yield [first, second]


@contextmanager
def connect_silent_devices(balancer, count):
    """Connect `count` devices on each transport, all at once."""
    disconnect = threading.Event()

    def generate_silence():
        disconnect.wait()
        yield b""

    with ThreadPoolExecutor(2 * count) as pool:
        devices = [
            pool.submit(collect_finals, balancer.get_url(transport), generate_silence())
            for transport in [*GATEWAYS] * count
        ]
        try:
            yield
        finally:
            disconnect.set()
    assert [device.result() for device in devices] == [[]] * 2 * count


def test_streams_spread_evenly_and_a_new_worker_gets_the_new_ones(stub_workers, tmp_path):
    with Balancer(tmp_path, stub_workers[:1]) as balancer, connect_silent_devices(balancer, 4):
        wait_until(lambda: count_streams(stub_workers) == [[4, 0], [4, 0]])
        balancer.workers.append(stub_workers[1])
        balancer.wait_for_workers(2)
        with connect_silent_devices(balancer, 8):
            wait_until(lambda: sum(map(sum, count_streams(stub_workers))) == 24)
            assert count_streams(stub_workers) == [[6, 6], [6, 6]]


def test_a_worker_detects_a_disconnected_device(stub_workers, tmp_path, transport):
    with Balancer(tmp_path, stub_workers) as balancer:
        speech = LoopedSpeech()
        with melwire.Client(balancer.get_url(transport)) as client:
            events = client.stream(speech.iterate_in_real_time())
            next(events)
            assert sum(map(sum, count_streams(stub_workers))) == 1
            events.close()
        wait_until(lambda: not sum(map(sum, count_streams(stub_workers))), 30)  # half of the worker's own idle limit


def test_tls_ends_at_the_balancer(stub_workers, tmp_path, transport):
    cert, flags = create_certificate(tmp_path)
    pem = tmp_path / "balancer.pem"
    pem.write_text(cert.read_text() + flags[-1].read_text())
    with Balancer(tmp_path, stub_workers, pem) as balancer:
        assert "word" in melwire.Client(balancer.get_url(f"{transport}s"), ca_file=cert).transcribe(SAMPLE).text


def test_the_balancer_reaches_workers_over_tls(tmp_path):
    cert, flags = create_certificate(tmp_path)
    (worker,) = create_workers(tmp_path, 1, *flags, env=delay_backend.build_environment(tmp_path, 0))
    with worker, Balancer(tmp_path, [worker], env={"WORKER_CA_FILE": cert}) as balancer:
        for transport in GATEWAYS:
            assert "word" in melwire.Client(balancer.get_url(transport)).transcribe(SAMPLE).text


def test_metrics_are_not_exposed_and_readiness_follows_the_workers(tmp_path):
    (worker,) = create_workers(tmp_path, 1, env=delay_backend.build_environment(tmp_path, 0))
    with worker, Balancer(tmp_path, [worker]) as balancer:
        paths = ("/readyz", "/metrics", "/metrics/", "/%6detrics")
        assert [balancer.fetch_path(path)[0] for path in paths] == [200, 404, 404, 404]
        assert balancer.status.fetch_path("/readyz")[0] == 200
        worker.kill()
        balancer.wait_for_workers(0)
        assert balancer.status.fetch_path("/readyz")[0] == balancer.fetch_path("/readyz")[0] == 503
