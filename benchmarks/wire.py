"""Measures the wire rate of live streams with TLS, and their latency on a slow link. Linux only."""

import asyncio
import socket
import struct
import sys
import tempfile
from collections.abc import AsyncIterator, Iterator
from contextlib import contextmanager
from pathlib import Path
from time import monotonic
from typing import Any, NamedTuple

import numpy as np
import typer

sys.path.append(str(Path(__file__).parents[1] / "tests"))

import melwire
from melwire import profiles
from melwire.arrays import Samples
from melwire.streaming.encoder import HANGOVER_FRAMES, StreamEncoder
from support.proxy import PACKET_HEADER_BYTES, Proxy
from support.servers import Server, create_certificate
from support.speech import build_speech, generate_noise, split_chunks

TRANSPORTS = ("grpcs", "wss")
SAMPLE_RATE = 16000
CHUNK_SAMPLES = 320
RATE_AUDIO_SECONDS = 45
WARM_UP_SECONDS = 4  # excludes the handshake from the rates
SLOW_LINK_AUDIO_SECONDS = 150
CAUGHT_UP_LATENCY_SECONDS = 5  # from the last word to its final
STEADY_STATE_FINALS = 8
# tcpi_bytes_acked, tcpi_bytes_received, tcpi_segs_out and tcpi_segs_in, in Linux's struct tcp_info.
TCP_INFO_COUNTERS = struct.Struct("120xQQII")

app = typer.Typer(help=__doc__, add_completion=False)


class RateCase(NamedTuple):
    label: str
    profile: str
    audio: Samples
    stream_options: dict[str, Any]


@contextmanager
def start_tls_server() -> Iterator[tuple[Server, Path]]:
    """Yield the server and its certificate."""
    for name in profiles.PROFILES:  # loading a kernel later would delay the streams that share this process
        StreamEncoder(profiles.shipped(name, SAMPLE_RATE), HANGOVER_FRAMES).push(build_speech(1)[0])
    with tempfile.TemporaryDirectory() as directory:
        certificate, tls_flags = create_certificate(Path(directory))
        with Server(Path(directory), *tls_flags, "--max-talkers", 100) as server:
            yield server, certificate


def read_wire_bytes(proxy: Proxy) -> np.ndarray:
    """Bytes up and down so far, from the kernel's byte and packet counters, including acknowledgements."""
    tcp_info = proxy.sockets[-1].getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, TCP_INFO_COUNTERS.size)
    down_bytes, up_bytes, down_packets, up_packets = TCP_INFO_COUNTERS.unpack(tcp_info)
    return np.array([up_bytes + up_packets * PACKET_HEADER_BYTES, down_bytes + down_packets * PACKET_HEADER_BYTES])


async def generate_paced_chunks(audio: Samples, start_time: float) -> AsyncIterator[Samples]:
    for chunk_count, chunk in enumerate(split_chunks(audio, CHUNK_SAMPLES), 1):
        await asyncio.sleep(start_time + chunk_count * CHUNK_SAMPLES / SAMPLE_RATE - monotonic())
        yield chunk


async def measure_wire_rate(server: Server, certificate: Path, transport: str, case: RateCase) -> str:
    with Proxy(server.get_port(transport)) as proxy:

        async def run_stream() -> None:
            client = melwire.AsyncClient(proxy.get_url(transport), profile=case.profile, ca_file=certificate)
            async for _ in client.stream(generate_paced_chunks(case.audio, monotonic()), **case.stream_options):
                pass

        stream_task = asyncio.create_task(run_stream())
        measured_seconds = len(case.audio) // SAMPLE_RATE - WARM_UP_SECONDS - 1
        await asyncio.sleep(WARM_UP_SECONDS)
        initial_bytes = read_wire_bytes(proxy)
        await asyncio.sleep(measured_seconds)
        up_rate, down_rate = (read_wire_bytes(proxy) - initial_bytes) * 8 / measured_seconds
        await stream_task
    return f"{up_rate:,.0f} / {down_rate:,.0f}"


@app.command("rates")
def print_wire_rates() -> None:
    """Bits a second, up and down, with IPv4, TCP and TLS."""
    speech = build_speech(20, pause=0.6)[0][: RATE_AUDIO_SECONDS * SAMPLE_RATE]
    cases = [
        *(RateCase(f"`{name}`", name, speech, {"partials": False}) for name in profiles.PROFILES),
        RateCase("`es201108`, with partials", "es201108", speech, {}),
        RateCase("`es201108`, 20 ms messages", "es201108", speech, {"partials": False, "message_ms": 20}),
        RateCase("`mel-1200`, 1000 ms messages", "mel-1200", speech, {"partials": False, "message_ms": 1000}),
        RateCase("Silence", "es201108", generate_noise(RATE_AUDIO_SECONDS), {}),
    ]

    async def measure_cases(server: Server, certificate: Path) -> list[str]:
        return await asyncio.gather(
            *(measure_wire_rate(server, certificate, transport, case) for case in cases for transport in TRANSPORTS)
        )

    with start_tls_server() as (server, certificate):
        rates = asyncio.run(measure_cases(server, certificate))
    print("| Stream | gRPC, up / down | WebSocket, up / down |\n| --- | --- | --- |")
    for case, grpc_rate, websocket_rate in zip(cases, rates[::2], rates[1::2], strict=True):
        print(f"| {case.label} | {grpc_rate} | {websocket_rate} |")


async def measure_slow_link_latency(
    server: Server, certificate: Path, transport: str, profile: str, backlog_seconds: int
) -> str:
    """`backlog_seconds` of the audio are already captured when the link comes up."""
    audio = build_speech(45, pause=0.6)[0][: SLOW_LINK_AUDIO_SECONDS * SAMPLE_RATE]
    status = melwire.Status()
    with Proxy(server.get_port(transport), delay_seconds=0.75, bits_per_second=9600) as proxy:
        client = melwire.AsyncClient(proxy.get_url(transport), profile=profile, ca_file=certificate)
        start_time = monotonic() - backlog_seconds
        events = client.stream(generate_paced_chunks(audio, start_time), status=status)
        finals = [(monotonic() - start_time, event.end) async for event in events if event.is_final]
    arrival_times, end_times = np.transpose(finals)
    latencies = arrival_times - end_times
    catch_up_seconds = min(arrival_times[latencies < CAUGHT_UP_LATENCY_SECONDS] - backlog_seconds, default=np.inf)
    steady_latencies = latencies[-STEADY_STATE_FINALS:]
    return (
        f"{transport}, {profile}, backlog {backlog_seconds} s: {len(finals)} finals, "
        f"caught up after {catch_up_seconds:.0f} s; latency of the last {STEADY_STATE_FINALS}: "
        f"median {np.median(steady_latencies):.1f} s, maximum {steady_latencies.max():.1f} s; "
        f"{status.breaks.total()} disconnects"
    )


@app.command("slow")
def print_slow_link_latencies() -> None:
    """9.6 kbit/s each way, with a round trip of 1.5 s."""

    async def measure_cases(server: Server, certificate: Path) -> list[str]:
        return await asyncio.gather(
            *(
                measure_slow_link_latency(server, certificate, transport, profile, backlog_seconds)
                for profile, backlog_seconds in (("es201108", 0), ("mel-2400", 60))
                for transport in TRANSPORTS
            )
        )

    with start_tls_server() as (server, certificate):
        print(*asyncio.run(measure_cases(server, certificate)), sep="\n")


if __name__ == "__main__":
    app()
